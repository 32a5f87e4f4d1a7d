"""A first night on real counts, whose batches meet the hours at which all stations are closed."""

from datetime import date

from coordinator.jobs.jobs import make_job
from nightfleet.simulation.train import run_night
from nightfleet_core.tables.options import ReadOptions
from tests.traffic.builders import traffic


def test_no_honest_owner_is_dropped_for_the_size_of_its_summary(shared_data):
    _, study = traffic()
    metro = study.read(shared_data / "traffic/hzmetro.csv.gz", ReadOptions())
    job = make_job("traffic", "traffic", "fedstgd", {}, 3, aggregation="mean")

    night, _ = run_night(job, study, metro.of(list(metro.series)[:24]), date(2019, 1, 26), 3)

    assert not night.absences
    assert night.state == "released"
