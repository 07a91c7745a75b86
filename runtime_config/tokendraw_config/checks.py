"""The rules for numbers, flags and choices, in every layer. Each returns its value as a plain Python type.

A value out of range raises a `ValueError`, and one of the wrong type a `WrongTypeError`.
"""

import math
import reprlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

FLOAT32_MAX = (2 - 2**-23) * 2**127
FLOAT32_MIN_NORMAL = 2**-126


class WrongTypeError(TypeError, ValueError):
    """A `TypeError` to one who passed an argument, and a `ValueError` to one who passed on what a client wrote."""


def refusal(name: str, value: object, allowed: str, kind: type[ValueError] = ValueError) -> ValueError:
    return kind(f"{name} must be {allowed}, got {reprlib.repr(value)}")


def plain(value: Any) -> Any:
    """The Python number or list in a NumPy value or a tensor."""
    return value if isinstance(value, int | float) or not hasattr(value, "tolist") else value.tolist()


@dataclass(frozen=True)
class Number:
    """The rule for a real number that the kernel will round to float32. `allowed` says the range in words."""

    allowed: str
    low: float = -FLOAT32_MAX
    high: float = FLOAT32_MAX

    def __call__(self, name: str, value: Any) -> float:
        value = plain(value)
        if not _is_real(value):
            raise refusal(name, value, self.allowed, WrongTypeError)
        if not (self.low <= value <= self.high or self._rounds_down_to_high(value)):
            raise refusal(name, value, self.allowed)
        return float(value)

    def _rounds_down_to_high(self, value: float) -> bool:
        """Such as a `top_p` of 1.0000000000000002, left by a sum. A tie goes to the float32 with the even last bit."""
        significand, exponent = math.frexp(self.high)
        halfway = self.high + 2.0 ** (exponent - 25)
        return self.high < value < halfway or (value == halfway and significand * 2**24 % 2 == 0)


@dataclass(frozen=True)
class Integer:
    """The rule for a whole number, for tables. See `integer`."""

    low: float = -math.inf
    high: float = math.inf

    def __call__(self, name: str, value: Any) -> int:
        return integer(name, value, self.low, self.high)


@dataclass(frozen=True)
class Flag(Integer):
    """The rule for true or false, for tables. The kernel reads it as 1 or 0."""

    low: float = 0
    high: float = 1

    def __call__(self, name: str, value: Any) -> bool:
        return flag(name, value)


def integer(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> int:
    """A whole number in [low, high]. 50.0 counts, since many JSON writers spell 50 that way."""
    if type(value) is int and low <= value <= high:  # the ops come here at every step
        return value
    value = plain(value)
    is_real = _is_real(value)
    if is_real and low <= value <= high and (isinstance(value, Integral) or float(value).is_integer()):
        return int(value)
    limits = f" from {low} to {high}" if high < math.inf else f" of at least {low}" if low > -math.inf else ""
    raise refusal(name, value, f"an integer{limits}", ValueError if is_real else WrongTypeError)


finite = Number("a finite number")
positive = Number("a finite number above 0", low=FLOAT32_MIN_NORMAL)
fraction = Number("a number in [0, 1]", low=0, high=1)
seed = Integer(-(2**63), 2**64 - 1)  # any 64 bits, signed or unsigned


def flag(name: str, value: Any) -> bool:
    value = plain(value)
    if value not in (True, False):
        raise refusal(name, value, "true or false", ValueError if _is_real(value) else WrongTypeError)
    return bool(value)


def choice(name: str, value: Any, choices: tuple[str, ...]) -> str:
    if value not in choices:
        kind = ValueError if isinstance(value, str) else WrongTypeError
        raise refusal(name, value, "one of " + ", ".join(map(repr, choices)), kind)
    return choices[choices.index(value)]  # not str(value), which for an enum of strings is its member's name


def integers(name: str, values: Any) -> tuple[int, ...]:
    """Whole numbers from a list, a range, an array or a tensor."""
    values = plain(values)
    if not isinstance(values, Iterable) or isinstance(values, str | bytes | Mapping):
        raise refusal(name, values, "a list of integers", WrongTypeError)
    entry = f"each entry of {name}"
    return tuple(value if type(value) is int else integer(entry, value) for value in values)


def ranks(name: str, values: Any) -> tuple[int, ...]:
    """Global ranks in ascending order, which is how torch.distributed numbers the members of a group."""
    group = integers(name, values)
    if not group or group[0] < 0 or list(group) != sorted(set(group)):
        raise refusal(name, values, "distinct ranks in ascending order")
    return group


def _is_real(value: object) -> bool:
    """Not a bool: `"logprobs": true` and `top_k=True` mean "on", which is not 1."""
    return type(value) is float or (isinstance(value, Real) and not isinstance(value, bool))
