# PyMC with all its back ends. `./dev bench pymc` creates this in build/pymc-peers on first use.
channels: [conda-forge]
dependencies:
  - python=3.12
  - jax
  - jaxlib=*=cpu*
  - gxx=14
  - openblas
  - pip
  - pip:
      - pytensor==3.4.*
      - pymc==6.*
      - bambi
      - numpyro
      - nutpie
