import numpy as np

from coordinator.jobs.jobs import make_job
from nightfleet.simulation.fleet import SimulatedFleet
from nightfleet_tasks.vision.records.images import Images, Records
from tests.vision.builders import noise


def test_a_night_without_the_only_device_of_a_class_goes_on_from_the_release():
    def records(classes, seed):
        labels = np.arange(80) % 2
        pixels = noise(80, 8, 8, 1, seed=seed) // 4
        pixels[np.arange(80), labels] = 255
        return Records(classes, Images(pixels, labels))

    held = {"a": ("bus", "car"), "b": ("bus", "car"), "c": ("bus", "car"), "d": ("bus", "tram")}
    fleet = SimulatedFleet({name: records(held[name], seed) for seed, name in enumerate(held)})
    job = make_job("cam", "vision", "mscfl", {}, 4)
    assert fleet.run_night(job).state == "released"
    fleet.kill_agent("d")

    night = fleet.run_night(job)

    assert night.base is not None
    assert night.terms.details["classes"] == ["bus", "car", "tram"]
