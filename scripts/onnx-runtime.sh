#!/usr/bin/env bash
# Installs ONNX Runtime in $VENV (by default .venv), where the tests look for it. It is no dev dependency, because every
# install from git would then fetch its 440 MB, and on some npm versions run its download of CUDA libraries.
set -euo pipefail
prefix=${VENV:-$(cd "$(dirname "$0")/.." && pwd)/.venv}/onnx
[ -d "$prefix/node_modules/onnxruntime-web" ] ||
  npm install --prefix "$prefix" --ignore-scripts --no-audit --no-fund onnxruntime-{node,web}@1.31
