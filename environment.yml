# Everything that builds, tests and lints Tile. `./dev` installs it in ./.toolchain.
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Build
  - ccache
  - cmake
  - gxx_linux-64=14
  - lld=22
  - ninja
  - sysroot_linux-64=2.28  # The oldest glibc that the tools and wheels run on.
  # Libraries
  - antlr=4.13
  - antlr-cpp-runtime=4.13
  - dlpack
  - fmt
  - libedit
  - libxml2-devel
  - llvmdev=22
  - nlohmann_json
  - zlib
  - zstd-static
  # cuda.h, libdevice and ptxas
  - cuda-version=13.0
  - cuda-cudart-dev
  - cuda-nvcc-tools
  - cuda-nvvm-tools
  # Tests and lint
  - binutils
  - clangxx=22  # For the sanitizers, and clang-tidy's built-in headers.
  - clang-tools=22
  - gtest
  - mypy
  - numpy
  - python>=3.11
  - ruff
  - safetensors
