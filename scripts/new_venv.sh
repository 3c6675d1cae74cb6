#!/usr/bin/env bash
# usage: new_venv.sh VENV
# Makes a virtual environment that holds uv and torch, with no CUDA unless a GPU can use it.
set -euo pipefail
venv=$1
torch=torch==2.13.0
pip=("$venv/bin/pip" install --quiet --no-compile --disable-pip-version-check)

"${PYTHON:-python3}" -c 'import sys; sys.exit(sys.version_info < (3, 11) and "motes needs Python 3.11 or newer: try make PYTHON=python3.11")'
[ -x "$venv/bin/pip" ] || "${PYTHON:-python3}" -m venv "$venv"
"${pip[@]}" uv

if [ "$(uname)" = Linux ] && { [ "${CPU_ONLY:-}" ] || ! nvidia-smi >/dev/null 2>&1; }; then
    # PyPI's Linux build pulls in gigabytes of CUDA. Ask the user's own indexes, then PyTorch's.
    "${pip[@]}" --no-deps "$torch+cpu" 2>/dev/null && exit
    "${pip[@]}" --no-deps --retries 1 --index-url https://download.pytorch.org/whl/cpu "$torch+cpu" && exit
    echo "No CPU build of torch is within reach: installing the default build." >&2
fi
"$venv/bin/uv" pip install --quiet --python "$venv" "$torch"
