# What builds and emulates Arm programs on x86-64. `./dev arm` creates it in build/arm/cross/.
channels: [conda-forge]
dependencies:
  - gxx_impl_linux-aarch64=14
  - sysroot_linux-aarch64=2.34 # The oldest glibc that Kiln supports. It has no libmvec.
  - qemu-execve-aarch64 # It also emulates the programs that an emulated one starts.
