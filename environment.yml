# The whole toolchain. `./dev` creates it in .toolchain/ on first use.
channels: [conda-forge]
dependencies:
  # Build
  - bazel=7.7.1
  - gxx_linux-64=14
  - fmt=12
  - cli11
  - dlpack
  - xxhash
  - libhwy=1.4
  # The usual build loads ICU, which doubles the time of a cache hit. Later ones without it bar ICU,
  # which Bazel's Java needs.
  - libsqlite=3.53.4=h0c1763c_0
  - gtest=1.17
  - gmock=1.17
  # The in-process host compiler. PoCL 7.1 ties LLVM to version 19.
  - clangdev=19.1.7
  - llvmdev=19.1.7
  - lld=19.1.7
  - openblas
  # GPUs
  - cuda-version=13.0
  - cuda-nvrtc-dev
  - cuda-driver-dev
  - cuda-cudart-dev
  - libcublas-dev
  - libcusolver-dev
  - opencl-headers
  - ocl-icd
  - pocl-cpu=7.1
  # Python, and the oracles of the tests
  - python=3.12
  - pip
  - nanobind=2.12
  - numpy
  - scipy
  - mpmath
  - ml_dtypes
  - pytest
  - graphviz
  # Packaging, and the tests of the SDK
  - cmake
  - patchelf
  - pkg-config
  # Lint
  - buildifier
  - clang-tools=19.1.7
  - ruff
  - mypy
  - pip:
      - distributed
      - pyarrow
      # PyTensor and PyMC, and what their tests use
      - pytensor==3.4.*
      - pymc==6.*
      - bambi
      - nutpie
