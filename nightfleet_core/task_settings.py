"""The base of a task's settings. It stands apart, since the compiler needs no more of a task."""

from datetime import date

from pydantic import ConfigDict, Field

from nightfleet_core.values import Json, Value

ADDED_LATER = "added later"  # marks a setting that releases and agents from before it lack
FILE_OR_CODE = "file or code"  # marks a setting that may name one, which no form may then give


class TaskSettings(Value):
    """What an operator may set with `--set NAME=VALUE`. Each task adds its own fields."""

    model_config = ConfigDict(extra="forbid")

    country: str | None = Field(None, description="whose holidays count; else only weekends do")
    timezone: str | None = Field(None, description="the sites' zone, for times given in UTC")
    held_out_from: date | None = Field(
        None, description="hold out from this day on, instead of the newest days"
    )

    def for_brief(self) -> Json:
        """In full, so that a device of another version cannot fill in other defaults.

        A setting that is `Annotated` as `ADDED_LATER` is left out while it has its default. So an
        upgrade neither starts a job afresh, nor loses the agents that do not know the setting.
        """
        unused = {
            name
            for name, field in type(self).model_fields.items()
            if ADDED_LATER in field.metadata and getattr(self, name) == field.default
        }
        return self.model_dump(mode="json", exclude=unused)
