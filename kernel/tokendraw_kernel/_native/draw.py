"""The one call behind `sample`, `verify`, `score` and the stateful backend, once Python has checked it."""

from collections.abc import Mapping

from torch import Tensor

from tokendraw_kernel._native import launch
from tokendraw_kernel._native.allocation import allocate
from tokendraw_kernel._native.call import Call


def draw(call: Call, settings: Mapping[str, Tensor | float]) -> dict[str, Tensor]:
    """The result's fields by name."""
    outputs = allocate(call)
    launch.run(call, settings, outputs)
    return outputs
