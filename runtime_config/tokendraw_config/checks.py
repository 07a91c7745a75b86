"""Checks on single fields. Each returns the value as a plain Python type, or raises a `ValueError`."""

import math
import reprlib
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any

FLOAT32_MAX = (2 - 2**-23) * 2**127
FLOAT32_MIN_NORMAL = 2**-126


def refusal(name: str, value: object, allowed: str) -> ValueError:
    return ValueError(f"{name} must be {allowed}, got {reprlib.repr(value)}")


def plain(value: Any) -> Any:
    """The Python number or list in a NumPy value or a tensor."""
    return value.tolist() if hasattr(value, "tolist") else value


def number(name: str, value: Any, allowed: str, low: float = -FLOAT32_MAX, high: float = FLOAT32_MAX) -> float:
    """A real number in [low, high]. The default range is what float32 can hold."""
    value = plain(value)
    if not _is_real(value) or not low <= value <= high:
        raise refusal(name, value, allowed)
    return float(value)


def integer(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> int:
    """A whole number in [low, high]. 50.0 counts, since many JSON writers spell 50 that way."""
    value = plain(value)
    whole = _is_real(value) and (isinstance(value, Integral) or float(value).is_integer())
    if not whole or not low <= value <= high:
        limits = f" from {low} to {high}" if high < math.inf else f" of at least {low}" if low > -math.inf else ""
        raise refusal(name, value, f"an integer{limits}")
    return int(value)


def seed(name: str, value: Any) -> int:
    """Any 64 bits, signed or unsigned."""
    return integer(name, value, -(2**63), 2**64 - 1)


def flag(name: str, value: Any) -> bool:
    if value not in (True, False):
        raise refusal(name, value, "true or false")
    return bool(value)


def choice(name: str, value: Any, choices: tuple[str, ...]) -> str:
    if value not in choices:
        raise refusal(name, value, "one of " + ", ".join(map(repr, choices)))
    return str(value)


def integers(name: str, values: Any) -> tuple[int, ...]:
    """Whole numbers from a list, a range, an array or a tensor."""
    values = plain(values)
    if not isinstance(values, Iterable) or isinstance(values, str | bytes | Mapping):
        raise refusal(name, values, "a list of integers")
    entry = f"each entry of {name}"
    return tuple(value if type(value) is int else integer(entry, value) for value in values)


def ranks(name: str, values: Any) -> tuple[int, ...]:
    """Global ranks in ascending order, which is how torch.distributed numbers the members of a group."""
    group = integers(name, values)
    if not group or group[0] < 0 or list(group) != sorted(set(group)):
        raise refusal(name, values, "distinct ranks in ascending order")
    return group


def _is_real(value: object) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool)
