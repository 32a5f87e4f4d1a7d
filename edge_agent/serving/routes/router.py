"""Settles where and when a question wants to go, and has the route planned."""

import threading
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, time, timedelta
from difflib import get_close_matches
from pathlib import Path

from pydantic import ValidationError

from edge_agent.home.folder import Home
from edge_agent.home.route_settings import Place, Routes
from edge_agent.home.settings import SETTINGS_FILE
from edge_agent.serving.api import Predict
from edge_agent.serving.routes.forecasts import Fetched, Forecasts
from edge_agent.serving.shelf import NothingServed, Shelf, with_its_day
from nightfleet_core.errors import Refusal, explain
from nightfleet_core.tables.notes import cannot_read, listed, quoted
from nightfleet_core.tables.options import ReadOptions, read_mapping
from nightfleet_tasks.routes.answers import End, Trip
from nightfleet_tasks.routes.conditions import layered, minutes_of
from nightfleet_tasks.routes.gtfs.files import is_feed
from nightfleet_tasks.routes.gtfs.timetable import Timetable
from nightfleet_tasks.routes.links import read_links
from nightfleet_tasks.routes.network import Network
from nightfleet_tasks.routes.questions import RouteAnswer, RouteQuestion
from nightfleet_tasks.travel.serving.questions import ResidentAnswer

_LONG_TRIP = timedelta(hours=2)


class Router:
    """Keeps the network and the latest forecasts from one question to the next."""

    def __init__(self, home: Home, shelf: Shelf, predict: Predict) -> None:
        self._home, self._shelf, self._predict = home, shelf, predict
        self._forecasts = Forecasts(home.folder, predict)
        self._read: tuple[object, Network] | None = None
        self._planning = threading.Lock()  # a city's graph is large, so there is one at a time

    def answer(self, job: str | None, asked: Mapping[str, object]) -> RouteAnswer:
        now = self._now()
        try:
            question = RouteQuestion.model_validate(with_its_day(asked, now.date))
        except ValidationError as error:
            raise Refusal(f"The question is wrong. {explain(error)}") from error
        with self._planning:
            return self._answer(question, job, now)

    def _answer(self, question: RouteQuestion, job: str | None, now: datetime) -> RouteAnswer:
        file = self._home.settings()
        if (routes := file.current.routes) is None:
            raise Refusal(
                file.problem
                or f"This device has no network to find routes on. Name one in {file.path}:\n"
                '  [routes]\n  network = "links.csv"'
            )
        network, cautions = self._network(routes), list[str]()
        if question.household is not None:
            question, cautions = self._as_likely(question, job)
        if question.destination is None:
            raise Refusal("Give a --destination, or a --household whose records name places.")
        day = question.date or now.date()
        wished = datetime.combine(day, now.time() if question.time is None else question.time)
        ends = _origin(question, routes, network), _end(question.destination, routes, network)
        trip = Trip(network, *ends, wished, now, routes.shift_minutes, routes.crowding_weight)

        shift = timedelta(minutes=routes.shift_minutes)
        days = sorted({(wished - shift).date(), (wished + shift + _LONG_TRIP).date()})
        fetched = self._forecasts.gather(routes.nodes, file.current.site_broker, days)
        outlooks = layered(each.outlooks for each in fetched)
        answer = trip.answer(outlooks, routes.stations, question.language)
        releases = [each.release for each in fetched if answer.uses_forecasts]
        return answer.with_(
            household=question.household,
            release=max(releases, default=0),
            cautions=[*cautions, *_of_no_use(fetched, wished), *answer.cautions],
        )

    def _as_likely(
        self, question: RouteQuestion, job: str | None
    ) -> tuple[RouteQuestion, list[str]]:
        """With the travel task's answer in place of what the question leaves open."""
        asked = question.model_dump(include={"household", "village", "date"}, exclude_none=True)
        likely = self._predict("travel", job, asked)
        assert isinstance(likely, ResidentAnswer)
        filled = question.with_(
            village=likely.village,
            date=likely.date,
            time=time.fromisoformat(likely.time) if question.time is None else question.time,
            destination=question.destination or likely.destination,
        )
        return filled, likely.cautions if None in (question.time, question.destination) else []

    def _now(self) -> datetime:
        """On the clock of the device's jobs, to the minute."""
        now = datetime.now()
        for task in ("traffic", "travel"):
            with suppress(NothingServed):
                now = self._shelf.choose(task, None).now()
        return now.replace(second=0, microsecond=0, tzinfo=None)

    def _network(self, routes: Routes) -> Network:
        """It is read again when its files change."""
        path, folder = self._home.folder / routes.network, self._home.folder
        try:
            options = read_mapping(folder / routes.mapping) if routes.mapping else ReadOptions()
            files = sorted(path.glob("*.txt")) if path.is_dir() else [path]
            stamps = [(each, each.stat().st_ctime_ns, each.stat().st_size) for each in files]
            key = stamps, options, routes.change_minutes
            if self._read is None or self._read[0] != key:
                self._read = None
                self._read = key, _read_network(path, options, routes.change_minutes)
        except OSError as error:
            cause = f"{error.strerror}. Check [routes] in {SETTINGS_FILE}."
            raise cannot_read(Path(error.filename or path), cause) from error
        return self._read[1]


