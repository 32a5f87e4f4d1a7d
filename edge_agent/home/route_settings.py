"""The section of settings.toml that says which ways there are, and where forecasts come from."""

import re
from typing import Self

from pydantic import Field, SecretStr, field_validator, model_validator

from edge_agent.home.live_settings import LocalPath, Topic, is_an_address
from edge_agent.home.section import Section


class Place(Section):
    """A place of the site, and how it is reached from the network."""

    station: str
    minutes: float = Field(0, ge=0, le=120)

    @model_validator(mode="before")
    @classmethod
    def _may_be_a_station(cls, given: object) -> object:
        fields = given if isinstance(given, dict) else {"station": given}
        return fields | {"station": _as_text(fields["station"])} if "station" in fields else fields


class TrafficNode(Section):
    """Where a traffic node's forecasts are: at its local API, or where an output puts them."""

    url: str | None = None
    token: SecretStr | None = Field(None, strict=False)
    file: LocalPath | None = None
    topic: Topic | None = None

    def __str__(self) -> str:
        return self.url or self.file or f"the topic {self.topic}"

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if [self.url, self.file, self.topic].count(None) != 2:
            raise ValueError("give one of a url, a file and a topic")
        if self.url is not None and (not is_an_address(self.url) or re.search("[?#]", self.url)):
            raise ValueError("a url is like http://192.168.1.20:8472, with no query and no login")
        token = self.token.get_secret_value() if self.token is not None else None
        if token is not None and not (self.url and re.fullmatch("[!-~]{1,4000}", token)):
            raise ValueError("a token goes with a url, and has ASCII characters and no space")
        return self


class Routes(Section):
    """The network on which routes are found."""

    network: LocalPath = Field(description="a table of links, or a GTFS feed as a zip or a folder")
    mapping: LocalPath | None = Field(None, description="a TOML file of options to read links with")
    home: Place | None = Field(None, description="where trips start, unless the village is a place")
    places: dict[str, Place] = Field(
        {}, max_length=10_000, description="each place's station, or its `station` and `minutes`"
    )
    stations: dict[str, str] = Field(
        {}, max_length=10_000, description="the network's name for a station of the forecasts"
    )
    nodes: list[TrafficNode] = Field(
        [], max_length=16, description="traffic nodes, by `url` and `token`, `file` or `topic`"
    )
    shift_minutes: int = Field(30, ge=0, le=120, description="how far advice may move a trip")
    crowding_weight: float = Field(
        1, ge=0, le=10, description="the extra minutes that a minute in a crowd counts for"
    )
    change_minutes: float = Field(
        2, ge=0, le=60, description="for a change of line, unless the feed says otherwise"
    )

    @field_validator("nodes", mode="before")
    @classmethod
    def _one_is_a_list(cls, given: object) -> object:
        return [given] if isinstance(given, dict) else given

    @field_validator("stations", mode="before")
    @classmethod
    def _ids_are_text(cls, given: object) -> object:
        return {k: _as_text(v) for k, v in given.items()} if isinstance(given, dict) else given


def _as_text(station: object) -> object:
    """A station's id is often written as a bare number."""
    return str(station) if type(station) is int else station
