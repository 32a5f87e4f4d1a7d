"""Small networks and forecasts for the tests of routes."""

from datetime import datetime, timedelta

from nightfleet_core.tables.options import ReadOptions
from nightfleet_tasks.routes.answers import End, Trip
from nightfleet_tasks.routes.conditions import outlooks_of
from nightfleet_tasks.routes.links import read_links
from nightfleet_tasks.traffic.serving.questions import Forecast, TrafficAnswer

MONDAY = datetime(2024, 1, 29)
# From a to d, the way by b takes ten minutes and the way by c twelve.
TWO_WAYS = "from_station,to_station,minutes\na,b,5\nb,d,5\na,c,6\nc,d,6\n"


def links(folder, text=TWO_WAYS):
    (folder / "links.csv").write_text(text)
    return read_links(folder / "links.csv", ReadOptions(), 2)


def forecasts(channel, value, stations="abcd", hours=(0, 24), day=MONDAY):
    """`value` takes a station and the hour of a quarter's start. It is None for a closure."""
    return [
        Forecast(
            station=station,
            time=day + timedelta(hours=quarter / 4),
            minutes=15,
            step=1,
            channel=channel,
            **dict.fromkeys(("prediction", "low", "high"), value(station, quarter / 4) or 0),
            closed=value(station, quarter / 4) is None,
        )
        for station in stations
        for quarter in range(round(4 * hours[0]), round(4 * hours[1]))
    ]


def jam_at_b(station, hour):
    return 15 if station == "b" and 6 <= hour < 10 else 60


def traffic_answer(rows):
    about = {"interval_minutes": 15, "coverage": 0.8, "alone": True, "peers": 0, "why_alone": ""}
    return TrafficAnswer(release=7, forecasts=rows, cautions=[], **about)


def ask(network, start, end, hour, rows=(), now=datetime.min, shift=30, language="en"):
    ends = (End(name, network.find(name), 0) for name in (start, end))
    trip = Trip(network, *ends, MONDAY + timedelta(hours=hour), now, shift, 1)
    return trip.answer(outlooks_of(rows), {}, language)


def stations(route):
    return " ".join("".join(leg.stations) for leg in route.legs)


def times(route):
    return f"{route.leave:%H:%M}-{route.arrive:%H:%M}"
