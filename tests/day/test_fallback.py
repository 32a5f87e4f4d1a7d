"""A release that goes bad by day is left, and an odd day is not held against one."""

from dataclasses import replace
from datetime import date, timedelta

import numpy as np
import pytest

from coordinator.home.folder import Home as Hub
from coordinator.home.settings import Watching, new_settings
from coordinator.jobs import jobs
from coordinator.watching import webhook
from edge_agent.home.database import KEPT_RELEASES
from edge_agent.serving.fallback import bad_stretch
from edge_agent.serving.shelf import Shelf
from nightfleet_core.day.choice import Fallback
from nightfleet_core.day.scores import DayScore, Maker, Score
from nightfleet_core.models.weights import pack, unpack
from nightfleet_core.protocol.messages import Hello, Plan, SummaryWanted
from tests.day.sites import D14, D15, during
from tests.traffic.builders import day, scaled

MAKER = Maker("job", 1, "fleet")


def plant(site, **changes):
    """Serve a next release whose forecasts run far too low, and of whose night it knows nothing."""
    store, blobs = site.home.store(), site.home.blobs()
    order = store.serving()["traffic"]
    weights = unpack(blobs.get(order.weights))
    weights["head.bias"] = weights["head.bias"] - 1
    plan = Plan.model_validate_json(blobs.get(order.plan))
    plan = plan.with_(brief=plan.brief.with_(method="fedstgd"), **changes)
    bad = order.with_(
        release=order.release + 100,
        night=order.night + 1,
        weights=blobs.put(pack(weights)),
        plan=blobs.put(plan.model_dump_json().encode()),
    )
    private = store.private_of_release("traffic", order.night)
    store.serve(bad, replace(private, comparison={}))
    site.keeper().keep_up()
    return bad


def judge_first_release(site, loss):
    """On its night's held-out records, where the simple rule's loss was 9."""
    store = site.home.store()
    order = store.serving()["traffic"]
    private = store.private_of_release("traffic", order.night)
    compared = private.comparison | {"losses": {"fleet": loss, "rule": 9}}
    store.serve(order, replace(private, comparison=compared))


def live(site, records):
    site.ingest(records)
    site.keeper().keep_up()


def summary_under(site, release):
    shelf = Shelf(site.home)
    wanted = SummaryWanted(request=1, job="traffic", release=release, key=f"{day(13)}T09:00:00")
    return shelf.summary(shelf.exchanging(wanted), wanted)


def test_a_bad_release_is_left_within_a_day_and_the_next_one_is_served(site):
    judge_first_release(site, loss=8)
    bad = plant(site)
    summary = summary_under(site, bad.release)
    assert summary is not None
    live(site, during(14, 15))

    answer = site.ask()
    assert (answer.model, answer.release) == ("previous", 1)
    assert "By day the fleet's model did worse than the simple rule" in answer.why_model
    assert "It answers with its previous release." in site.run("status")
    assert "The device serves its previous release." in site.run("predict", "traffic")
    assert [*Shelf(site.home).notices({})] == ["left 101 traffic"]
    np.testing.assert_array_equal(summary_under(site, bad.release), summary)

    live(site, during(15, 16))
    days = site.days()
    assert days[D15]["mae"] < 1.1 * days[D15]["baseline_mae"] < days[D14]["mae"] / 2

    store = site.home.store()
    good = store.previous("traffic").with_(release=102, night=3)
    store.serve(good, store.private_of_release("traffic", 1))
    assert (site.ask().model, Shelf(site.home).notices({})) == ("fleet", {})


def test_without_a_good_model_it_serves_the_simple_rule(site):
    judge_first_release(site, loss=10)
    plant(site)
    live(site, during(14, 15))
    live(site, during(15, 16))
    card = site.days()[D15]
    assert (site.ask().model, card["mae"]) == ("rule", card["baseline_mae"])


def test_the_webhook_hears_once_that_a_release_was_left(site, trained, tmp_path, monkeypatch):
    bad, posts = plant(site), []
    live(site, during(14, 15))
    hub = Hub.create(tmp_path / "hub", new_settings(None, None, 1, 2, "embedded"))
    jobs.add(store := hub.store(), trained.job.with_(paused=True))
    store.add_device("east")
    notices = Shelf(site.home).notices({})
    hello = Hello(version="1", profile={}, holdings={}, serving={}, notices=notices)
    release = trained.fleet.store.current_release("traffic").with_(number=bad.release)
    store.save([release, store.device("east").with_(hello=hello)])
    monkeypatch.setattr(webhook, "post", lambda url, text, found: posts.append(text))
    monkeypatch.setattr(Hub, "watching", lambda _: Watching(url="http://127.0.0.1:1"))

    webhook.post_news(hub, now=0)
    webhook.post_news(hub, now=0)
    [text] = posts
    assert "release 101 did worse than the simple rule by day, and 1 device fell back" in text


def test_leaving_its_own_model_blames_no_release(site):
    store = site.home.store()
    store.fall_back(store.serving()["traffic"], Fallback(model="fleet", left=("own",), why=""))
    assert Shelf(site.home).notices({}) == {}


def test_the_previous_release_keeps_its_private_weights_through_many_bad_ones(site):
    store = site.home.store()
    good = store.serving()["traffic"]
    private = store.private_of_release("traffic", good.night)
    for night in range(good.night + 1, good.night + KEPT_RELEASES + 2):
        store.serve(bad := good.with_(night=night), private)
        store.fall_back(bad, Fallback(model="previous", left=("fleet",), why=""))
    assert store.previous("traffic") == good
    assert store.private_of_release("traffic", good.night).rows == private.rows != ()


def test_a_job_for_the_fleets_model_alone_never_falls_back(site):
    plant(site, fleet_only=True)
    live(site, during(14, 15))
    assert site.ask().model == "fleet"


@pytest.mark.parametrize("factor", [0.2, 3])
def test_a_day_on_which_every_model_is_wrong_causes_no_fallback(site, factor):
    live(site, scaled(during(14, 15), lambda times: np.full(times.size, factor)))
    assert site.days()[D14]["mae"] > 40
    assert site.ask().model == "fleet"


def scored(*days):
    """Each day is its cases' losses, and the simple rule's."""
    return [
        DayScore(date.min + timedelta(n), MAKER, {"": Score.of_cases(*map(np.array, its))}, False)
        for n, its in enumerate(days)
    ]


@pytest.mark.parametrize(
    ("days", "is_bad"),
    [
        ([([10] * 24, [10] * 24), ([0.3] * 12, [0.1] * 12)], False),  # the small hours
        ([([10] * 24, [10] * 24), ([90], [10])], False),  # one step
        ([([10] * 24, [10] * 24), ([11] * 24, [10] * 24)], False),
        ([([10] * 24, [10] * 24), ([15] * 12, [10] * 12)], True),
        ([([10], [10]), ([40], [10])], True),  # daily counts
        ([([10], [10]), ([20], [10])], False),
        ([([11 + n / 10], [10]) for n in range(5)], True),
        ([([10.1], [10])] * 9, False),
    ],
)
def test_the_gap_to_the_simple_rule_must_be_wide_or_last(days, is_bad):
    assert bool(bad_stretch(scored(*days), MAKER, None)) == is_bad
