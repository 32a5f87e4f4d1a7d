"""Runs communities and traffic nodes as one real fleet, and asks for a resident's way to work."""

import csv
import json
import signal
import threading
from datetime import datetime, time
from pathlib import Path
from urllib.parse import urlencode

from coordinator.home.settings import Watching
from coordinator.jobs import jobs
from coordinator.jobs.waiting import wait_for_night
from coordinator.members import members
from edge_agent.home.folder import Home
from edge_agent.home.settings import SETTINGS_FILE
from edge_agent.serving.api import get_from_running_agent
from nightfleet.demo import ANY_AGE, Tell, ask_in_words, fresh_folder
from nightfleet.demo_city import city
from nightfleet.demo_city.picture import page
from nightfleet.experiment import study_of
from nightfleet.local_fleet import LocalFleet
from nightfleet.progress import Progress
from nightfleet_core.errors import Refusal
from nightfleet_core.plugins import make_task
from nightfleet_core.protocol.addresses import HostPort
from nightfleet_core.tables.writing import write_csv
from nightfleet_core.values import Json
from nightfleet_tasks.routes.questions import RouteAnswer
from nightfleet_tasks.traffic.serving.questions import TrafficAnswer
from nightfleet_tasks.travel.evaluation.synthetic import write_synthetic
from nightfleet_tasks.travel.serving.questions import CommunityAnswer

_ROUNDS = 4
_RUSH = time(7, 45)


def run_city(
    out: Path, tell: Tell, *, seed: int, rounds: int | None, broker: str, keep_running: bool
) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # leave as tidily as on Ctrl-C
    signal.signal(signal.SIGINT, signal.default_int_handler)
    folder = fresh_folder(out).absolute()
    doors, counts = _doors(folder / "synthetic", seed), _counts(folder / "synthetic", seed)
    city.write_links(links := folder / "synthetic" / "links.csv")
    tell(f"The city, its residents and its counts are synthetic: {links.parent}")

    with LocalFleet(folder, broker) as fleet:
        fleet.coordinator.watch(Watching(stale_days=ANY_AGE))
        tell(f"Starting one fleet of {len(doors)} communities and {len(counts)} traffic nodes.")
        for task, by_device in (("travel", doors), ("traffic", counts)):
            for name, files in by_device.items():
                fleet.add_device(name, task, files)
                members.tag(fleet.coordinator.store(), name, [task])
                fleet.start_agent(name)
        fleet.wait_until_connected()
        for task in ("travel", "traffic"):
            tell(f"\nThe night of {task}:")
            _run_night(fleet, task, seed, rounds or _ROUNDS, tell)

        nodes = [fleet.agents[name] for name in counts]
        for name, station in zip(doors, city.COMMUNITIES, strict=True):
            with (fleet.agents[name].folder / SETTINGS_FILE).open("a") as settings:
                settings.write(_settings(links, station, nodes))
        _advise(fleet, next(iter(doors)), nodes, out / "route.html", tell)
        if keep_running:
            tell("\nThe fleet keeps running until Ctrl-C. Try another --time or --destination.")
            try:
                threading.Event().wait()
            except KeyboardInterrupt:
                tell("Stopping the fleet.")


def _doors(folder: Path, seed: int) -> dict[str, list[Path]]:
    """Each community gets its own rows of the records and of the register."""
    events = write_synthetic(folder, seed, tuple(city.COMMUNITIES.values()))
    by_village: dict[str, list[Path]] = {}
    for path in (events, events.with_name("residents.csv")):
        header, *rows = csv.reader(path.read_text().splitlines())
        for village in dict.fromkeys(row[0] for row in rows):
            own = path.with_stem(f"{village}-{path.stem}")
            with own.open("w") as file:
                write_csv(file, header, (row for row in rows if row[0] == village))
            by_village.setdefault(village, []).append(own)
    return by_village


def _counts(folder: Path, seed: int) -> dict[str, list[Path]]:
    study = study_of("traffic")(make_task("traffic", {}))
    shares = study.partition(city.counts(seed), city.NODES).values()
    named = {f"traffic-node-{number}": its for number, its in enumerate(shares, 1)}
    return {name: study.write(records, folder / name) for name, records in named.items()}


def _run_night(fleet: LocalFleet, task: str, seed: int, rounds: int, tell: Tell) -> None:
    store, job = fleet.coordinator.store(), jobs.make_job(task, task, None, {}, rounds, seed=seed)
    jobs.add(store, job := job.with_(paused=True, tags=(task,)))
    started = store.add_night(job)
    assert started is not None
    night, _ = wait_for_night(fleet.coordinator, started.number, Progress(tell))
    if night.state != "released":
        raise Refusal(f"The night of {task} made no release. {night.reason}")


def _settings(links: Path, station: str, nodes: list[Home]) -> str:
    lines = [
        "\n[routes]",
        f"network = {json.dumps(str(links), ensure_ascii=False)}",
        f'home = {{ station = "{station}", minutes = {city.WALK_MINUTES} }}',
        "\n[routes.places]",
        *(f'"{place}" = "{its}"' for place, its in city.PLACES.items()),
        *(f'\n[[routes.nodes]]\nurl = "http://{_api(node)}"' for node in nodes),
    ]
    return "\n".join([*lines, ""])


def _advise(fleet: LocalFleet, name: str, nodes: list[Home], picture: Path, tell: Tell) -> None:
    """For the resident who is likeliest to go out in the morning rush."""
    home, day = fleet.agents[name], str(city.NOW.date())
    reminders = CommunityAnswer.model_validate_json(_get(home, "travel", {"date": day})).reminders
    resident = min(reminders, key=lambda each: (_from_the_rush(each.time), -each.chance))
    question = {"household": resident.household, "date": day}
    tell(ask_in_words(fleet, name, "route", question).rstrip())

    answer = RouteAnswer.model_validate_json(_get(home, "route", question))
    busy = dict.fromkeys(city.POSITIONS, 0.0)
    for node in nodes:
        for each in TrafficAnswer.model_validate_json(_get(node, "traffic", {})).forecasts:
            if 0 <= (answer.wished - each.time).total_seconds() < 60 * each.minutes:
                busy[each.station] += each.prediction
    picture.write_text(page(answer, busy), "utf-8")
    tell(f"\nPicture of the route: {picture}")


def _from_the_rush(clock: str) -> float:
    likely, rush = (datetime.combine(city.NOW, its) for its in (time.fromisoformat(clock), _RUSH))
    return abs(likely - rush).total_seconds()


def _api(home: Home) -> HostPort:
    if (activity := home.activity()) is None:
        raise Refusal(f"The agent in {home.folder} has stopped. See log.txt there.")
    return activity.api


def _get(home: Home, task: str, question: Json) -> str:
    return get_from_running_agent(home, _api(home), f"/predict/{task}?{urlencode(question)}")
