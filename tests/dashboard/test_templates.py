"""Every page, drawn from a made-up fleet whose every word is markup."""

import time
import zipfile
from datetime import date
from html.parser import HTMLParser
from pathlib import Path
from urllib.parse import urlencode

import httpx
import pytest
from hatchling.builders.wheel import WheelBuilder
from prometheus_client.parser import text_string_to_metric_families

from coordinator.home import audit
from coordinator.home.folder import Home
from coordinator.home.settings import new_settings
from coordinator.members.accounts import Access
from coordinator.records import Device, Job, Night, Release, Wait
from coordinator.web.server import serving_http
from nightfleet.local_fleet import LOOPBACK, free_ports
from nightfleet_core.day.fleet_figures import tallies_of_days
from nightfleet_core.day.scores import Score
from nightfleet_core.methods.combiner import Lineup
from nightfleet_core.models.graphs import Blueprint
from nightfleet_core.protocol.messages import Hello, Tally, leaving
from nightfleet_core.storage.blobs import Blob
from nightfleet_core.terms import Holdings

ROOT = Path(__file__).parents[2]


def hostile(word):
    """It would break out of an attribute, add an element and be filled in as a template."""
    return f"\"' onx=1><x-y>&lt;{{{{7*7}}}}{word}"


JOB, DEVICE = hostile("job"), hostile("Device")
CROWD = [DEVICE, *(hostile(f"{'eF'[number % 2]}{number}") for number in range(120))]
DAYS = Score(
    values=10, error=20, baseline_error=50, predicted=90, actual=100, intervals=5, covered=4
)
FIGURES = tallies_of_days(DAYS) | {
    name: Tally(count=60, total=total)
    for name, total in {
        "days": 0,
        "own": 2,
        "rule": 1,
        "fleet": 95,
        "alone": 100,
        "had": 40,
    }.items()
}

# Each page, and the hostile words that it must show just as they were written.
PAGES = {
    "/": ["job", "Device", "night", "reason", "notice", "trouble"],
    "/devices": ["Device", "profile", "version", "job", "tag", "notice"],
    "/devices?page=3": [],
    f"/devices?{urlencode({'find': hostile('sought')})}": ["sought"],
    f"/device?{urlencode({'name': DEVICE})}": ["Device", "tag", "task", "kind", "limit"],
    f"/device?{urlencode({'name': CROWD[-1]})}": [],
    f"/job?{urlencode({'name': JOB})}": ["job", "task", "method", "night", "reason", "Device"],
    f"/job?{urlencode({'name': hostile('new')})}": ["new"],
    "/job?name=held": ["reason"],
    "/night?number=1": ["job", "night", "reason"],
    "/night?number=2": ["job", "Device", "absence"],
    "/night?number=4": ["job", "Device"],
    "/night?number=5": [],
    "/job/new": [],
    f"/job/edit?{urlencode({'name': JOB})}": ["job", "method"],
    f"/invite?{urlencode({'name': hostile('guest')})}": ["guest"],
    f"/audit?{urlencode({'find': hostile('sought')})}": ["sought"],
    "/operators": [],
    "/audit": ["who", "action", "subject"],
    f"/device?{urlencode({'name': hostile('unknown')})}": ["unknown"],
    "/nowhere": [],
    "/login": [],
}


