import numpy as np
import pytest

from tests.day.sites import Site
from tests.vision.builders import noise, png


def images(seed, count):
    """Those of the class 1, which is one in four, are bright."""
    labels = (np.arange(count) % 4 == 0).astype(int)
    pixels = noise(count, 8, 8, seed=seed) // 2 + 120 * labels[:, None, None].astype(np.uint8)
    return {"x_train": pixels, "y_train": labels}


@pytest.mark.slow
def test_images_that_come_after_a_release_are_scored_by_their_present_labels(tmp_path):
    site = Site.after_a_night(tmp_path, "vision", images(0, 400), rounds=4)
    assert site.days() == {}
    first = site.ingest(new := images(1, 40))
    said = np.array([int(site.ask(image=png(image)).class_) for image in new["x_train"]])
    [card] = site.days().values()
    assert (card["choices"], card["baseline_accuracy"]) == (40, 0.75)
    assert card["accuracy"] == np.mean(said == new["y_train"]) > 0.75

    second = site.ingest(new | {"y_train": 1 - new["y_train"]})
    assert [day["accuracy"] for day in site.days().values()] == [1 - card["accuracy"]]
    site.run("undo", second, "--yes")
    assert [*site.days().values()] == [card]
    site.run("undo", first, "--yes")
    assert site.days() == {}
