"""The plain kinds of value that every floor passes around."""

from typing import Any, Self

from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

Array = NDArray[Any]
Arrays = dict[str, Array]
Json = dict[str, Any]


class Value(BaseModel):
    """The base of what is stored or sent as JSON.

    Checked when made and never changed. Unknown fields are a newer version's: it skips them.
    """

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)

    def with_(self, **changes: object) -> Self:
        """A copy with other values, which are taken as they are."""
        assert changes.keys() <= type(self).model_fields.keys(), changes.keys()
        return self.model_copy(update=changes)
