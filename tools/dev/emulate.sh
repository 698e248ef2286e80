#!/bin/bash
# Runs a program: under QEMU if it is for Arm, and otherwise as it is. QEMU starts that program's
# children through this script too, which so stands in for the kernel's binfmt_misc.
name=$1
if [[ $1 == -0 ]]; then name=$2 && shift 2; fi
program=$(type -P "$1") || exit 127
shift
# The processor's number is at byte 18 of an ELF file.
if [[ $(od -An -tx1 -j18 -N2 "$program") == " b7 00" ]]; then
  QEMU_EXECVE=$(realpath "$0") exec qemu-execve-aarch64 -0 "$name" "$program" "$@"
fi
exec -a "$name" "$program" "$@"
