#!/usr/bin/env bash
# Runs each GPU schedule on Oclgrind's simulated device, which reports races and bad accesses.
set -euo pipefail
if ! type -P oclgrind >/dev/null; then
  echo "Oclgrind is missing. On Debian: apt-get install oclgrind" >&2
  exit 1
fi
bazel build //tests/numeric:numeric_test
log=$(mktemp)
trap 'rm "$log"' EXIT

# Oclgrind's exit status is the program's, so its findings are known only from its log.
simulate() {
  oclgrind --data-races --uniform-writes --max-errors 20 --log "$log" \
    bazel-bin/tests/numeric/numeric_test --gtest_also_run_disabled_tests --gtest_filter="$1"
}

export KILN_REQUIRE_GPU=1 KILN_TEST_MAX_ELEMENTS=${KILN_TEST_MAX_ELEMENTS:-3000}
simulate 'Schedules.*/opencl:RandomGraphs.*/opencl'
if [[ -s $log ]]; then
  cat "$log"
  echo "Oclgrind found the faults above." >&2
  exit 1
fi

simulate 'Oclgrind.DISABLED_RunsAKernelWithNoBarriers'
if ! grep -q 'data race' "$log"; then
  echo "Oclgrind missed a barrier that was removed on purpose, so its silence means nothing." >&2
  exit 1
fi
echo "Oclgrind found no race and no bad access, and did notice a barrier removed on purpose."
