"""The README's commands, from `coordinator init` to `agent predict`, on agents without torch."""

import json
import subprocess
from datetime import UTC, date, datetime, timedelta
from types import SimpleNamespace

import numpy as np
import onnxruntime
import psutil
import pytest

from coordinator.home.folder import Home
from edge_agent.home.folder import Home as AgentHome
from edge_agent.serving.shelf import Shelf
from nightfleet.experiment import Experiment
from nightfleet.local_fleet import NIGHTFLEET, free_ports
from nightfleet_core.models.weights import flat
from nightfleet_core.processes import start_child, stop_children
from nightfleet_core.tables.options import ReadOptions
from tests.fleet.doors import DAY_AFTER, VILLAGES, door_rows, household, write_doors
from tests.fleet.shell import BROKERS, ask, eventually, fetch, plain_install, refusal, run
from tests.fleet.tap import tapped

QUESTION = ("agent", "predict", "travel", "--date", DAY_AFTER, "--household")


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    return plain_install(tmp_path_factory.mktemp("plain"))


@pytest.fixture(
    scope="module", params=[BROKERS[0], pytest.param("embedded", marks=pytest.mark.slow)]
)
def fleet(request, tmp_path_factory, plain):
    folder = tmp_path_factory.mktemp(request.param)
    mqtt, http = free_ports(2)
    hub = ("--home", folder / "hub")
    children, taps = {}, []

    def start(name, program, *command):
        children[name] = start_child([*program, *command], folder / f"{name}.log")

    try:
        ports = ("--mqtt-port", mqtt, "--http-port", http)
        run("coordinator", "init", *hub, *ports, "--broker", request.param)
        start("hub", NIGHTFLEET, "coordinator", "run", *hub)
        for name in VILLAGES:
            home = ("--home", folder / name)
            invite = run("coordinator", "invite", name, *hub).strip()
            run("agent", "join", invite, *home, "--profile", "generic", program=plain)
            taps.append(tapped(Home.open(folder / "hub"), folder / name))
            doors = write_doors(folder / f"{name}.csv", name)
            run("agent", "ingest", "travel", doors, *home, program=plain)
            start(name, plain, "agent", "run", *home)
        eventually(
            lambda: all(each.connected for each in Home.open(folder / "hub").store().devices())
        )
        later = f"{datetime.now(UTC) + timedelta(hours=12):%H:%M}"
        run("job", "add", "doors", "--task", "travel", "--at", later, "--timezone", "UTC", *hub)
        outcome = ask("job", "run", "doors", "--wait", *hub)
        yield SimpleNamespace(
            folder=folder,
            hub=hub,
            east=("--home", folder / "east"),
            http=f"http://127.0.0.1:{http}",
            outcome=outcome,
            taps=taps,
            invite=invite,
            children=children,
            start=start,
        )
    finally:
        stop_children(children.values())
        for tap in taps:
            tap.close()


def test_the_agents_have_no_torch_and_say_what_the_coordinator_needs(plain, tmp_path):
    assert subprocess.run([plain[0], "-c", "import torch"], capture_output=True).returncode
    assert "simulate" in run("--help", program=plain)
    assert '".[coordinator]"' in refusal("paper", "--help", program=plain)
    run("coordinator", "init", "--home", tmp_path, program=plain)
    assert '".[coordinator]"' in refusal("coordinator", "run", "--home", tmp_path, program=plain)


def test_the_night_ends_with_every_device_serving_its_release(fleet):
    outcome = fleet.outcome
    assert (outcome["state"], outcome["devices"], outcome["release"]) == ("released", 2, 1)

    devices = ask("coordinator", "status", *fleet.hub)["devices"]
    assert [(each["name"], each["serving"]) for each in devices] == [
        (name, {"doors": 1}) for name in VILLAGES
    ]
    assert "Release" in run("agent", "status", *fleet.east).title()
    assert 'nightfleet_release{name="doors"} 1.0' in fetch(f"{fleet.http}/metrics")[1]
    assert fetch(f"{fleet.http}/healthz")[0] == 200


def test_the_command_and_the_local_api_give_the_same_right_answer(fleet, plain):
    api = ask("agent", "status", *fleet.east)["api"]
    for number, slot in ((0, 1), (1, 4)):
        who = household("east", number)
        answer = ask(*QUESTION, who, *fleet.east, program=plain)
        assert (answer["slot"], answer["release"]) == (slot, 1)
        assert sum(answer["probabilities"]) == pytest.approx(1, abs=1e-3)
        status, body = fetch(f"{api}/predict/travel?household={who}&date={DAY_AFTER}")
        assert (status, json.loads(body)) == (200, answer)


def test_a_bad_question_gets_its_cause(fleet):
    api = ask("agent", "status", *fleet.east)["api"]
    assert "nobody" in refusal(*QUESTION, "nobody", *fleet.east)
    for path, status, cause in [
        ("/predict/travel?date=someday", 400, "date:"),
        ("/predict/travel?houshold=1", 400, "houshold"),
        ("/predict/traffic", 503, "no release for traffic"),
        ("/predict", 404, "/predict/TASK"),
    ]:
        found, body = fetch(api + path)
        assert (found, cause in json.loads(body)["error"]) == (status, True), body
    assert fetch(f"{api}/status", Host="rebound.example")[0] == 403


