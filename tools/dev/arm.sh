# `./dev arm`: builds Kiln for Arm on x86-64, and runs it under QEMU. ./dev sources this file.
export KILN_CROSS=$PWD/build/arm
# It has NEON alone. QEMU is slow with SVE and signed pointers, and NumPy's products go wrong there.
export QEMU_CPU=${QEMU_CPU:-neoverse-n1}
prefix=$KILN_CROSS/prefix
sysroot=aarch64-conda-linux-gnu/sysroot
suites=(text/text graph/graph reference/oracle cache/cache runtime/runtime api/load api/jit
  kernel/kernel numeric/numeric)
# The Python tests of values. The rest test the host's own tools, or need packages that Arm lacks here.
values=(tests/numeric tests/graph tests/reference tests/python)

host_bazel() { env -u KILN_CROSS bazel "$@"; }

# Unpacks Debian's arm64 builds of LLVM and GoogleTest into the prefix. The system is left alone.
add_debian_packages() (
  scratch=$(mktemp -d)
  trap 'rm -r "$scratch"' EXIT
  cd "$scratch" && mkdir -p lists/partial archives/partial && touch status
  apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o Dir::State="$PWD"
    -o Dir::State::status="$PWD/status" -o Dir::Cache="$PWD" -o APT::Sandbox::User="$(id -un)")
  "${apt[@]}" update
  "${apt[@]}" download llvm-19-dev lib{clang,lld,polly}-19-dev liblld-19 lib{gtest,gmock}-dev
  for package in *.deb; do dpkg-deb --extract "$package" .; done
  cp -rL usr/include/{gtest,gmock} usr/lib/llvm-19/include/{llvm,llvm-c,clang,clang-c,lld} \
    "$prefix/include"
  mv usr/lib/{llvm-19/lib,aarch64-linux-gnu}/*.a "$prefix/lib"
  # LLVM names temporary files with this function, which glibc 2.34 lacks.
  llvm-objcopy --redefine-sym arc4random=random "$prefix/lib/libLLVMSupport.a"
)

set_up_libraries() {
  CONDA_SUBDIR=linux-aarch64 CONDA_OVERRIDE_GLIBC=2.39 set_up "$prefix" tests/arm/libraries.yml
  cmp -s tests/arm/requirements.txt "$prefix/requirements.txt" && return
  add_debian_packages
  pip install --quiet --upgrade --only-binary=:all: -r tests/arm/requirements.txt \
    --platform=manylinux{_2_28,2014}_aarch64 --target="$prefix/lib/python3.12/site-packages"
  ln -sf "$prefix"/lib/python3.12/site-packages/nvidia/cu13/lib/* "$prefix/lib"
  ln -sf "$prefix"/lib/lib{stdc++.so.6,gcc_s.so.1} "$prefix/$sysroot/lib64" # NVRTC needs the system's.
  cp tests/arm/requirements.txt "$prefix"
}

# Builds the targets, and lays out build/arm/bin/ like bazel-bin, and Python's package beside it.
# Emulated, Clang takes most of a test's time, so by default the plugin there calls the host's.
stage() {
  local bin=$KILN_CROSS/bin plugin=runtime/compile/libkiln_clang.so target
  local targets=(tools:ir-{cache,compile,dump,run} python:_native.abi3.so tests/reference:interpret)
  targets+=("${plugin/\/lib/:lib}" tests/arm:libhost_clang.so "$@")
  build "${targets[@]/#///}"
  for target in "${targets[@]/://}"; do
    install -D "$KILN_CROSS/bazel-bin/$target" "$bin/$target"
  done
  if [[ ${KILN_ARM_CLANG:-} != emulated ]]; then
    host_bazel build //tests/arm:clang_server
    export KILN_CLANG_SERVER=$PWD/bazel-bin/tests/arm/clang_server
    install "$bin/tests/arm/libhost_clang.so" "$bin/$plugin"
  fi
  rm -rf "$KILN_CROSS/python" && cp -rs "$PWD/python" "$KILN_CROSS/python"
  ln -sf "$bin/python/_native.abi3.so" "$KILN_CROSS/python/kiln"
  python -m compileall -q "$KILN_CROSS/python"
}

emulate() {
  QEMU_LD_PREFIX=${KILN_ARM_GLIBC:-$prefix/$sysroot} CONDA_PREFIX=$prefix PATH=$prefix/bin:$PATH \
    KILN_BIN=$KILN_CROSS/bin PYTHONPATH=$KILN_CROSS/python tools/dev/emulate.sh "$@"
}

# QEMU stops a forked child that starts a thread, so the tests of forks are left out.
test_on_arm() {
  local status=0 suite programs=("${suites[@]/%/_test}")
  programs=("${programs[@]/\//:}")
  stage "${programs[@]/#/tests/}"
  for suite in "${suites[@]}"; do
    emulate "$KILN_CROSS/bin/tests/${suite}_test" --gtest_brief=1 --gtest_filter='-*Fork*' || status=1
  done
  emulate python -m pytest -o pythonpath=tests -m "not large" -k "not fork" "${values[@]}" || status=1
  return $status
}

# Builds run_module in the folder $1. Clang with a precompiled header takes a third of GCC's time.
build_loader() {
  local out=$1 cross=$KILN_CROSS/cross sources
  local compile=(clang++ --no-default-config --target=aarch64-conda-linux-gnu -std=c++20 -DNDEBUG
    --gcc-toolchain="$cross" --sysroot="$cross/$sysroot" -ffp-contract=off -I. -I{api,base,runtime}/include
    -idirafter "$toolchain/include" -idirafter "$toolchain/targets/x86_64-linux/include")
  sources=$(host_bazel query 'filter("^//.*\.cc$", labels(srcs, deps(//tests/arm:run_module)))' |
    sed 's|^//||; s|:|/|')
  (cd "$out" && xargs dirname <<<"$sources" | xargs mkdir -p)
  "${compile[@]}" -fpch-instantiate-templates -x c++-header tests/arm/common.h -o "$out/common.pch"
  xargs -P "$(nproc)" -I {} "${compile[@]}" -include-pch "$out/common.pch" -c {} -o "$out/{}.o" \
    <<<"$sources"
  find "$out" -name '*.o' -exec aarch64-conda-linux-gnu-g++ -static-lib{stdc++,gcc} -o "$out/run_module" {} +
}

# Only the loader is built for Arm, and it runs on the oldest glibc unless told otherwise.
check_modules() {
  scratch=$(mktemp -d)
  trap 'rm -r "$scratch"' EXIT
  host_bazel build //python //tools:ir-compile
  build_loader "$scratch"
  KILN_ARM_LOADER=$scratch/run_module QEMU_LD_PREFIX=${KILN_ARM_GLIBC:-$KILN_CROSS/cross/$sysroot} \
    pytest tests/arm/check_modules.py "$@"
}

if [[ $machine != x86_64 || $# == 0 ]]; then usage >&2 && exit 2; fi
set_up "$KILN_CROSS/cross" tests/arm/cross.yml
export PATH=$PATH:$KILN_CROSS/cross/bin
[[ $1 == check ]] || set_up_libraries
case $1 in
  check) check_modules "${@:2}" ;;
  test) test_on_arm ;;
  build | sdk | wheel) exec ./dev "$@" ;;
  *)
    stage
    emulate "$@"
    ;;
esac
