# What the emulated tests run on. `./dev arm` creates it in build/arm/prefix/, for linux-aarch64.
channels: [conda-forge]
dependencies:
  - sysroot_linux-aarch64=2.39 # Its libmvec has some of the functions, and lacks others.
  - libopenblas
  - libsqlite
  - libstdcxx
  - python=3.12
  - zlib
  - zstd
