"""The two passes as torch operators, for `torch.compile`. Eager calls skip the dispatcher."""

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from tokendraw_kernel.training import passes
from tokendraw_kernel.training.records import Measures, Options, Saved, Targets

_OPTIONS = (
    "SymInt vocab, SymInt first_id, bool keeps_scored, bool entropy, str filter_order, str? group, "
    "float logit_scale, float softcap"
)


def forward(inputs: Sequence[Any], targets: Targets, options: Options) -> Measures:
    found = _forward(list(inputs), list(targets), *options)
    fields = Measures.empty(targets, options, has_head=len(inputs) > 1)
    return Measures(*spread(found, [field is not None for field in fields]))


def backward(
    inputs: Sequence[Any], targets: Targets, options: Options, saved: Saved, needs: Sequence[bool], inplace: bool
) -> list[Tensor]:
    """Never in place: the compiler plans the memory."""
    gradients: list[Tensor] = _backward(list(inputs), list(targets), list(saved), list(needs), *options)
    return gradients


def spread(tensors: Iterable[Tensor], is_present: Iterable[bool]) -> list[Any]:
    """An operator cannot return None. This puts those back."""
    remaining = iter(tensors)
    return [next(remaining) if each else None for each in is_present]


def _options(fields: tuple[Any, ...]) -> Options:
    options = Options(*fields)
    if options.group is None:
        return options
    return options._replace(group=torch._C._distributed_c10d._resolve_process_group(options.group))


@torch.library.custom_op(
    "tokendraw::logprobs", mutates_args=(), schema=f"(Tensor?[] inputs, Tensor?[] targets, {_OPTIONS}) -> Tensor[]"
)
def _forward(inputs: list[Any], targets: list[Any], *options: Any) -> list[Tensor]:
    return [field for field in passes.forward(inputs, Targets(*targets), _options(options)) if field is not None]


@_forward.register_fake
def _(inputs: list[Any], targets: list[Any], *options: Any) -> list[Tensor]:
    fields = Measures.empty(Targets(*targets), Options(*options), has_head=len(inputs) > 1)
    return [field for field in fields if field is not None]


@torch.library.custom_op(
    "tokendraw::logprobs_backward",
    mutates_args=(),
    schema=f"(Tensor?[] inputs, Tensor?[] targets, Tensor?[] saved, bool[] needs, {_OPTIONS}) -> Tensor[]",
)
def _backward(
    inputs: list[Any], targets: list[Any], saved: list[Any], needs: list[bool], *options: Any
) -> list[Tensor]:
    return passes.backward(inputs, Targets(*targets), _options(options), Saved(*saved), needs, inplace=False)


@_backward.register_fake
def _(inputs: list[Any], targets: object, saved: object, needs: list[bool], *options: Any) -> list[Tensor]:
    return [tensor.new_empty(tensor.shape) for tensor, is_needed in zip(inputs, needs, strict=True) if is_needed]
