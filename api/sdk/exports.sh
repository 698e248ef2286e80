#!/usr/bin/env bash
# Prints a linker version script that exports what the given public headers declare: the C
# interface, the inner namespaces, and in kiln the operators and each class or function named.
set -euo pipefail
echo '{ global: kiln_*; _ZN4kiln[a-z][a-zA-Z]E*; _ZN4kiln6random*; _ZN4kiln2nn*; _ZN4kiln3fft*;'
sed 's|//.*||' "$@" |
  grep -oP '(?<=^class |^struct )\w+(?= [{:])|^(?!namespace|#|using)\w[^(]*\b\K[a-z]\w*(?=\()' |
  sort -u | awk '{ name = length($0) $0; print "  _ZN4kiln" name "*; _ZNK4kiln" name "*;" }'
echo 'local: *; };'
