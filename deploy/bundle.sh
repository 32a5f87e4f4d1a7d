#!/bin/sh
# bundle.sh PYTHON MACHINE PYTHON_VERSION [WHEEL...]: an agent for gateways without internet access.
# MACHINE is x86_64 or aarch64, and the version is the gateway's. Add the wheels of your own tasks.
set -eu
python=$1 machine=$2 python_version=$3
shift 3
source=$(cd "$(dirname "$0")/.." && pwd)
version=$(sed -n 's/^version = "\(.*\)"/\1/p' "$source/pyproject.toml")
name=nightfleet-$version-$machine-py$python_version
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
wheels=$scratch/$name/wheels

mkdir -p "$wheels"
"$python" -m pip wheel --quiet --no-deps --wheel-dir "$scratch" "$source"
"$python" "$source/deploy/download_wheels.py" "$wheels" "$source/requirements.lock" \
    "$machine" "$python_version" "$(echo "$scratch"/nightfleet-*.whl)[routes,vision]" pip "$@"

cp "$source/deploy/install.sh" "$scratch/$name"
echo "$machine $python_version" > "$scratch/$name/FOR"
(cd "$scratch/$name" && sha256sum wheels/* > SHA256SUMS)
mkdir -p "$source/dist"
tar -C "$scratch" -czf "$source/dist/$name.tar.gz" "$name"
echo "$source/dist/$name.tar.gz"
