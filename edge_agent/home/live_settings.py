"""The sections of settings.toml that tie a device to its site: its sources and its outputs."""

import os
import re
from typing import Annotated, Literal, Self, get_args
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, field_validator, model_validator

from edge_agent.home.section import Section, TaskName, Zone
from nightfleet_core.values import Json

Trigger = Literal["records", "release", "alarm", "departure", "question"]

USUAL_MINUTES = 15.0

_EVENTS = {"alarm", "departure", "question"}  # of which each is told, and not just the newest


def _matching(pattern: str, advice: str) -> AfterValidator:
    def check(text: str) -> str:
        if len(text) > 500 or not re.fullmatch(pattern, text):
            raise ValueError(advice)
        return text

    return AfterValidator(check)


Host = Annotated[
    str,
    _matching(
        r"[\w.-]+|[\da-fA-F:]+", "give a bare name or address; port and tls are keys of their own"
    ),
]
Topic = Annotated[
    str, _matching(r"[^+#\0-\x1f\x7f-\x9f]+", "a topic to publish on has no + and no #")
]
TopicFilter = Annotated[
    str,
    _matching(
        r"(([^+#/\0]*|\+)/)*([^+#/\0]+|\+|#)", "+ stands for one whole level, and # for the last"
    ),
]
LocalPath = Annotated[str, Field(min_length=1), AfterValidator(os.path.expanduser)]


class SiteBroker(Section):
    """The site's own MQTT broker, which has nothing to do with the fleet's."""

    host: Host = Field(description="its name or address")
    port: int | None = Field(None, ge=1, le=65535, description="else 1883, or 8883 with TLS")
    tls: bool = Field(False, description="whether to use TLS")
    authority: str | None = Field(None, description="a PEM file, if its certificate is not public")
    user: str | None = Field(None, description="to log in as")
    password: SecretStr | None = Field(None, strict=False, description="of that user")
    prefix: Topic = Field("nightfleet", description="of the topics for questions")

    @property
    def used_port(self) -> int:
        return self.port or (8883 if self.tls else 1883)

    @property
    def address(self) -> str:
        return f"{self.host}:{self.used_port}"


class Source(Section):
    """Where new records turn up: a folder or a topic."""

    task: TaskName = Field(description="whose records they are")
    folder: LocalPath | None = Field(None, description="whose files are imported")
    topic: TopicFilter | None = Field(None, description="on the site's broker")
    timezone: Zone | None = Field(None, description="the site's, for times given in UTC")
    mapping: LocalPath | None = Field(None, description="a file from `inspect --save-mapping`")
    counts: Literal["per-interval", "cumulative"] | None = Field(
        None, description="`cumulative` for running totals, or `per-interval`"
    )
    labelled: bool = Field(
        False, description="whether the topic's last level, or the subfolder, is a photo's class"
    )
    ask: bool = Field(False, description="whether it brings questions instead of records")

    @model_validator(mode="after")
    def _has_one_place(self) -> Self:
        if (self.folder is None) == (self.topic is None):
            raise ValueError("give either a folder or a topic")
        if self.labelled and self.ask:
            raise ValueError("photos are either labelled or asked about; give each a source")
        return self


class Output(Section):
    """What is sent when, and where it goes."""

    task: TaskName = Field(description="whose release is asked")
    question: Json = Field(
        {}, description="as for `agent predict`; a date may be today or tomorrow"
    )
    on: list[Trigger] = Field(
        [], description="`records`, `release`; or `alarm`, `departure`, `question`"
    )
    every_minutes: float | None = Field(
        None, ge=0.01, description=f"between two answers; {USUAL_MINUTES:g} if `on` is left out"
    )
    minutes_before: float = Field(30, ge=0, le=720, description="a resident's likely departure")
    file: LocalPath | None = Field(None, description="that holds the newest answer, or each event")
    topic: Topic | None = Field(None, description="on the site's broker; an answer is retained")
    url: SecretStr | None = Field(None, strict=False, description="that gets each message by POST")
    token: SecretStr | None = Field(None, strict=False, description="that the POST bears")

    @property
    def tells_events(self) -> bool:
        return not _EVENTS.isdisjoint(self.on)

    @property
    def interval_minutes(self) -> float | None:
        return self.every_minutes or (None if self.on else USUAL_MINUTES)

    @field_validator("on", mode="before")
    @classmethod
    def _one_is_a_list(cls, given: object) -> object:
        listed = [given] if isinstance(given, str) else given
        for each in listed if isinstance(listed, list) else ():
            if each not in (known := get_args(Trigger)):
                raise ValueError(f"{each!r:.40} is not one of {', '.join(map(repr, known))}")
        return listed

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        if self.tells_events and (self.every_minutes or not _EVENTS.issuperset(self.on)):
            raise ValueError(
                "alarm, departure and question need an output apart from records, release and "
                "every_minutes"
            )
        if "minutes_before" in self.model_fields_set and "departure" not in self.on:
            raise ValueError('minutes_before needs on = "departure"')
        if "departure" in self.on and "date" in self.question:
            raise ValueError("reminders are for every day; take the date out of the question")
        return self

    @model_validator(mode="after")
    def _has_a_place(self) -> Self:
        if self.file is None and self.topic is None and self.url is None:
            raise ValueError("give a file, a topic or a url")
        if self.url is not None and not is_an_address(self.url.get_secret_value()):
            raise ValueError(
                "a url is like https://example.com/hook, in ASCII, with no space and no login"
            )
        token = self.token.get_secret_value() if self.token is not None else None
        if token is not None and not (self.url and re.fullmatch("[!-~]{1,4000}", token)):
            raise ValueError("a token goes with a url, and has ASCII characters and no space")
        return self


def is_an_address(url: str) -> bool:
    try:
        parts = urlsplit(url)
        has_host = bool(parts.hostname) and parts.port != 0 and "@" not in parts.netloc
    except ValueError:
        return False
    return has_host and bool(re.fullmatch("https?://[!-~]{1,2000}", url))


class HomeAssistant(Section):
    """Whether Home Assistant finds the device's sensors on the site's broker."""

    discovery: bool = Field(False, description="whether the sensors are announced")
    prefix: Topic = Field("homeassistant", description="Home Assistant's discovery prefix")
