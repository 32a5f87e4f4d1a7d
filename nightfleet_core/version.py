"""The version of the installed distribution."""

from importlib.metadata import version

VERSION = version("nightfleet")
