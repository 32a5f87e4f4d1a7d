"""Whole nights on synthetic images: the demo with real agents, and its simulation."""

import csv
import json
from http.client import HTTPConnection

import numpy as np
import onnxruntime
import pytest

from edge_agent.home.folder import Home
from edge_agent.serving.api import serving_api
from edge_agent.serving.shelf import Shelf, no_fleet
from nightfleet.experiment import Experiment
from nightfleet_core.tables.options import ReadOptions
from nightfleet_core.task import MAX_FILE_BYTES
from tests.fleet.shell import ask, refusal, run
from tests.vision.builders import npz, photo, png


def rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    out = tmp_path_factory.mktemp("demo")
    said = run("demo", "vision", "--rounds", 4, "--devices", 4, "--out", out)
    assert "the records are synthetic" in said
    return out


@pytest.fixture(scope="module")
def signs(demo):
    return dict(np.load(demo / "fleet/synthetic/synthetic-signs.npz"))


@pytest.fixture(scope="module")
def upright(demo):
    """The home of a device that sees the signs unturned."""
    name = next(row["device"] for row in rows(demo / "groups.csv") if row["true_group"] == "0")
    return demo / "fleet/devices" / name


@pytest.fixture
def api(upright):
    shelf = Shelf(home := Home.open(upright))
    with serving_api(home, 0, lambda *asked: shelf.predict(*asked, no_fleet)) as address:

        def request(method, path, body=None, **headers):
            connection = HTTPConnection(address.host, address.port)
            connection.request(method, path, body, headers)
            with connection.getresponse() as response:
                return response.status, json.load(response)

        yield request


@pytest.mark.slow
def test_the_demo_finds_its_two_groups_and_beats_one_model_for_all(demo):
    report = json.loads((demo / "report.json").read_text())
    assert (report["state"], report["synthetic"]) == ("released", True)
    assert report["clustering_accuracy"] == {"mscfl": {"4": 1.0}}
    assert report["accuracy"]["mscfl"] > 0.9 > 0.75 > report["accuracy"]["fedavg"]


def test_a_real_night_reaches_the_weights_of_its_simulation(demo):
    experiment = Experiment(
        "vision", None, {}, rounds=4, seed=0, devices=4, dealing={"groups": 2}, compress=True
    )
    experiment.read(demo / "fleet/synthetic", ReadOptions())
    simulated = experiment.simulate("mscfl").trained.served

    assert len(simulated) == 4
    for name, served in simulated.items():
        real = Shelf(Home.open(demo / "fleet/devices" / name)).choose("vision", None).served
        for weight, values in served.weights.items():
            np.testing.assert_allclose(real.weights[weight], values, atol=1e-5)


@pytest.mark.slow
def test_pruned_devices_follow_a_drift_and_predictions_keep_the_files_labels(signs, tmp_path):
    data = npz(tmp_path, **signs | {name: signs[name] + 10 for name in ("y_train", "y_test")})
    dealing = ("--split", "labels", "--groups", 2, "--drift-every", 2, "--ratios", "0,0.5")
    options = ("--compare", "central", "--data", data, "--out", tmp_path)

    report = ask("simulate", "vision", "--rounds", 4, "--devices", 6, *dealing, *options)

    predictions = rows(tmp_path / "predictions.csv")
    truth = signs["y_test"][[int(row["index"]) for row in predictions]] + 10
    right = np.mean(truth == [int(row["prediction"]) for row in predictions])
    assert right == pytest.approx(report["accuracy"]["mscfl"])
    assert min(right, report["accuracy"]["central"]) > 0.9
    assert report["notes"] == [
        "Under central nothing drifted: it trained and was tested on the first deal."
    ]
    assert report["accuracy_by_ratio"]["mscfl"].keys() == {"0.0", "0.5"}
    assert report["clustering_accuracy"]["mscfl"] == dict.fromkeys("1234", 1.0)
    groups = {(row["round"], row["device"]): row for row in rows(tmp_path / "groups.csv")}
    for row, label in zip(predictions, truth, strict=True):
        assert int(groups["4", row["device"]]["true_group"]) == (label - 10) // 4
    assert len({(device, row["true_group"]) for (_, device), row in groups.items()}) == 6 + 2


@pytest.mark.slow
def test_a_night_that_ends_before_its_first_drift_claims_none(signs, tmp_path):
    data = npz(tmp_path, x_train=signs["x_train"][:200], y_train=signs["y_train"][:200])
    options = ("--groups", 2, "--compare", "none", "--data", data, "--out", tmp_path)

    said = run("simulate", "vision", "--rounds", 1, "--drift-every", 1, *options)

    assert "Nothing drifted: the first drift would come after round 1." in said
    assert "devices change group" not in (tmp_path / "report.html").read_text()


def test_the_command_the_api_and_the_plain_file_give_one_answer(upright, signs, api, tmp_path):
    image = signs["x_test"][0]
    larger_in_colour = np.dstack([image.repeat(4, 0).repeat(4, 1)] * 3)
    file = photo(tmp_path / "sign.png", larger_in_colour)

    answer = ask("agent", "predict", "vision", "--image", file, "--home", upright)

    assert (answer["class"], answer["release"]) == (signs["classes"][signs["y_test"][0]], 1)
    assert api("POST", "/predict/vision", png(image)) == (200, answer)
    session = onnxruntime.InferenceSession(Home.open(upright).model_file("vision"))
    [[plain]] = session.run(None, {"images": image[None, None].astype(np.float32) / 255})
    classes = json.loads(session.get_modelmeta().custom_metadata_map["classes"])
    assert dict(zip(classes, plain, strict=True)) == pytest.approx(answer["probabilities"])


def test_the_api_opens_no_path_and_takes_no_body_past_its_limit(signs, api, tmp_path):
    file = photo(tmp_path / "sign.png", signs["x_test"][0])
    for request, headers, cause in [
        (("GET", f"/predict/vision?image={file}"), {}, "POST the image itself"),
        (("POST", f"/predict/vision?image={file}", b""), {}, "no PNG, JPEG"),
        (("POST", "/predict/vision"), {"Content-Length": MAX_FILE_BYTES + 1}, "limit of 24 MiB"),
        (("POST", "/predict/vision"), {"Content-Length": "-1"}, "with its length"),
    ]:
        status, body = api(*request, **headers)
        assert (status, cause in body["error"]) == (400, True), body


def test_a_question_without_an_image_gets_its_cause(upright, tmp_path):
    question = ("agent", "predict", "vision", "--home", upright)
    assert "Give --image" in refusal(*question)
    assert "No such file" in refusal(*question, "--image", tmp_path / "missing.png")


def test_the_devices_own_page_scores_its_release_by_class(upright, tmp_path):
    run("agent", "report", "--home", upright, "--out", tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text()
    assert "Release 1 on the held-out images" in page
    assert "<td>roof</td>" in page
