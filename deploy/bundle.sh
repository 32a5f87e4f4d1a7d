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

"$python" -m pip wheel --quiet --no-deps --wheel-dir "$wheels" "$source"
for wheel in "$@"; do cp "$wheel" "$wheels"; done
"$python" -m pip download --quiet --dest "$wheels" --constraint "$source/requirements.lock" \
    --only-binary :all: --python-version "$python_version" \
    --platform "manylinux_2_28_$machine" --platform "manylinux2014_$machine" \
    "$(echo "$wheels"/nightfleet-*.whl)[routes,vision]" pip "$@"

cp "$source/deploy/install.sh" "$scratch/$name"
echo "$machine $python_version" > "$scratch/$name/FOR"
(cd "$scratch/$name" && sha256sum wheels/* > SHA256SUMS)
mkdir -p "$source/dist"
tar -C "$scratch" -czf "$source/dist/$name.tar.gz" "$name"
echo "$source/dist/$name.tar.gz"