def _read_network(path: Path, options: ReadOptions, change_minutes: float) -> Network:
    if is_feed(path):
        return Timetable(path, change_minutes)
    try:
        return read_links(path, options, change_minutes)
    except Refusal as refusal:
        if " --" not in str(refusal):
            raise
        raise Refusal(
            f'{refusal} For a network, such an option is a line like decimal = "comma" in the '
            f"TOML file that `mapping` names under [routes]."
        ) from refusal


def _origin(question: RouteQuestion, routes: Routes, network: Network) -> End:
    if question.origin is not None:
        return _end(question.origin, routes, network)
    if question.village in routes.places:
        return _end(str(question.village), routes, network)
    if routes.home is None:
        raise Refusal(
            f"It is not known where the trip starts. Give an --origin, or name the site's station "
            f'under [routes] in {SETTINGS_FILE}: home = "STATION"'
        )
    return _end("home", routes, network)


def _end(name: str, routes: Routes, network: Network) -> End:
    places = ({"home": routes.home} if routes.home else {}) | routes.places
    place = places.get(name) or Place(station=name)
    if (station := network.find(place.station)) is not None and station in network.names:
        return End(name if name in places else network.names[station], station, place.minutes)
    if sharing := [id_ for id_, its in network.names.items() if its == place.station]:
        raise Refusal(
            f"Several stations are named {quoted(place.station)}. "
            f"Give one of the ids {listed(sharing)}."
        )
    close = get_close_matches(place.station, {*network.names.values(), *places} - {name})
    hint = f" Close to it are {listed(close)}." if close else ""
    if name in places:
        raise Refusal(
            f"{SETTINGS_FILE} puts {quoted(name)} at the station {quoted(place.station)}, "
            f"which the network lacks.{hint} Mend it under [routes]."
        )
    raise Refusal(
        f"{quoted(name)} is neither a place nor a station of the network.{hint} "
        f"To add a place, give its station under [routes.places] in {SETTINGS_FILE}."
    )


def _of_no_use(fetched: list[Fetched], wished: datetime) -> list[str]:
    """A caution for each source that has nothing for that time."""
    minute, cautions = minutes_of(wished), []
    for source in dict.fromkeys(each.source for each in fetched):
        its = [each for each in fetched if each.source == source]
        if not any(one.covers(minute) for each in its for one in each.outlooks.values()):
            problems = [each.problem for each in its if each.problem]
            why = problems[-1] if problems else "Its forecasts are for other times."
            cautions.append(f"No forecast from {source}. {why}")
    return cautions
