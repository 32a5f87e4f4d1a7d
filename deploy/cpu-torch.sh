#!/bin/sh
# cpu-torch.sh PYTHON [PIP_OPTION...]
# On Linux, plain torch brings gigabytes of CUDA, so try for a CPU build first.
set -eu
version=$(sed -n 's/^torch==\([0-9.]*\).*/\1/p' "$(dirname "$0")/../requirements.lock")
install() { "$python" -m pip install --quiet --no-deps "torch==$version+cpu" "$@" 2>/dev/null; }
python=$1
shift

install "$@" \
|| install "$@" --retries 1 --index-url https://download.pytorch.org/whl/cpu \
|| echo "No CPU build of torch was found, so the default build will be installed."
