"""The choices with which a user overrules the table reader's guesses."""

from pydantic import Field

from nightfleet_core.values import Value


class ReadOptions(Value):
    """Each field is an option of `inspect`, `agent ingest` and `simulate`."""

    timezone: str | None = Field(None, description="the site's zone, for times given in UTC")
