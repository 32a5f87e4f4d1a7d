"""The plain kinds of value that every floor passes around."""

from typing import Any

from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

Array = NDArray[Any]
Arrays = dict[str, Array]
Json = dict[str, Any]


class Value(BaseModel):
    """Checked when made and never changed. Unknown fields are a newer version's: it skips them."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False, defer_build=True)
