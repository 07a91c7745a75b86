"""`draw` as a torch operator, for `torch.compile`. Eager calls skip it: the dispatcher costs more than the kernel."""

from typing import Any

import torch
from torch import Tensor

from tokendraw_config.sampling_params import ROW_SETTINGS
from tokendraw_kernel._native.allocation import allocate_anywhere
from tokendraw_kernel._native.call import Call, Options
from tokendraw_kernel._native.draw import draw
from tokendraw_kernel.checks import Setting, number


# A schema has no dicts, so each setting has a place in three lists, in the table's order. One of them holds its value.
@torch.library.custom_op("tokendraw::draw", mutates_args=())
def _operator(
    tensors: list[Tensor | None],
    floats: list[float],
    integers: list[int],
    task: str,
    logits: Tensor,
    vocab: int,
    mask: Tensor | None,
    filter_order: str,
    logprobs_mode: str,
    logprobs: int | None,
    max_kept: int | None,
    ids: Tensor | None,
    parents: Tensor | None,
    row_starts: Tensor | None,
) -> list[Tensor]:
    settings: dict[str, Setting] = {}
    for setting, tensor, real, whole in zip(ROW_SETTINGS.values(), tensors, floats, integers, strict=True):
        settings[setting.name] = tensor if tensor is not None else real if setting.is_float else whole
    call = _call(task, logits, vocab, mask, filter_order, logprobs_mode, logprobs, max_kept, ids, parents, row_starts)
    return list(draw(call, settings).values())


@_operator.register_fake
def _(tensors: object, floats: object, integers: object, *call: Any) -> list[Tensor]:
    return list(allocate_anywhere(_call(*call)).values())


def _call(task: str, logits: Tensor, vocab: int, mask: Tensor | None, *rest: Any) -> Call:
    """Undoes the flattening in `draw_traced`."""
    count = len(Options._fields)
    return Call(task, logits, vocab, mask, Options(*rest[:count]), *rest[count:])


def _as_tensor(value: Setting, call: Call) -> Tensor | None:
    """None for a number that the operator can take as it is. It would be recompiled for each value of a float."""
    from torch.fx.experimental.symbolic_shapes import has_static_value  # slow to import, and loaded by now

    if isinstance(value, Tensor):
        return value.detach()
    if isinstance(value, float) and not has_static_value(value):
        return call.logits.new_ones(call.requests, dtype=torch.float64) * value
    return None


def draw_traced(call: Call, settings: dict[str, Setting]) -> dict[str, Tensor]:
    tensors, floats, integers = [], [], []
    for name, setting in ROW_SETTINGS.items():
        value = number(settings.get(name, setting.default))
        tensor = _as_tensor(value, call)
        tensors.append(tensor)
        floats.append(value if tensor is None and setting.is_float else 0.0)
        integers.append(value if tensor is None and not setting.is_float else 0)
    rows = (call.task, call.logits.detach(), call.vocab, call.mask)
    found = _operator(tensors, floats, integers, *rows, *call.options, call.ids, call.parents, call.row_starts)
    return dict(zip(allocate_anywhere(call), found, strict=True))
