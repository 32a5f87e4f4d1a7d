"""The worked example and the template, installed as a user installs them."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import nightfleet
from nightfleet_core.tables.options import ReadOptions
from tests.fleet.shell import ask, refusal, run
from tests.installing import installed_in

EXAMPLE = Path(__file__).parents[2] / "examples/pumps"


@pytest.fixture(scope="module", autouse=True)
def readings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    run("task", "new", "fans", "--out", folder / "fans")
    (folder / "pumps.csv").write_bytes(
        subprocess.check_output([sys.executable, EXAMPLE / "synthetic_readings.py"])
    )
    with installed_in(folder / "site", EXAMPLE, folder / "fans"):
        yield folder / "pumps.csv"


@pytest.mark.slow
def test_the_example_runs_a_real_night_and_answers(readings, tmp_path):
    assert "Release 1 is out" in run("demo", "pumps", "--data", readings, "--out", tmp_path)
    errors = json.loads((tmp_path / "report.json").read_text())["mae"]
    assert errors["fedavg"] < errors["simple baseline"] / 5

    question = ("--flow", 80, "--head", 40, "--home", tmp_path / "fleet/devices/station-1")
    assert ask("agent", "predict", "pumps", *question)["prediction"] == pytest.approx(10.7, abs=0.8)
    assert "flow" in refusal("agent", "predict", "pumps", "--flow", "lots", *question[2:])
    assert ask("agent", "ingest", "pumps", readings, *question[4:])["added"] == 1500
    assert ask("agent", "ingest", "pumps", readings, *question[4:])["added"] == 0

    home, watts = question[4:], tmp_path / "watts.csv"
    header, first = readings.read_text().splitlines()[:2]
    watts.write_text(f"{header.replace('kW', 'W')}\n{first.rpartition(',')[0]},4294967295\n")
    assert "--scale power=0.001" in refusal("agent", "ingest", "pumps", watts, *home)
    assert "Set aside" in run("agent", "ingest", "pumps", watts, "--scale", "power=0.001", *home)
    assert "4294967.295" in run("agent", "doubts", *home)
    run("agent", "undo", ask("agent", "imports", *home)["imports"][-1]["number"], "--yes", *home)
    assert "4294967.295" not in run("agent", "doubts", *home)


@pytest.mark.parametrize(
    "options",
    [
        {"ratios": [0, 0.5]},
        {"aggregation": "secure"},
        *(
            {"method": name}
            for name in ("local", "central", "mscfl", "oneshot", "flhc", "ifca", "flexcfl", "nxor")
        ),
    ],
    ids=str,
)
def test_the_template_gets_pruning_and_every_method_from_python(options):
    found = nightfleet.simulate("fans", rounds=3, compare=[], dealing={"groups": 2}, **options)
    ours, baseline = found.report["accuracy"].values()

    assert ours > (1 + baseline) / 2
    assert len({len(file) // 500 for file in found.onnx().values()}) == len(
        options.get("ratios", [0])
    )
    assert found.predictions()[0]["prediction"] in ("off", "on")
    assert "Synthetic data" in found._repr_html_()


def test_a_table_as_people_save_it_gives_the_same_rows_and_a_wrong_one_its_cause(
    readings, tmp_path
):
    from pumps_task.task import Pumps

    lines = readings.read_text().replace(",", ";").replace(".", ",").splitlines()
    saved = tmp_path / "saved.csv"
    saved.write_text("\r\n".join(["Pump export", "", lines[0].upper(), *lines[:0:-1]]), "utf-16")
    clean, other = (Pumps.read(path, ReadOptions())[0] for path in (readings, saved))
    assert (other.keys == clean.keys).all()

    saved.write_text("flow,head,water_temperature,power\n1,2,warm,4\n")
    assert 'line 2 has "warm"' in refusal("inspect", "pumps", saved)
    saved.write_text("flow,head,power\n1,2,4\n")
    assert "--column water_temperature=NAME" in refusal("inspect", "pumps", saved)
