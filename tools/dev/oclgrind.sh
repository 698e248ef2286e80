#!/usr/bin/env bash
# Runs each GPU schedule on Oclgrind's simulated device, which reports races and bad accesses.
set -euo pipefail
driver=/usr/lib/oclgrind/liboclgrind-rt-icd.so
if [[ ! -e $driver ]]; then
  echo "Oclgrind is missing. On Debian: apt-get install oclgrind" >&2
  exit 1
fi
bazel build //tests/numeric:numeric_test
logs=$(mktemp -d)
trap 'rm -r "$logs"' EXIT

# Kiln opens the ICD loader at run time, so Oclgrind is given to that as its only driver. Its
# findings change no exit status, and are known only from its log.
simulate() {
  OCL_ICD_VENDORS=$driver OCLGRIND_DATA_RACES=1 OCLGRIND_MAX_ERRORS=20 OCLGRIND_LOG=$logs/$2 \
    bazel-bin/tests/numeric/numeric_test --gtest_also_run_disabled_tests --gtest_filter="$1"
}

export KILN_REQUIRE_GPU=1 KILN_TEST_MAX_ELEMENTS=${KILN_TEST_MAX_ELEMENTS:-1000}
# Oclgrind cannot run some of what its optimiser makes: saturating subtractions, and comparisons of
# whole vectors. Without that it also sees every access that the source has.
export OCLGRIND_BUILD_OPTIONS=-cl-opt-disable
# To find races it uses one thread, so the two suites run side by side.
simulate 'Schedules.*/opencl' schedules &
status=0
simulate 'RandomGraphs.*/opencl' random || status=1
wait $! && ((status == 0)) || exit 1
if [[ -s $logs/schedules || -s $logs/random ]]; then
  cat "$logs"/*
  echo "Oclgrind found the faults above." >&2
  exit 1
fi

simulate 'Oclgrind.DISABLED_RunsAKernelWithNoBarriers' control
if ! grep -q 'data race' "$logs/control"; then
  echo "Oclgrind missed a barrier that was removed on purpose, so its silence means nothing." >&2
  exit 1
fi
echo "Oclgrind found no race and no bad access, and did notice a barrier removed on purpose."
