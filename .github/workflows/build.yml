# Tests Taruca on Linux, Windows and macOS, builds every archive and wheel, and tries each on its own system.
# For a tag such as v0.2.0, it then publishes them as a release.
name: Build

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-24.04
    container:
      image: debian:12
      options: --privileged --shm-size=2g # the tests of ranks make network namespaces
    steps:
      - run: apt-get update -qq && apt-get install -y -qq --no-install-recommends ca-certificates git
      - uses: actions/checkout@v5
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: ./check
      - run: scripts/lint

  docker:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - run: docker build -t taruca .
      - run: docker run --rm taruca run HuggingFaceTB/SmolLM2-135M-Instruct -p "What is the capital of France?" --temp 0 | grep Paris

  build-on-debian:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { target: linux-x86_64, runner: ubuntu-24.04 }
          - { target: linux-aarch64, runner: ubuntu-24.04-arm }
          - { target: windows, runner: ubuntu-24.04, options: -DTARUCA_TESTS=ON }
    runs-on: ${{ matrix.runner }}
    container: debian:12
    steps:
      - run: apt-get update -qq && apt-get install -y -qq --no-install-recommends bzip2 ca-certificates
      - uses: actions/checkout@v5
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: ./release ${{ matrix.target }} ${{ matrix.options }}
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.target }}
          path: dist
      - if: matrix.target == 'windows'
        run: mkdir unit-tests && cp build-windows-x86_64/*.exe build-windows-x86_64/archive/taruca/bin/*.dll unit-tests
      - if: matrix.target == 'windows'
        uses: actions/upload-artifact@v4
        with:
          name: windows-unit-tests
          path: unit-tests

  test-windows:
    needs: build-on-debian
    runs-on: windows-2025
    defaults:
      run:
        shell: bash
    steps:
      - run: git config --global core.autocrlf false # the tests compare their data byte for byte
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          name: windows-unit-tests
          path: build
      # The runner has no Vulkan driver.
      - run: |
          status=0
          for test in build/test_*.exe; do
            [ "$test" = build/test_vulkan.exe ] || "$test" --gtest_brief=1 || status=1
          done
          exit $status

  macos:
    runs-on: macos-26
    steps:
      - uses: actions/checkout@v5
      - run: brew install -q googletest
      - run: ./release macos -DTARUCA_TESTS=ON
      - run: ctest --test-dir build-macos-arm64 --output-on-failure --no-tests=error -j 3
      - uses: actions/upload-artifact@v4
        with:
          name: dist-macos
          path: dist

  gather:
    needs: [build-on-debian, macos]
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with:
          pattern: dist-*
          merge-multiple: true
          path: dist
      - run: ./release installers "$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
      - uses: actions/upload-artifact@v4
        with:
          name: release
          path: dist

  try:
    needs: gather
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-22.04, ubuntu-24.04-arm, windows-2025, macos-26]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - uses: actions/download-artifact@v5
        with:
          name: release
          path: dist
      - run: python packaging/try_release.py

  publish:
    if: github.ref_type == 'tag'
    needs: [check, docker, test-windows, try]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v5
        with:
          name: release
          path: dist
      - name: Check that the tag is the version in CMakeLists.txt
        run: ls dist/taruca-"${GITHUB_REF_NAME#v}"-*.whl
      - run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --title "Taruca ${GITHUB_REF_NAME#v}" --notes "See CHANGELOG.md."
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
