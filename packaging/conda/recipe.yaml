# rattler-build build --recipe packaging/conda -c conda-forge
package:
  name: taruca
  version: 0.1.0

source:
  path: ../..

build:
  skip: win
  script:
    interpreter: bash
    content: |
      source scripts/setup.sh
      mkdir -p build
      npm install --prefix build --no-save --ignore-scripts "${page_libraries[@]}"
      mkdir notices
      for library in build/node_modules/*/; do cat "$library"LICENSE* >"notices/$(basename "$library")"; done
      cmake --preset release $CMAKE_ARGS -DCMAKE_INSTALL_PREFIX="$PREFIX" -DCMAKE_PREFIX_PATH="$PREFIX"
      cmake --build build -j "$CPU_COUNT"
      cmake --install build

requirements:
  build:
    - ${{ compiler('cxx') }}
    - ${{ stdlib('c') }}
    - cmake
    - ninja
    - nodejs
    - pkg-config
    - shaderc
  host:
    - cli11
    - fmt
    - libboost-devel
    - libcurl
    - libedit
    - libjpeg-turbo
    - libpng
    - libsndfile
    - libutf8proc
    - libvulkan-headers
    - libvulkan-loader
    - libwebp-base
    - nlohmann_json
    - oniguruma
    - openssl
    - soxr
    - zlib
  ignore_run_exports:
    from_package: [libboost-devel] # only its headers are used

tests:
  - script:
      - taruca --version
      - taruca ops

about:
  summary: Runs language models on the hardware that you own
  license: MIT
  license_file: [LICENSE, notices/]
