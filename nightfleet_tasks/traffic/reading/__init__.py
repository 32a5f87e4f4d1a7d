"""Reads counters, and links between stations, as their owners publish them."""

from nightfleet_tasks.traffic.reading.file import CounterFile, Readings

__all__ = ["CounterFile", "Readings"]
