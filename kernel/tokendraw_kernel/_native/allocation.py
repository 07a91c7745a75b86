"""The tensors of a result. The public names here serve csrc/python/result_allocator.h as well."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from tokendraw_kernel import _C
from tokendraw_kernel._native.call import Call
from tokendraw_kernel.results import SamplingResult as SamplingResult


class _Field(NamedTuple):
    """A row of the table in csrc/common/outputs.h."""

    name: str
    is_float: bool
    extent: str
    part: str


_FIELDS = [_Field(**field) for field in _C.RESULT_FIELDS]

_Shape = tuple[int, ...]
_Form = tuple[_Shape, _Shape, torch.dtype]  # a shape, strides and a dtype

# What Inductor's generated code allocates with. Each takes a `_Form` and gives an ordinary tensor from torch's
# allocator, in less than half the time of `new_empty`.
empty_on_cpu: Callable[..., Tensor] = torch._C._dynamo.guards._empty_strided_cpu  # type: ignore[attr-defined]
empty_on_current_gpu: Callable[..., Tensor] = torch._C._dynamo.guards._empty_strided_cuda  # type: ignore[attr-defined]
current_gpu = getattr(torch._C, "_cuda_getDevice", None)  # a torch for the CPU alone has none


def _layout(
    task: str, cells: _Shape, has_slots: bool, logprobs: int | None, max_kept: int | None
) -> dict[str, tuple[_Shape, torch.dtype]]:
    """The shape and dtype of each field that is wanted."""
    wanted = {
        "status": True,
        "tokens": task != "score",
        "lengths": task == "verify" or has_slots,
        "path": task == "verify",
        "logprobs": logprobs is not None,
        "top": bool(logprobs),
        "kept": max_kept is not None,
    }
    lists = {"request": (), "cell": (), "top": (logprobs or 0,), "kept": (max_kept or 0,)}
    layout = {}
    for name, is_float, extent, part in _FIELDS:
        if wanted[part]:
            owners = cells[:1] if extent == "request" or (task, extent) == ("score", "top") else cells
            layout[name] = (*owners, *lists[extent]), torch.float32 if is_float else torch.int32
    return layout


@functools.lru_cache(maxsize=4096)  # room for every batch size of an engine
def forms(*asked: Any) -> tuple[_Form | None, ...]:
    """For each row of the table, what that `_layout` allocates, or None."""
    found = {name: (shape, _strides(shape), dtype) for name, (shape, dtype) in _layout(*asked).items()}
    return tuple(found.get(field.name) for field in _FIELDS)


def _strides(shape: _Shape) -> _Shape:
    """Those of `torch.empty`, to which an empty axis is as long as one item."""
    return tuple(math.prod(max(size, 1) for size in shape[axis + 1 :]) for axis in range(len(shape)))


def _asked(call: Call) -> tuple[str, _Shape, bool, int | None, int | None]:
    cells = (call.logits.shape[0],) if call.ids is None else tuple(call.ids.shape)
    return call.task, cells, call.slots is not None, call.options.logprobs, call.options.max_kept


def allocate(call: Call) -> dict[str, Tensor]:
    """The fields of the result that `call` asks for, uninitialised: the kernel writes every item."""
    logits = call.logits
    if logits.is_cuda and current_gpu and current_gpu() != logits.get_device():
        return allocate_anywhere(call)
    empty = empty_on_current_gpu if logits.is_cuda else empty_on_cpu
    return {field.name: empty(*form) for field, form in zip(_FIELDS, forms(*_asked(call)), strict=True) if form}


def allocate_anywhere(call: Call) -> dict[str, Tensor]:
    """The same more slowly, on any device and with the compiler's symbolic sizes."""
    return {name: call.logits.new_empty(shape, dtype=dtype) for name, (shape, dtype) in _layout(*_asked(call)).items()}
