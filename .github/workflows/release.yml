# Builds an addon for each platform and back end, packs them, and trains with each tarball on its platform.
# For a tag such as v0.1.0, it then publishes them. If that stops part way, rerun the failed job.
name: Release

on:
  push:
    tags: ['v*']
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        target:
          # Zig links against the glibc that follows the name, whatever the runner has.
          - x86_64-unknown-linux-gnu.2.28
          - aarch64-unknown-linux-gnu.2.28
          - x86_64-unknown-linux-musl
          - aarch64-unknown-linux-musl
          - x86_64-apple-darwin
          - aarch64-apple-darwin
          - x86_64-pc-windows-msvc
        script: ['build:native', 'build:native:cuda', 'build:native:webgpu']
        exclude:
          - { target: x86_64-unknown-linux-musl, script: 'build:native:cuda' }
          - { target: aarch64-unknown-linux-musl, script: 'build:native:cuda' }
          - { target: x86_64-apple-darwin, script: 'build:native:cuda' }
          - { target: aarch64-apple-darwin, script: 'build:native:cuda' }
    runs-on: ${{ contains(matrix.target, 'linux') && 'ubuntu-24.04' || contains(matrix.target, 'apple') && 'macos-15' || 'windows-2025' }}
    env:
      TARGET: ${{ matrix.target }}
      # So that Windows needs no Visual C++ Redistributable.
      CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_RUSTFLAGS: -C target-feature=+crt-static
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - run: rustup default stable && rustup target add "${TARGET%%.*}"
      - if: runner.os == 'Linux'
        run: |
          python3 -m venv "$RUNNER_TEMP/zig" && "$RUNNER_TEMP/zig/bin/pip" install ziglang==0.15.2 cargo-zigbuild==0.24.1
          echo "$RUNNER_TEMP/zig/bin" >> "$GITHUB_PATH"
      - run: npm ci --ignore-scripts
      - run: npm run ${{ matrix.script }} -- --target "$TARGET" ${{ runner.os == 'Linux' && '--cross-compile' || '' }}
      - uses: actions/upload-artifact@v5
        with:
          name: addon-${{ strategy.job-index }}
          path: native/*.node
          if-no-files-found: error
          overwrite: true

  pack:
    needs: build
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - uses: actions/download-artifact@v6
        with:
          pattern: addon-*
          path: native
          merge-multiple: true
      - run: npm ci --ignore-scripts
      - run: npm run build:lib
      - run: node scripts/pack-release.mjs release
      - uses: actions/upload-artifact@v5
        with:
          name: tarballs
          path: release
          overwrite: true

  try:
    needs: pack
    strategy:
      fail-fast: false
      matrix:
        include:
          # Debian 10 has glibc 2.28.
          - { target: linux-x64-gnu, runner: ubuntu-24.04, image: 'node:20-buster-slim' }
          - { target: linux-arm64-gnu, runner: ubuntu-24.04-arm, image: 'node:20-buster-slim' }
          - { target: linux-x64-musl, runner: ubuntu-24.04, image: 'node:22-alpine' }
          - { target: linux-arm64-musl, runner: ubuntu-24.04-arm, image: 'node:22-alpine' }
          - { target: darwin-x64, runner: macos-15-intel }
          - { target: darwin-arm64, runner: macos-15 }
          - { target: win32-x64-msvc, runner: windows-2025 }
    runs-on: ${{ matrix.runner }}
    env:
      TARGET: ${{ matrix.target }}
      IMAGE: ${{ matrix.image }}
      WEFT_DEVICE: cpu
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - uses: actions/download-artifact@v6
        with:
          name: tarballs
          path: release
      - if: matrix.image
        run: docker run --rm --volume "$PWD:/weft" --workdir /weft "$IMAGE" node scripts/try-release.mjs release "$TARGET"
      - if: ${{ !matrix.image }}
        run: node scripts/try-release.mjs release "$TARGET"
      - if: ${{ !contains(matrix.target, 'musl') }}
        uses: actions/download-artifact@v6
        with:
          pattern: addon-*
          path: native
          merge-multiple: true
      - name: Run the core tests
        if: ${{ !contains(matrix.target, 'musl') }}
        run: |
          npm ci --ignore-scripts
          npm run build:lib
          node scripts/test.mjs __test__/{core/{ops,gradients,kernels,fused},nn/layers,optim/optim,io/portability,models/quantized-weights}.test.mjs

  publish:
    needs: try
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v5
        with:
          node-version: 22
      - uses: actions/download-artifact@v6
        with:
          name: tarballs
          path: release
      - run: |
          test "$GITHUB_REF_NAME" = "v$(node -p 'require("./package.json").version')"
          npm config set "$(npm config get registry | sed 's/^https://'):_authToken" "$NPM_TOKEN"
          node scripts/publish-release.mjs release
        env:
          NPM_TOKEN: ${{ secrets.NPM_TOKEN }}
