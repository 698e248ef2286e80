# The peers, kept apart from the toolchain. `./dev bench` creates this in build/peers on first use.
channels: [conda-forge]
dependencies:
  - python=3.12
  - pytorch-cpu
  - gxx_linux-64=14
  - scipy
  - matplotlib-base
  - pip
  - pip:
      - jax # conda-forge's 0.10.2 crashes while it compiles, on an AMD EPYC with AVX-512.
