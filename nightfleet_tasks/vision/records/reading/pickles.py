"""Reads the data in CIFAR's pickles as one reads source code: nothing is imported or called.

A pickle is a program for a small stack machine. Here its literals, lists, tuples and dictionaries
are built, and a call is only noted. An array is then recognised by the state that it is given.
"""

import pickletools
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np

from nightfleet_tasks.vision.records.reading.labelled_images import Unreadable

MAX_STEPS = 1_000_000  # CIFAR-100's training set has about 200,000

_CONSTANTS = {"NONE": None, "NEWTRUE": True, "NEWFALSE": False, "EMPTY_TUPLE": ()}
_TUPLES = {"TUPLE1": 1, "TUPLE2": 2, "TUPLE3": 3}
_LITERAL_ENDINGS = ("INT", "INT1", "INT2", "LONG1", "FLOAT", "STRING", "UNICODE", "GLOBAL")


@dataclass(eq=False)
class _Call:
    """A call that was not made."""

    state: Any = None


def entries(name: str, data: bytes) -> dict[str, object]:
    """The pickled dictionary, with text for bytes. Its `data` is made an array of bytes."""
    try:
        machine = _Machine()
        for opcode, argument, _ in islice(pickletools.genops(data), MAX_STEPS):
            if opcode.name == "STOP":
                found = dict(machine.stack.pop().items())
                return found | {"data": _as_array(found.get("data"))}
            machine.step(opcode.name, argument)
        raise ValueError(f"more than {MAX_STEPS:,} steps")
    except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
        raise Unreadable(
            f"{name} is not a pickle as CIFAR's are ({str(error)[:80]}). Nothing in it was run. "
            "Use the binary version of the set."
        ) from error


class _Machine:
    def __init__(self) -> None:
        self.stack: list[Any] = []
        self._marks: list[int] = []
        self._memo: dict[int, Any] = {}

    def step(self, opcode: str, argument: Any) -> None:
        stack = self.stack
        match opcode:
            case "PROTO" | "FRAME":
                pass
            case "MARK":
                self._marks.append(len(stack))
            case "BINPUT" | "LONG_BINPUT" | "MEMOIZE":
                self._memo[len(self._memo) if argument is None else argument] = stack[-1]
            case "BINGET" | "LONG_BINGET":
                stack.append(self._memo[argument])
            case "APPEND" | "APPENDS":
                items = self._take(1 if opcode == "APPEND" else None)
                stack[-1].extend(items)
            case "SETITEM" | "SETITEMS":
                items = self._take(2 if opcode == "SETITEM" else None)
                if not all(isinstance(key, str) for key in items[::2]):
                    raise ValueError("a key is not text")
                stack[-1].update(zip(items[::2], items[1::2], strict=True))
            case "BUILD":
                state = stack.pop()
                stack[-1].state = state
            case _:
                stack.append(self._value(opcode, argument))

    def _value(self, opcode: str, argument: Any) -> object:
        match opcode:
            case "EMPTY_LIST":
                return []
            case "EMPTY_DICT":
                return {}
            case "TUPLE" | "TUPLE1" | "TUPLE2" | "TUPLE3":
                return tuple(self._take(_TUPLES.get(opcode)))
            case "BINBYTES" | "SHORT_BINBYTES":
                return argument.decode("latin-1")  # as pickletools gives Python 2's strings
            case "REDUCE" | "STACK_GLOBAL":
                function, arguments = self._take(2)
                # This is how Python 3 spells bytes for Python 2.
                return arguments[0] if function == "_codecs encode" else _Call()
        if opcode in _CONSTANTS:
            return _CONSTANTS[opcode]
        if opcode.endswith(_LITERAL_ENDINGS):
            return argument
        raise ValueError(f"it uses {opcode}")

    def _take(self, count: int | None) -> list[Any]:
        """That many values from the top, or all since the last mark."""
        start = self._marks.pop() if count is None else len(self.stack) - count
        taken, self.stack[start:] = self.stack[start:], []
        return taken


def _as_array(value: object) -> object:
    if not isinstance(value, _Call) or value.state is None:
        return value
    _, shape, _, is_by_column, text = value.state
    flat = np.frombuffer(text.encode("latin-1"), np.uint8)
    return flat.reshape(shape, order="F" if is_by_column else "C")
