#!/usr/bin/env bash
# Compiles the graphs of the numeric tests with a release of NVRTC 12, which needs no GPU.
set -euo pipefail
release=${1:-12.9}
folder=$PWD/build/nvrtc-$release
[[ -d $folder ]] ||
  pip install --quiet --no-deps --target "$folder" "nvidia-cuda-nvrtc-cu12==$release.*"
bazel build //tests/numeric:numeric_test

export KILN_NVRTC=12 KILN_TEST_ARCHS=${KILN_TEST_ARCHS:-sm_70,sm_80,sm_90}
export LD_LIBRARY_PATH=$folder/nvidia/cuda_nvrtc/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}
# Hazards and Traffic go on to use their results, so they take those from the CPU.
exec bazel-bin/tests/numeric/numeric_test \
  --gtest_filter='*/cuda:Hazards.*/cpu:Traffic.*/cpu-Hazards.*/cuda:Traffic.*/cuda' "${@:2}"
