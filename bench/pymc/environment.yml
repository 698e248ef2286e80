# PyMC with all its back ends. `./dev bench pymc` creates this in build/pymc-peers on first use.
channels: [conda-forge]
dependencies:
  - python=3.12
  - gxx=14
  - openblas
  - scipy # With it NumPy and SciPy come from here, and share that OpenBLAS.
  - pip
  - pip:
      - jax
      - pytensor==3.4.*
      - pymc==6.*
      - bambi
      - numpyro
      - nutpie
