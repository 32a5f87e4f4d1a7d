import os
import pty
import select
import shlex
import shutil
import signal
import socket
import subprocess

import click
import pytest

from coordinator.home.folder import Home
from coordinator.home.settings import new_settings
from nightfleet.cli import nightfleet
from nightfleet.cli.examples import EXAMPLES
from nightfleet.local_fleet import NIGHTFLEET, LocalFleet, free_ports
from tests.fleet.doors import add_villages, write_doors
from tests.fleet.shell import ask, refusal, run


@pytest.fixture
def hub(tmp_path):
    return "--home", Home.create(
        tmp_path / "the hub", new_settings(None, None, *free_ports(2), "auto")
    ).folder


def leaves(command=nightfleet, path=()):
    if not isinstance(command, click.Group):
        return {path: command}
    context = click.Context(command)
    found = (
        leaves(command.get_command(context, name), (*path, name))
        for name in command.list_commands(context)
    )
    return {path: leaf for each in found for path, leaf in each.items()}


def test_every_command_has_an_example_and_every_example_parses():
    commands = leaves()
    assert [path for path, command in commands.items() if not command.epilog] == []
    for words in map(shlex.split, EXAMPLES):
        [path] = (path for path in commands if tuple(words[: len(path)]) == path)
        commands[path].make_context("example", words[len(path) :])


def test_an_option_beats_the_environment_which_beats_the_file(hub, tmp_path, monkeypatch):
    (config := tmp_path / "config.toml").write_text(
        '[job.add]\nrounds = 3\nwindow = 30\nseed = 1\nat = "04:15"\ntag = ["a"]'
    )
    monkeypatch.setenv("NIGHTFLEET_JOB_ADD_ROUNDS", "4")
    job = ask("--config", config, "job", "add", "doors", "--task", "travel", "--seed", 2, *hub)
    assert [job[key] for key in ("window_minutes", "at", "tags", "rounds", "seed")] == [
        30,
        "04:15:00",
        ["a"],
        4,
        2,
    ]

    config.write_text("[job.add]\nruonds = 3")
    assert "job.add.ruonds is neither" in refusal("--config", config, "job", "list", *hub)


def test_an_edit_keeps_what_it_does_not_name(hub):
    options = (
        "--task",
        "travel",
        "--set",
        "size=2",
        "--sample",
        5,
        "--epsilon",
        3,
        "--timezone",
        "UTC",
    )
    before = ask("job", "add", "doors", *options, *hub)
    assert "It ends with the night of" in before["cautions"][0]
    after = ask(
        "job", "edit", "doors", "--country", "CN", "--private-nights", 9, "--reset", "sample", *hub
    )

    changed = {key: after[key] for key in after if after[key] != before[key] and key != "cautions"}
    assert changed == {
        "settings": before["settings"] | {"country": "CN"},
        "privacy": before["privacy"] | {"nights": 9},
        "sample": None,
    }
    assert "quorum" in refusal("job", "edit", "doors", "--quorum", 2, *hub)


def test_the_shell_completes_commands():
    assert "_NIGHTFLEET_COMPLETE" in run("completion", "bash")
    typed = {
        "_NIGHTFLEET_COMPLETE": "bash_complete",
        "COMP_WORDS": "nightfleet agent do",
        "COMP_CWORD": "2",
    }
    assert (
        subprocess.check_output(NIGHTFLEET, env=os.environ | typed)
        == b"plain,doctor\nplain,doubts\n"
    )


def test_a_terminal_gets_a_bar_and_ctrl_c_ends_it_cleanly(tmp_path):
    options = (
        "--data",
        write_doors(tmp_path / "doors.csv", "east"),
        "--out",
        tmp_path,
        "--rounds",
        "9999",
    )
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [*NIGHTFLEET, "simulate", "travel", *options], stderr=terminal
    ) as process:
        shown = b""
        while b"2 of 9999 rounds" not in shown:
            shown += os.read(screen, 4096)
        process.send_signal(signal.SIGINT)
        while b"Stopped." not in shown:
            shown += os.read(screen, 4096)
    assert (process.returncode, b"Traceback" in shown) == (130, False)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_both_units_pass_systemds_checks_and_both_programs_feed_its_watchdog(tmp_path, monkeypatch):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{tmp_path}")
        systemd.settimeout(60)
        monkeypatch.setenv("NOTIFY_SOCKET", f"@{tmp_path}")
        with LocalFleet(tmp_path / "100% of it", "embedded") as fleet:
            assert systemd.recv(100) == b"READY=1\nWATCHDOG=1"
            add_villages(fleet, "east", start=False)
        while select.select([systemd], [], [], 0)[0]:
            systemd.recv(100)
        fleet.start_agent("east")
        assert systemd.recv(100).startswith(b"READY=1")
        fleet.stop_agent("east")

    for program, home in (("coordinator", fleet.coordinator), ("agent", fleet.agents["east"])):
        (unit := tmp_path / f"{program}.service").write_text(
            run(program, "install-service", "--print", "--home", home.folder)
        )
        checked = subprocess.run(
            ["systemd-analyze", "verify", unit], capture_output=True, text=True
        )
        assert (checked.returncode, unit.name in checked.stderr) == (0, False), checked.stderr
