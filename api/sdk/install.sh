#!/usr/bin/env bash
# Builds the SDK and installs it in PREFIX (dist/sdk by default). The result can be moved.
set -euo pipefail
prefix=${1:-dist/sdk}
tools=(ir-cache ir-compile ir-dump ir-run)
built=${KILN_CROSS:-.}/bazel-bin # `./dev arm sdk` sets it.
./dev build //api/sdk:all //runtime/compile:libkiln_clang.so "${tools[@]/#///tools:}"

place() {
  local folder=$prefix/$1 file
  for file in "${@:2}"; do
    install -D --mode=755 --strip --strip-program=llvm-strip "$file" "$folder/${file##*/}"
    patchelf --remove-rpath "$folder/${file##*/}" # It names the toolchain's folder.
  done
}
place bin "${tools[@]/#/$built/tools/}"
place lib "$built"/api/sdk/libkiln{,_load}.so "$built"/runtime/compile/libkiln_clang.so

copy() { install -D --mode=644 --target-directory="$prefix/$1" "${@:2}"; }
copy include/kiln {api,base,ir,runtime}/include/kiln/*.h
copy include/dlpack "$CONDA_PREFIX/include/dlpack/dlpack.h"
copy lib/cmake/kiln api/sdk/kiln-config.cmake
mkdir -p "$prefix/share/doc/kiln"
python tools/dev/notices.py >"$prefix/share/doc/kiln/THIRD_PARTY_NOTICES.txt"

version=$(grep -oP '"\K[\d.]+(?=")' base/version.h)
mkdir -p "$prefix/lib/pkgconfig"
for package in kiln kiln-load; do
  sed "s/@PACKAGE@/$package/; s/@LIBRARY@/${package/-/_}/; s/@VERSION@/$version/" \
    api/sdk/kiln.pc.in >"$prefix/lib/pkgconfig/$package.pc"
done
echo "The SDK is in $prefix"
