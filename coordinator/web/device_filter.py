"""Which devices a list shows. The page and its CSV take the same query."""

from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends

from coordinator.watching.views import DeviceView

NEEDS_ATTENTION = "attention"  # in place of a state


@dataclass(frozen=True)
class DeviceFilter:
    """What an operator looks for. An empty field lets every device pass."""

    find: str = ""  # in a name, state, profile, version or tag
    state: str = ""
    tag: str = ""
    job: str = ""  # that the group is of
    group: str = ""

    def among(self, devices: Iterable[DeviceView], troubled: Container[str]) -> list[DeviceView]:
        return [each for each in devices if self._admits(each, each.name in troubled)]

    def _admits(self, device: DeviceView, is_troubled: bool) -> bool:
        words = (device.name, device.state, device.profile, device.version, *device.tags)
        return (
            self.find.strip().casefold() in " ".join(filter(None, words)).casefold()
            and (is_troubled if self.state == NEEDS_ATTENTION else self.state in ("", device.state))
            and self.tag in ("", *device.tags)
            and self.group in ("", str(device.groups.get(self.job)))
        )


Filter = Annotated[DeviceFilter, Depends(DeviceFilter)]
