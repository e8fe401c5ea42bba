name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  release:
    # The oldest glibc on offer, so that the binary runs on Debian 12 too.
    runs-on: ubuntu-22.04
    timeout-minutes: 90
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - uses: mamba-org/setup-micromamba@v2
      - run: make dist
      - name: Check that the tag is the version
        run: test "v$(target/release/natron --version | cut -d' ' -f2)" = "$GITHUB_REF_NAME"
      - name: Install the package in a clean Debian 12
        run: |
          cargo build --workspace --release --locked --bin natron-sim
          sudo apt-get install -qq debootstrap debian-archive-keyring
          sudo deploy/debian/test target/dist/*.deb target/release/natron-sim
      - name: Make a draft for a maintainer to publish
        env:
          GH_TOKEN: ${{ github.token }}
        run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes "See CHANGELOG.md." target/dist/*
