"""What a device has learned of its conditions. It stays with the release, on the device."""

from collections.abc import Mapping

from nightfleet_core.values import Value

Rows = tuple[tuple[float, ...], ...]  # one for each channel, or one for all


class Effect(Value):
    """How the conditions of one name change the logarithm of a count."""

    words: tuple[str, ...] = ()
    knots: tuple[float, ...] = ()  # numbers between which the effect is linear; beyond, it is flat
    centre: tuple[float, ...] = ()  # of what is always there, such as weather: its mean features
    weights: dict[str, Rows] = {}  # by station; those of "" are for the stations not named


class Holidays(Value):
    """How far each holiday is like a rest day: 0 for not at all, and 1 for wholly."""

    rest: dict[str, Rows] = {}  # by station: the log of a rest day over a workday, through the day
    likeness: dict[str, float] = {}
    of_others: float = 1.0


class Effects(Value):
    """Of the stations that share one length of step."""

    by_name: dict[str, Effect] = {}
    holidays: Holidays = Holidays()

    def renamed(self, names: Mapping[str, str]) -> "Effects":
        def present(rows: dict[str, Rows]) -> dict[str, Rows]:
            return {names.get(old, old): its for old, its in rows.items()}

        return Effects(
            by_name={n: its.with_(weights=present(its.weights)) for n, its in self.by_name.items()},
            holidays=self.holidays.with_(rest=present(self.holidays.rest)),
        )
