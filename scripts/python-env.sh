#!/usr/bin/env bash
# Makes a Python environment with PyTorch in $VENV (by default .venv), and prints its interpreter's path.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
venv=${VENV:-$root/.venv}
[ -x "$venv/bin/python" ] || python3 -m venv "$venv" >&2
# uv installs these 6 GB in seconds, where pip takes minutes.
[ -x "$venv/bin/uv" ] || "$venv/bin/python" -m pip install --quiet --disable-pip-version-check uv >&2
"$venv/bin/uv" pip install --quiet --python "$venv/bin/python" -r "$root/scripts/requirements.txt" >&2
echo "$venv/bin/python"
