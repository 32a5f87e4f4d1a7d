"""The systemd unit of either program."""

import sys
from pathlib import Path

from nightfleet_core.errors import Refusal

_UNIT = """\
[Unit]
Description=nightfleet {program}
After=network.target
StartLimitIntervalSec=0

[Service]
Type=notify
ExecStart={python} -P -m nightfleet {program} run --home {home}
User={user}
Restart=always
RestartSec=5
TimeoutStartSec=300
WatchdogSec=180
KillMode=mixed
# A training process that runs out of memory costs a round, and must not stop the serving.
OOMPolicy=continue
Environment={cache}
# The watchdog aborts a program that hangs. The journal shows where, and no dump holds its keys.
Environment=PYTHONFAULTHANDLER=1
LimitCORE=0

UMask=0077
ReadWritePaths={home}
ProtectSystem=strict
ProtectHome=read-only
PrivateTmp=yes
PrivateDevices=yes
NoNewPrivileges=yes
CapabilityBoundingSet={capabilities}
AmbientCapabilities={capabilities}
ProtectClock=yes
ProtectControlGroups=yes
ProtectHostname=yes
ProtectKernelLogs=yes
ProtectKernelModules=yes
ProtectKernelTunables=yes
ProtectProc=invisible
LockPersonality=yes
RestrictAddressFamilies=AF_UNIX AF_INET AF_INET6 AF_NETLINK
RestrictNamespaces=yes
RestrictRealtime=yes
RestrictSUIDSGID=yes
SystemCallArchitectures=native
SystemCallFilter=@system-service
SystemCallErrorNumber=EPERM

[Install]
WantedBy=multi-user.target
"""


def unit_of(program: str, home: Path, user: str) -> str:
    """It names this Python as it was started, so that an upgrade need only move a link."""
    return _UNIT.format(
        program=program,
        python=_quoted(sys.executable),
        home=_quoted(str(home.absolute())),
        user=user,
        cache=_quoted(f"XDG_CACHE_HOME={home.absolute() / 'cache'}"),
        capabilities="CAP_NET_BIND_SERVICE" if program == "coordinator" else "",
    )


def _quoted(text: str) -> str:
    if not text.isprintable() or set(text) & set('"\\$'):
        raise Refusal(f'A unit cannot hold {text!r}. Use a path without ", \\ and $.')
    return f'"{text.replace("%", "%%")}"'
