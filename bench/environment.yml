# The peers, kept apart from the toolchain. `./dev bench` creates this in build/peers on first use.
channels: [conda-forge]
dependencies:
  - python=3.12
  - jax
  - jaxlib=*=cpu*
  - pytorch-cpu
  - gxx_linux-64=14
  - scipy
  - matplotlib-base