def furnish(home):
    store, now, blob = home.store(), time.time(), Blob.of(b"weights")
    job = Job(name=JOB, task=hostile("task"), settings={}, method=hostile("method"), rounds=2)
    held = job.with_(name="held", paused=True)
    scores, baseline = {"accuracy": 0.9, "loss": 0.3}, {"accuracy": 0.8, "loss": 0.5}
    lineup = Lineup(groups={name: number % 2 for number, name in enumerate(CROWD)})
    night = Night(
        number=1,
        name=hostile("night"),
        job=job,
        state="released",
        round=3,
        started_at=now - 600,
        ended_at=now,
        limits={DEVICE: hostile("limit")},
        lineup=lineup,
        took_part=CROWD[:60],
        absences=dict.fromkeys(CROWD[:110], hostile("absence")),
        by_round={0: baseline, 2: scores},
        heard_by_round={1: 60, 2: 59},
        groups_by_round={1: 1, 2: 2},
        drifted=CROWD[:9],
        baseline_metrics=baseline,
        by_device={name: {"loss": 1 - number / 200} for number, name in enumerate(CROWD)},
        baseline_by_device=dict.fromkeys(CROWD[:-1], baseline),
        figures=FIGURES,
        alone_by_device={DEVICE: 0.031},
        release=1,
        reason=hostile("reason"),
    )
    release = Release(
        job=JOB,
        task=job.task,
        number=1,
        night=1,
        made_at=now,
        blueprint=Blueprint(builder="none:None", arguments={}),
        plan=blob,
        graph=blob,
        lineup=lineup,
        ratios={DEVICE: 0.5},
        devices=60,
        metrics=scores,
    )
    hello = Hello(
        version=hostile("version"),
        profile={"name": hostile("profile")},
        holdings={job.task: Holdings(counts={hostile("kind"): 1200, "days": 9}, newest=date.min)},
        serving={JOB: 2},
        home=hostile("home"),
        trouble={JOB: hostile("trouble")},
        notices={"disk": hostile("notice"), leaving(JOB, 2): "It has left release 2."},
    )
    for name in CROWD:
        store.add_device(name)
    store.set_tags(DEVICE, [hostile("tag")])
    store.set_wait(Wait(night=4, awaited=CROWD, gone=CROWD[:9], answered=0, needed=9, ends_at=now))
    store.db.execute("insert into keys (address, device, revoked) values ('a', ?, 0)", [DEVICE])
    store.db.execute("insert into unconfirmed values ('a')")
    one_group = Lineup(groups={DEVICE: 0})
    store.save(
        [
            *(job, held, job.with_(name=hostile("new"))),
            Device(name=DEVICE, hello=hello, heard_at=1, bytes_up=12_345),
            *(Device(name=name, hello=hello, heard_at=now) for name in CROWD[1:-1]),
            night,
            night.with_(number=2, name="run 2", release=2),
            Night(
                number=3, name="a", job=held, state="held", lineup=one_group, reason=night.reason
            ),
            night.with_(number=4, name="run 3", state="training", round=2, ended_at=None),
            Night(number=5, name="run 4", job=job),
            *(release, release.with_(number=2, night=2), release.with_(number=3, withdrawn=True)),
        ]
    )
    audit.record_all(home.folder, hostile("action"), [hostile("subject")] * 101, hostile("who"))


class Page(HTMLParser):
    """A page as a browser reads it: the names of its elements and attributes, and its words."""

    def __init__(self, html):
        super().__init__()
        self.names, self.words = set(), ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.names |= {tag, *dict(attributes)}
        self.words += dict(attributes).get("value", "")

    def handle_data(self, data):
        self.words += data


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    settings = new_settings(None, LOOPBACK, *free_ports(2), "auto")
    home = Home.create(tmp_path_factory.mktemp("pages") / "hub", settings)
    token = Access(home.folder).add_token("admin", "admin")
    furnish(home)
    headers = {"Authorization": f"Bearer {token}", "Accept": "text/html"}
    with (
        serving_http(home),
        httpx.Client(base_url=settings.dashboard, headers=headers, trust_env=False) as client,
    ):
        yield client


def assert_stays_text(response, words):
    page = Page(response.text)
    assert "h1" in page.names
    assert not page.names & {"x-y", "onx"}
    assert [word for word in words if hostile(word) not in page.words] == []
    assert "&lt;x-y" not in page.words, "it was escaped twice"


@pytest.mark.parametrize("path", PAGES, ids=lambda path: path[:14] + path[14:][-7:])
def test_hostile_names_and_reasons_stay_text_on_every_page(client, path):
    for language in ("en", "zh"):
        assert_stays_text(client.get(path, headers={"Accept-Language": language}), PAGES[path])


def test_the_fleets_days_and_a_release_that_was_left_reach_the_pages_and_prometheus(client):
    left = "release 2 did worse than the simple rule by day, and 120 devices fell back"
    job = Page(client.get("/job", params={"name": JOB}).text).words
    assert left in Page(client.get("/").text).words
    assert [
        each for each in (left, "-10.0%", "+5.0%", "only 67%", "+3.1%") if each not in job
    ] == []
    samples = {
        (
            each.name,
            each.labels.get("figure") or each.labels.get("model") or each.labels.get("kind"),
        ): each.value
        for family in text_string_to_metric_families(client.get("/metrics").text)
        for each in family.samples
    }
    assert samples["nightfleet_scorecard", "baseline_mae"] == 5
    assert samples["nightfleet_scorecard", "coverage"] == 0.8
    assert samples["nightfleet_devices_serving", "fleet"] == 57
    assert samples["nightfleet_gain_over_alone_ratio", None] == 0.05
    assert samples["nightfleet_concerns", "left"] == 1


def test_a_hostile_name_stays_text_on_its_invite(client):
    response = client.post("/invite", data={"name": hostile("guest")}, follow_redirects=True)
    assert response.status_code == 200
    assert_stays_text(response, ["guest"])


def test_the_wheel_holds_the_templates_and_the_static_files(tmp_path):
    [wheel] = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    files = [*ROOT.glob("coordinator/web/templates/*"), *ROOT.glob("coordinator/web/static/*")]
    files += ROOT.glob("coordinator/web/language/*.po")
    with zipfile.ZipFile(wheel) as packed:
        assert files
        assert {str(each.relative_to(ROOT)) for each in files} <= set(packed.namelist())
