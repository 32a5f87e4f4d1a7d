"""Reads door records and registers, as door systems and spreadsheets write them."""

from nightfleet_tasks.travel.records.reading.file import DoorFile, Events, Resident
from nightfleet_tasks.travel.records.reading.people import Gender

__all__ = ["DoorFile", "Events", "Gender", "Resident"]
