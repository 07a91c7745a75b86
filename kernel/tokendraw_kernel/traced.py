"""`draw` as a torch operator, for `torch.compile`. Eager calls skip it: the dispatcher costs more than the kernel."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .draw import Outputs, allocate, draw
from .native import Setting, column

_FRACTIONS, _COUNTS = (0, 2, 3), (1, 4, 5)  # places among the settings


@torch.library.custom_op("tokendraw::draw", mutates_args=())
def _operator(
    task: int,
    logits: Tensor,
    ids: Tensor | None,
    options: list[int],
    vocab: int,
    mask: Tensor | None,
    tensors: list[Tensor | None],
    fractions: list[float],
    counts: list[int],
    parents: Tensor | None,
    row_starts: Tensor | None,
) -> list[Tensor]:
    constants = dict(zip(_FRACTIONS + _COUNTS, [*fractions, *counts], strict=True))
    settings = tuple(column(constants[i] if tensor is None else tensor) for i, tensor in enumerate(tensors))
    return _present(draw(task, logits, vocab, mask, settings, options, ids, parents, row_starts))


@_operator.register_fake
def _(task: int, logits: Tensor, ids: Tensor | None, options: list[int], *_: Any) -> list[Tensor]:
    return _present(allocate(task, logits, ids, options))


def _present(outputs: Outputs) -> list[Tensor]:
    return [output for output in outputs if output is not None]


def _traced_tensor(setting: Setting, batch: Tensor) -> Tensor | None:
    """None for a number that the operator can take as it is. It would be recompiled for each value of a float."""
    from torch.fx.experimental.symbolic_shapes import has_static_value  # slow to import, and loaded by now

    if isinstance(setting, Tensor):
        return setting.detach()
    if isinstance(setting, float) and not has_static_value(setting):
        return batch.new_ones(batch.shape[0], dtype=torch.float64) * setting
    return None


def draw_traced(
    task: int,
    logits: Tensor,
    vocab: int,
    mask: Tensor | None,
    settings: Sequence[Setting],
    options: Sequence[int],
    ids: Tensor | None = None,
    parents: Tensor | None = None,
    row_starts: Tensor | None = None,
) -> Outputs:
    tensors = [_traced_tensor(value, logits if ids is None else ids) for value in settings]
    fractions = [0.0 if tensors[i] is not None else settings[i] for i in _FRACTIONS]
    counts = [0 if tensors[i] is not None else settings[i] for i in _COUNTS]
    found = iter(
        _operator(task, logits.detach(), ids, options, vocab, mask, tensors, fractions, counts, parents, row_starts)
    )
    return [None if blank is None else next(found) for blank in allocate(task, logits, ids, options)]
