"""Synthetic door records whose every id, place and time can be searched for."""

import csv
import random
from datetime import datetime, timedelta

VILLAGES = ("east", "west")
HEADER = ("village_id", "household_id", "opened_time", "opened_location")
DAY_AFTER = "2024-04-13"


def household(village, number):
    return f"household-{village}-{number:02}-zq8x7w6v5u4t"


def door_rows(village):
    """Even households leave at about 07:00, and odd ones at about 17:00."""
    chance = random.Random(village)
    for day in range(40):
        for number in range(12):
            hour = (7, 17)[number % 2] + chance.gauss(0, 0.4)
            moment = datetime(2024, 3, 4) + timedelta(day, round(hour * 3600))
            if chance.random() < 0.85:
                place = f"place-{village}-{number % 3}-k9j8h7g6f5d4"
                yield village, household(village, number), moment.isoformat(" "), place


def write_doors(path, *villages):
    with path.open("w", newline="") as file:
        csv.writer(file).writerows([HEADER, *(row for name in villages for row in door_rows(name))])
    return path


def add_villages(fleet, *villages, start=True):
    for name in villages:
        fleet.add_device(name, "travel", [write_doors(fleet.folder / "doors.csv", name)])
        if start:
            fleet.start_agent(name)
