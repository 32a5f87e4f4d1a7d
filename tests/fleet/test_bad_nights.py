"""Real agents and a real coordinator, on machines that are failing them."""

import os
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest

from coordinator.jobs import jobs
from edge_agent.home.folder import Home as AgentHome
from nightfleet.local_fleet import NIGHTFLEET, LocalFleet, free_ports
from tests.fleet.doors import add_villages
from tests.fleet.shell import (
    ask,
    attempt,
    eventually,
    fetch,
    log_of,
    night_of,
    refusal,
    run,
    with_clock,
)

HEAVY = {"torch", "onnx", "scipy", "holidays", "chardet", "openpyxl", "PIL", "networkx", "jinja2"}


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    with LocalFleet(tmp_path_factory.mktemp("bad")) as fleet:
        add_villages(fleet, "east", "west")
        fleet.wait_until_connected()
        assert night_of(fleet).state == "released"
        yield fleet


def notices(fleet, name="west"):
    return " ".join(fleet.coordinator.store().device(name).all_notices())


def is_serving(home):
    return (now := home.activity()) and fetch(f"http://{now.api}/predict/travel")[0] == 200


def restart(fleet, program=NIGHTFLEET, meanwhile=lambda: None):
    fleet.stop_agent("west")
    eventually(lambda: not fleet.coordinator.store().device("west").connected)
    meanwhile()
    fleet.start_agent("west", program)
    fleet.wait_until_connected()


@contextmanager
def edited(path, old, new):
    text = path.read_text()
    path.write_text(re.sub(old, new, text, count=1))
    yield
    path.write_text(text)


def below_the_agent(fleet):
    """Its fork server, and then the night's process if there is one."""
    return psutil.Process(fleet.pid_of("west")).children(recursive=True)


def long_night(fleet, rounds):
    store = fleet.coordinator.store()
    jobs.add(store, job := store.job("doors").with_(rounds=rounds), replace=True)
    number = store.add_night(job).number
    eventually(lambda: store.night(number).round > 1)
    return number


def cancelled(store, number):
    jobs.cancel(store, "doors")
    return eventually(lambda: (found := store.night(number)).is_over and found)


