"""A community's device, which gets its forecasts from a traffic node's real API or outputs."""

import json
from contextlib import ExitStack
from functools import partial

import pytest
from click.testing import CliRunner

from edge_agent.serving.api import get_from_running_agent, serving_api
from edge_agent.serving.routes import with_routes
from edge_agent.serving.shelf import Shelf, no_fleet
from nightfleet.cli import nightfleet
from nightfleet.local_fleet import free_ports
from nightfleet_core.errors import Refusal
from tests.live.scenes import Broker, Device
from tests.records.homes import new_home
from tests.routes.builders import TWO_WAYS, forecasts, jam_at_b, stations, times, traffic_answer
from tests.travel.builders import travel, trip

TOKEN = "a-token-of-some-length"
ROUTES = """[routes]
network = "links.csv"
home = { station = "a", minutes = 3 }
places = { work = "d", gym = "gone" }
"""
JAM = traffic_answer(forecasts("speed", jam_at_b))


@pytest.fixture
def site(tmp_path):
    """Ann goes to work at eight. Gives a function that takes the settings and returns `ask`."""
    device = Device(tmp_path / "home")
    device.ingest([trip("ann", offset, 8, "work") for offset in range(28)])
    device.serve(travel())
    (device.folder / "links.csv").write_text(TWO_WAYS)

    def set_up(more="", routes=ROUTES):
        device.home.settings().path.write_text(routes + more)
        shelf = Shelf(device.home)
        shelf.publish("travel", device.releases["travel"])
        set_up.predict = with_routes(device.home, shelf, partial(shelf.predict, ask_fleet=no_fleet))
        return lambda **question: set_up.predict("route", None, question)

    set_up.home = device.home
    return set_up


@pytest.fixture
def node(tmp_path):
    """Its next steps are at night, so a morning needs the whole day."""
    home, asked = new_home(tmp_path / "node"), []
    home.settings().path.write_text(f'[api]\ntoken = "{TOKEN}"')

    def predict(task, job, question):
        asked.append((task, question))
        return JAM if question else JAM.with_(forecasts=JAM.forecasts[:4])

    with serving_api(home, 0, predict) as address:
        yield f'[[routes.nodes]]\nurl = "http://{address}"\n', asked


def test_a_resident_gets_a_route_for_her_likely_time_and_place_and_the_node_learns_neither(
    site, node
):
    ask = site(f'{node[0]}token = "{TOKEN}"')
    answer = ask(household="ann")
    assert (answer.destination, f"{answer.wished}") == ("work", "2024-01-29 08:00:00")
    assert (stations(answer.best), times(answer.best)) == ("acd", "08:00-08:15")
    assert (answer.release, answer.cautions) == (7, [])
    assert stations(ask(household="ann", time="12:00", destination="b").best) == "ab"
    assert node[1] == [("traffic", {}), ("traffic", {"date": "2024-01-29"})]


def test_a_node_that_fails_leaves_the_plain_route_and_a_caution(site, node):
    silent = f'[[routes.nodes]]\nurl = "http://127.0.0.1:{free_ports(1)[0]}"\n'
    answer = site(f'{node[0]}{silent}[[routes.nodes]]\nfile = "links.csv"')(household="ann")
    assert (stations(answer.best), answer.uses_forecasts) == ("abd", False)
    for caution, cause in zip(answer.cautions, ("401", "not reached", "no answer"), strict=True):
        assert cause in caution


@pytest.mark.parametrize("place", ["file", "topic"])
def test_a_nodes_output_is_a_source_too(site, tmp_path, place):
    with ExitStack() as held:
        more = ""
        if place == "file":
            (site.home.folder / "jam").write_text(JAM.model_dump_json())
        else:
            held.callback((broker := Broker(tmp_path)).stop)
            broker.client.publish("jam", JAM.model_dump_json(), 1, True).wait_for_publish()
            more = broker.settings
        ask = site(f'[[routes.nodes]]\n{place} = "jam"\n{more}')
        assert stations(ask(household="ann").best) == "acd"
        assert "for other times" in ask(destination="d", date="tomorrow").cautions[0]


def test_a_device_that_serves_traffic_uses_its_own_forecasts_under_the_networks_names(site):
    site('stations = { loop = "b" }')
    own = traffic_answer(forecasts("speed", lambda _, hour: jam_at_b("b", hour), ["loop"]))
    predict = with_routes(site.home, Shelf(site.home), lambda *_: own)
    answer = predict("route", None, {"destination": "work", "date": "2024-01-29", "time": "08:00"})
    assert stations(answer.best) == "acd"
    assert answer.cautions == ["2 of the route's 2 links have no forecast."]


def test_the_local_api_and_the_command_answer_alike(site):
    site()
    with serving_api(site.home, 0, site.predict) as api:
        path = "/predict/route?origin=c&destination=work&date=2024-01-29&time=7:45"
        served = json.loads(get_from_running_agent(site.home, api, path))
    options = "--origin c --destination work --date 2024-01-29 --time 07:45 --json"
    command = ["agent", "predict", "route", *options.split(), "--home", str(site.home.folder)]
    assert json.loads(CliRunner().invoke(nightfleet, command).stdout) == served
    assert served["best"]["arrive"] == "2024-01-29T07:51:00"


def test_a_changed_network_holds_at_once(site):
    ask = site()
    assert ask(household="ann").best.minutes == 13
    (site.home.folder / "links.csv").write_text(f"{TWO_WAYS}a,d,1\n")
    assert ask(household="ann").best.minutes == 4


@pytest.mark.parametrize(
    ("routes", "question", "cause"),
    [
        ("", {"destination": "d"}, "no network"),
        ("[routes]\nnetwork = 3", {"destination": "d"}, "network"),
        ('[routes]\nnetwork = "lost.zip"', {"destination": "d"}, "lost.zip: No such file"),
        ('[routes]\nnetwork = "links.csv"', {"destination": "d"}, "Give an --origin"),
        (ROUTES, {}, "Give a --destination"),
        (ROUTES, {"destination": "wrok"}, 'Close to it are "work"'),
        (ROUTES, {"destination": "gym"}, 'the station "gone", which the network lacks'),
        (ROUTES, {"destination": "a"}, "same station"),
        (ROUTES, {"destination": "d", "time": "25:00"}, "as in 07:45"),
        (ROUTES, {"destination": "d", "date": "9999-12-31"}, "from 1900 to 2199"),
        (ROUTES, {"household": "bo"}, "Unknown household"),
    ],
)
def test_what_cannot_be_answered_is_refused_with_the_fix(site, routes, question, cause):
    with pytest.raises(Refusal, match=cause):
        site(routes=routes or "[alarms]")(**question)
