# Builds and tests an addon for each platform and back end. For a tag such as v0.1.0, it publishes them and the package.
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
        # An addon needs a glibc as new as its builder's, so Linux builds on the oldest runners.
        runner: [ubuntu-22.04, ubuntu-22.04-arm, macos-15-intel, macos-15, windows-2022]
        script: ['build:native', 'build:native:cuda', 'build:native:webgpu']
        exclude:
          - { runner: macos-15-intel, script: 'build:native:cuda' }
          - { runner: macos-15, script: 'build:native:cuda' }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - run: rustup default stable
      - run: npm ci --ignore-scripts
      - run: npm run ${{ matrix.script }}
      - run: npm run build:lib
      # Every addon holds the CPU, and the runners have no GPU.
      - run: node --test __test__/{core/ops,core/gradients,nn/layers,optim/optim,io/files}.test.mjs
        env:
          WEFT_DEVICE: cpu
      - uses: actions/upload-artifact@v4
        with:
          name: addon-${{ strategy.job-index }}
          path: native/*.node
          if-no-files-found: error

  publish:
    needs: build
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 22
      - uses: actions/download-artifact@v4
        with:
          pattern: addon-*
          path: native
          merge-multiple: true
      - run: npm ci --ignore-scripts
      - run: npm run build:lib
      - run: node scripts/pack-release.mjs release
      - uses: actions/upload-artifact@v4
        with:
          name: tarballs
          path: release
      - name: Publish the addons, and then the package that depends on them
        if: github.ref_type == 'tag'
        run: |
          test "$GITHUB_REF_NAME" = "v$(node -p 'require("./package.json").version')"
          npm config set "$(npm config get registry | sed 's/^https://'):_authToken" "$NPM_TOKEN"
          for tarball in ./release/addons/*.tgz ./release/*.tgz; do npm publish "$tarball" --access public; done
        env:
          NPM_TOKEN: ${{ secrets.NPM_TOKEN }}
