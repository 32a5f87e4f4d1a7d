"""Reads counters, and links between stations, as their owners publish them."""

from nightfleet_tasks.traffic.records.reading.file import CounterFile, Readings

__all__ = ["CounterFile", "Readings"]
