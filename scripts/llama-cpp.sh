#!/usr/bin/env bash
# Installs conda-forge's llama.cpp in $VENV (by default .venv), where the tests and benchmarks look for it.
set -euo pipefail
prefix=${VENV:-$(cd "$(dirname "$0")/.." && pwd)/.venv}/llama.cpp
[ -x "$prefix/bin/llama-server" ] || micromamba create -q -y -p "$prefix" -c conda-forge 'llama.cpp=*=cpu*'
