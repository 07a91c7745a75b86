"""Ends a request whose row failed. Otherwise the engine would take the placeholder for a token, and go on."""

from typing import Any

from torch import Tensor


class FailureGuard:
    """Stands in for the executor's `NanGuard`, whose flags end requests, and adds the backend's statuses to them.

    Without --enable-nan-detection that guard does nothing, and has no flags.
    """

    def __init__(self, guard: Any, statuses: Tensor) -> None:
        self._guard = guard
        self._statuses = statuses
        self._requests = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._guard, name)

    def reset(self, bs: int) -> None:
        self._guard.reset(bs)
        self._requests = bs
        self._statuses.zero_()  # a step may leave out unfinished prefills

    @property
    def flags_cpu(self) -> Tensor:
        """Not 0 for each request to end. The engine waits for the copy along with that of the tokens."""
        flags = self._statuses[: self._requests]
        if hasattr(self._guard, "flags"):
            flags = flags | self._guard.flags[: self._requests]
        return flags.to("cpu", non_blocking=True, copy=True)
