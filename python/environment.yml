# What the Python package is tested with. `./dev test` installs it beside the toolchain.
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - nanobind=2
  - pip
  - scikit-build-core
  # The oldest PyTorch that the package takes.
  - pytorch=2.10.*=cpu_generic*
  - jax>=0.10
  - jaxlib=*=cpu*
  - ml_dtypes
  - numpy
  - auditwheel
  - ipykernel
  - nbclient