def test_no_household_door_time_or_place_reaches_the_broker_or_the_coordinator(fleet):
    files = [path for path in (fleet.folder / "hub").rglob("*") if path.is_file()]
    seen = b"".join([*(tap.carried for tap in fleet.taps), *(path.read_bytes() for path in files)])
    seen += (fleet.folder / "hub.log").read_bytes()
    assert all(tap.carried.count(b'"kind":"trained"') >= 8 for tap in fleet.taps), "it listened"

    secrets = set()
    for _, who, moment, place in (row for name in VILLAGES for row in door_rows(name)):
        seconds = int(datetime.fromisoformat(moment).replace(tzinfo=UTC).timestamp())
        spellings = who, place, moment, moment.replace(" ", "T"), f":{seconds},"
        secrets |= {*map(str.encode, spellings), seconds.to_bytes(8, "little")}
    assert not [secret for secret in secrets if secret in seen]


def test_simulate_reaches_the_same_weights(fleet, tmp_path):
    assert "its own model" in refusal("release", "export", "doors", "--out", tmp_path, *fleet.hub)
    # A simulation keeps its last days for the test, so it gets one more than the devices had.
    data = write_doors(tmp_path / "doors.csv", *VILLAGES)
    data.write_text(f"{data.read_text()}east,{household('east', 0)},{DAY_AFTER} 07:00:00,x\n")
    experiment = Experiment("travel", None, {}, rounds=None, seed=0)
    experiment.read(data, ReadOptions(), date.fromisoformat(DAY_AFTER))

    for name, simulated in experiment.simulate("fedavg").trained.served.items():
        real = Shelf(AgentHome.open(fleet.folder / name)).choose("travel", None).served
        np.testing.assert_allclose(flat(real.weights), flat(simulated.weights), atol=1e-6)


def test_a_devices_file_is_plain_onnx(fleet):
    session = onnxruntime.InferenceSession(
        ask("agent", "status", *fleet.east)["serving"]["doors"]["file"]
    )
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["slot_edges"])[:2] == [0, 4]
    inputs = {
        name: np.full([1, *port["shape"][1:]], 0.1, np.float32)
        for name, port in json.loads(metadata["inputs"]).items()
    }
    [probabilities] = session.run(["slot_probabilities"], inputs)
    assert probabilities.sum() == pytest.approx(1, abs=1e-5)


def test_a_repeated_import_adds_nothing_and_a_failed_one_changes_nothing(fleet, tmp_path):
    before = ask("agent", "status", *fleet.east)["records"]
    assert ask("agent", "ingest", "travel", fleet.folder / "east.csv", *fleet.east)["added"] == 0

    good = write_doors(tmp_path / "good.csv", "north")
    (bad := tmp_path / "bad.csv").write_text(f"{good.read_text()}north,1,2024-02-30 07:00:00,x\n")
    said = refusal("agent", "ingest", "travel", good, bad, *fleet.east)
    assert "2024-02-30" in said
    assert "Nothing was imported" in said
    assert ask("agent", "status", *fleet.east)["records"] == before


def test_an_invite_works_once_and_a_home_runs_one_program(fleet, tmp_path):
    assert "has been used" in refusal("agent", "join", fleet.invite, "--home", tmp_path)
    assert "already running" in refusal("agent", "run", *fleet.east)
    assert "already running" in refusal("coordinator", "run", *fleet.hub)


def test_a_scheduled_night_runs_by_itself_after_the_broker_was_killed(fleet):
    [broker] = psutil.Process(fleet.children["hub"].pid).children()
    broker.kill()
    eventually(lambda: datetime.now(UTC).second < 50)  # so that the job is added within its minute
    now = f"{datetime.now(UTC):%H:%M}"
    schedule = ("--at", now, "--timezone", "UTC", "--rounds", 2, "--quorum", 1)
    run("job", "add", "nightly", "--task", "travel", *schedule, *fleet.hub)

    night = eventually(lambda: ask("job", "show", "nightly", *fleet.hub)["last_night"])
    assert (night["state"], night["devices"]) == ("released", 2)
    assert datetime.fromisoformat(night["night"])
    run("job", "remove", "nightly", *fleet.hub)
    eventually(lambda: list(ask("agent", "status", *fleet.east)["serving"]) == ["doors"])


def test_with_the_coordinator_killed_a_restarted_agent_still_answers(fleet, plain):
    [broker] = psutil.Process(fleet.children["hub"].pid).children()
    fleet.taps[0].close()
    for name in ("hub", "east"):
        fleet.children[name].kill()
        fleet.children[name].wait()
    eventually(lambda: not broker.is_running() or broker.status() == psutil.STATUS_ZOMBIE)
    assert ask(*QUESTION, household("east", 0), *fleet.east, program=plain)["slot"] == 1

    (model := fleet.folder / "east/models/doors.onnx").unlink()
    fleet.start("east", plain, "agent", "run", *fleet.east)
    eventually(lambda: "Cannot reach the broker" in (fleet.folder / "east.log").read_text())
    api = eventually(lambda: ask("agent", "status", *fleet.east)["api"])
    assert json.loads(fetch(f"{api}/predict/travel")[1])["release"] == 1
    assert model.exists()
    assert "is not running" in refusal("job", "run", "doors", *fleet.hub)
