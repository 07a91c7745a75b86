"""Tells whether a tensor has changed, as far as torch knows."""

import functools
import weakref
from collections.abc import Hashable

from torch import Tensor
from torch.nn import Parameter
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook


class Version:
    """Of some tensors, as they were when it was made."""

    def __init__(self, *tensors: Tensor | None) -> None:
        self._marks = [_mark_of(tensor) for tensor in tensors]
        self._storages = {tensor.untyped_storage().data_ptr() for tensor in tensors if tensor is not None}
        self._was_optimized = False
        _watched().add(self)

    def is_that_of(self, *tensors: Tensor | None) -> bool:
        return not self._was_optimized and self._marks == [_mark_of(tensor) for tensor in tensors]


def _mark_of(tensor: Tensor | None) -> Hashable:
    """Torch counts the writes to a tensor, unless it was made in inference mode."""
    if tensor is None:
        return None
    writes = None if tensor.is_inference() else tensor._version
    storage = weakref.ref(tensor.untyped_storage())  # a new one may be given the address of the old
    return writes, storage, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


@functools.cache
def _watched() -> weakref.WeakSet[Version]:
    register_optimizer_step_post_hook(_note_fused_step)
    return weakref.WeakSet()


def _note_fused_step(optimizer: Optimizer, *_: object) -> None:
    """Torch does not count a fused optimizer's writes, and trainers choose one by default."""
    weights = (weight for group in optimizer.param_groups if group.get("fused") for weight in group["params"])
    plain = (weight for weight in weights if type(weight) in (Tensor, Parameter) and weight.grad is not None)
    written = {weight.untyped_storage().data_ptr() for weight in plain}
    for version in _watched():
        version._was_optimized |= not written.isdisjoint(version._storages)
