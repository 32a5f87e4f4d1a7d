#!/bin/sh
# Installs this bundle beside the version that runs, and switches to it only if it starts.
#   install.sh          install, or upgrade
#   install.sh --back   go back to the version before
# PREFIX (/opt/nightfleet) and PYTHON (python3) may be set. Without PREFIX, it also links the
# command into /usr/local/bin.
set -eu
umask 022 # the service's user must read what root installs
prefix=${PREFIX:-/opt/nightfleet} python=${PYTHON:-python3} command=/usr/local/bin/nightfleet
bundle=$(cd "$(dirname "$0")" && pwd)

refuse() { echo "$1 Nothing changed." >&2; exit 1; }

point() { ln -sfn "$2" "$prefix/$1.new" && mv -T "$prefix/$1.new" "$prefix/$1"; }

switch_to() {
    # Else a power cut could leave the link pointing at files that are still empty.
    sync -f "$prefix"
    if [ -L "$prefix/current" ]; then point previous "$(readlink "$prefix/current")"; fi
    point current "$1"
    if [ -z "${PREFIX:-}" ] && [ ! -e "$command" ]; then
        ln -sf "$prefix/current/bin/nightfleet" "$command"
    fi
    sync -f "$prefix"
    echo "$prefix/current/bin/nightfleet is now $("$prefix/current/bin/nightfleet" --version)"
}

# restart_or_say ADVICE. An agent that keeps failing is "activating", and needs the restart most.
restart_or_say() {
    case $(systemctl is-active nightfleet-agent 2>/dev/null) in active | activating)
        systemctl restart nightfleet-agent 2>/dev/null && return
        journalctl --unit nightfleet-agent --lines 8 --output cat --no-pager >&2
        echo "The agent does not start, as its log above says. $1" >&2
        exit 1
    esac
}

case ${1:-} in
    "") ;;
    --back)
        [ -L "$prefix/previous" ] || refuse "There is no earlier version in $prefix."
        switch_to "$(readlink "$prefix/previous")"
        restart_or_say "If it refuses a newer database, restore the backup from before the upgrade."
        exit ;;
    *) refuse "The only option is --back." ;;
esac

here=$("$python" -c 'import platform, sys; print(platform.machine(), "%d.%d" % sys.version_info[:2])')
[ "$here" = "$(cat "$bundle/FOR")" ] || refuse "This bundle is for $(cat "$bundle/FOR"), and this machine is $here."
(cd "$bundle" && sha256sum --check --quiet SHA256SUMS) || refuse "The bundle is damaged; copy it again."

new=versions/$(sha256sum < "$bundle/SHA256SUMS" | cut -c 1-12)
if [ "$(readlink "$prefix/current" || true)" = "$new" ]; then echo "It is installed already."; exit; fi
if [ "$(readlink "$prefix/previous" || true)" != "$new" ]; then
    # The service cannot write compiled modules. Those that it never loads take as long as the rest.
    unused='site-packages/(pip/|.*/tests/|onnxruntime/(quantization|tools|transformers)/)'
    # pip runs from its own wheel, since Debian leaves it out of a bare Python.
    {
        "$python" -m venv --clear --without-pip "$prefix/$new" \
        && "$prefix/$new/bin/python" "$(echo "$bundle"/wheels/pip-*.whl)/pip" --isolated install \
            --quiet --no-index --no-deps --no-compile "$bundle"/wheels/*.whl \
        && { "$prefix/$new/bin/python" -m compileall -qq -x "$unused" "$prefix/$new/lib" || true; } \
        && ORT_DISABLE_TELEMETRY=1 "$prefix/$new/bin/python" -P -c "import onnxruntime, edge_agent.service"
    } || { rm -rf "${prefix:?}/$new"; refuse "The new version does not install or start here."; }
    # The service names the Python that installed it, and that must be the link.
    sed -i "1s|.*|#!$prefix/current/bin/python|" "$prefix/$new/bin/nightfleet"
fi
switch_to "$new"

for old in "$prefix"/versions/*; do
    case versions/${old##*/} in
        "$new" | "$(readlink "$prefix/previous" || true)") ;;
        *) rm -r "$old" ;;
    esac
done
restart_or_say "Go back: $0 --back"