def has_ended(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_a_crash_in_training_costs_a_round_and_a_stall_costs_nothing(fleet):
    store, west = fleet.coordinator.store(), fleet.agents["west"]
    number = long_night(fleet, rounds=60)
    server, child = below_the_agent(fleet)
    assert child.nice() >= 10
    assert Path(f"/proc/{child.pid}/oom_score_adj").read_text() == "1000\n"
    assert os.getpgid(child.pid) != os.getpgid(fleet.pid_of("west")), "or Ctrl-C would reach it"
    assert {Path(file.path).name for file in server.open_files()} == {"log.txt"}
    assert "run.lock" not in str(child.open_files())
    assert not child.net_connections("inet")

    child.suspend()
    eventually(lambda: store.awaited() == ["west"])
    assert "Waiting for: west" in run("coordinator", "status", "--home", fleet.coordinator.folder)
    assert is_serving(west)
    child.send_signal(signal.SIGSEGV)
    child.resume()
    night = eventually(lambda: (found := store.night(number)).is_over and found)

    assert "Training crashed (Segmentation fault)" in night.absences["west"]
    assert sorted(night.heard_by_round.values()) == [1, *[2] * 59]
    eventually(lambda: below_the_agent(fleet) == [server])


def test_without_its_fork_server_a_device_loses_a_round_and_trains_on(fleet):
    store, west = fleet.coordinator.store(), fleet.agents["west"]
    number = long_night(fleet, rounds=1000)
    server, child = below_the_agent(fleet)
    child.suspend()
    eventually(lambda: store.awaited() == ["west"])
    struck = store.night(number).round
    server.kill()
    eventually(lambda: store.night(number).round > struck + 2)
    night = cancelled(store, number)

    assert has_ended(child)
    assert set(sorted(night.heard_by_round.values())[1:]) == {2}
    assert "Until the agent is restarted" in log_of(west)
    assert "ended with the process that starts it" in night.absences["west"]
    assert is_serving(west)
    restart(fleet)


def test_nothing_outlives_an_agent_that_is_killed(fleet):
    store, west = fleet.coordinator.store(), fleet.agents["west"]
    number = long_night(fleet, rounds=1000)
    server, child = below_the_agent(fleet)
    fleet.processes[west.folder].kill()

    eventually(lambda: has_ended(server) and has_ended(child))
    cancelled(store, number)
    fleet.start_agent("west")
    eventually(lambda: "Connected to the broker" in log_of(west))


def test_an_agent_imports_nothing_heavy_and_its_night_next_to_nothing(fleet):
    def imported():
        return set(re.findall(r"^import time:.*\| +(\S+)$", log_of(west), re.MULTILINE))

    west = fleet.agents["west"]
    restart(fleet, ("env", "PYTHONPROFILEIMPORTTIME=1", *NIGHTFLEET))
    assert is_serving(west)
    at_start = imported()
    assert night_of(fleet, rounds=1).absences == {}

    assert "onnxruntime" in at_start
    assert not imported() & HEAVY
    by_night = {name.partition(".")[0] for name in imported() - at_start}
    assert not by_night & {"edge_agent", "nightfleet_core", "nightfleet_tasks", "numpy"}
    assert len(re.findall(r"\| +onnxruntime$", log_of(west), re.MULTILINE)) == 1


def test_a_device_over_its_memory_is_named_with_the_cause_and_serves_on(fleet):
    west = fleet.agents["west"]
    with edited(west.folder / "device.json", r'"memory_mb": \d+', '"memory_mb": 50'):
        restart(fleet)
        assert "its profile allows 50" in night_of(fleet).absences["west"]
        assert is_serving(west)
    restart(fleet)


@pytest.mark.parametrize(
    ("lines", "reason"),
    [
        ("least_free_disk_mb = 1e12", "Its disk has"),
        ('[records.readers]\ntravel = ["another"]', "does not let doors read"),
        ("[graphs]\npinned = []", "has not pinned these graphs"),
        ("[privacy]\nsecure_aggregation = true", "asks for secure aggregation"),
        ("windwo = 1", "settings.toml is wrong"),
    ],
)
def test_what_an_owner_forbids_is_declined_without_a_restart(fleet, lines, reason):
    with edited(fleet.agents["west"].settings().path, r"\Z", lines):
        night = night_of(fleet, rounds=1, aggregation="mean")
    assert (night.took_part, reason in night.absences["west"]) == (("east",), True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("clock", "words"), [("+300", "ahead of"), ("@1970-01-02 00:00:00", "behind")]
)
def test_a_wrong_clock_is_named_and_changes_nothing(fleet, clock, words):
    restart(fleet, with_clock(clock))
    eventually(lambda: f"Its clock is {words}" in notices(fleet))
    assert night_of(fleet, rounds=1).absences == {}
    assert is_serving(fleet.agents["west"])


def test_a_damaged_database_and_a_damaged_file_are_replaced(fleet):
    west = fleet.agents["west"]
    jobs.remove(fleet.coordinator.store(), "doors")
    assert night_of(fleet, aggregation="mean").state == "released", "with weights to fetch again"

    def damage():
        for path in (west.folder / "agent.db", *(west.folder / "files").iterdir()):
            path.write_bytes(os.urandom(path.stat().st_size))
        for path in west.folder.glob("agent.db-*"):
            path.unlink()

    restart(fleet, meanwhile=damage)
    eventually(lambda: "database was damaged" in notices(fleet))
    eventually(lambda: is_serving(west))
    assert night_of(fleet, rounds=1).absences == {}


def test_doctor_names_the_blocked_port_and_diagnose_fetches_its_report_from_afar(fleet):
    west, hub = ("--home", fleet.agents["west"].folder), ("--home", fleet.coordinator.folder)
    assert ask("agent", "doctor", *west)["passed"]
    with (fleet.agents["west"].folder / "nightfleet.log").open("a") as log:
        log.write('2026-01-01 02:00:00 Line 3 has "household-17".\nKeyError: household-17\n')
    found = ask("coordinator", "diagnose", "west", *hub)
    assert {"broker's login", "clock", "runtime"} < {each["check"] for each in found["findings"]}
    assert found["log"][-2:] == ["2026-01-01 02:00:00 Line 3 has [left out].", "  KeyError"]

    port = fleet.coordinator.settings.mqtt.port
    with edited(west[1] / "device.json", f'"port": {port}', f'"port": {free_ports(1)[0]}'):
        eventually(lambda: not fleet.agents["west"].activity().connected)
        said = attempt("agent", "doctor", *west)
    eventually(lambda: fleet.agents["west"].activity().connected)
    assert "ok   enrolment" in said.stdout
    assert "Failed: broker's port. Let this device dial out" in said.stderr


def test_a_full_disk_is_named_and_neither_stops_serving_nor_a_restart(fleet, tmp_path):
    west = fleet.agents["west"]
    # The agent gets a small disk of its own, in its own mount namespace.
    script = f"""cd {west.folder} && cp -a . {tmp_path}/copy && mount -t tmpfs -o size=8m x "$PWD"
        cd "$PWD" && cp -a {tmp_path}/copy/. . && ! cat /dev/zero > filler && exec "$@" """
    if subprocess.run(["unshare", "-rm", "mount", "-t", "tmpfs", "none", tmp_path]).returncode:
        pytest.skip("mount namespaces are not allowed here")
    restart(fleet, ("unshare", "-rm", "sh", "-c", script, "sh", *NIGHTFLEET))
    process = fleet.processes[west.folder]
    api = re.search(r"answers at (\S+)\.", log_of(west))[1]

    assert (
        "Its disk has 0 MB free"
        in night_of(fleet, rounds=1, name="other", quorum=1).absences["west"]
    )
    assert "Its disk has under" in notices(fleet)
    assert fetch(f"{api}/predict/travel")[0] == 200
    assert (process.poll(), "Traceback" in log_of(west)) == (None, False)
    restart(fleet)


def test_a_cloned_card_is_named_and_counts_once(fleet):
    shutil.copytree(fleet.agents["west"].folder, fleet.folder / "twin")
    fleet.agents["twin"] = AgentHome.open(fleet.folder / "twin")
    fleet.start_agent("twin")
    eventually(lambda: "Two machines use this name" in notices(fleet))
    fleet.stop_agent("twin")
    assert len(fleet.coordinator.store().devices()) == 2


def test_backups_of_running_programs_restore_without_enrolling_or_reusing_a_number(fleet, tmp_path):
    hub, west = fleet.coordinator.folder, fleet.agents["west"].folder
    run("coordinator", "backup", tmp_path / "hub.tar.gz", "--home", hub)
    run("agent", "backup", tmp_path / "west.tar.gz", "--home", west)
    later = night_of(fleet, name="other", seed=1).release
    fleet.stop_agent("west")
    fleet.stop_coordinator()

    (tmp_path / "cut").write_bytes((tmp_path / "hub.tar.gz").read_bytes()[:-100])
    assert "not empty" in refusal("coordinator", "restore", tmp_path / "hub.tar.gz", "--home", hub)
    (hub / "coordinator.db").write_bytes(os.urandom(8192))
    for path in hub.glob("coordinator.db-*"):
        path.unlink()
    assert "coordinator restore FILE" in refusal("coordinator", "run", "--home", hub)
    for home, program, name in ((hub, "coordinator", "hub"), (west, "agent", "west")):
        shutil.rmtree(home)
        assert "not a whole backup" in refusal(program, "restore", tmp_path / "cut", "--home", home)
        run(program, "restore", tmp_path / f"{name}.tar.gz", "--home", home)

    # West's word lets east in before east has spoken, and east must still speak for west.
    (east := psutil.Process(fleet.pid_of("east"))).suspend()
    try:
        fleet.start_coordinator()
        fleet.start_agent("west")
        eventually(lambda: fleet.coordinator.store().unconfirmed() == ["west"])
    finally:
        east.resume()
    night = night_of(fleet, name="other", seed=2, quorum=1)
    assert night.release, night.reason
    assert (night.took_part, night.release > later) == (("east", "west"), True)
