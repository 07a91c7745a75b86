"""The one call behind `sample`, `verify`, `score` and the stateful backend. Its arguments are already checked."""

from collections.abc import Sequence

import torch
from torch import Tensor

from . import native
from .native import SCORE, VERIFY, Record, Setting

Outputs = list[Tensor | None]  # in the order of SamplingResult's fields


def allocate(task: int, logits: Tensor, ids: Tensor | None, options: Sequence[int], lengths: bool = False) -> Outputs:
    """Uninitialised outputs: the kernel writes every cell."""
    top_n, max_kept = options[2:]
    cells = (logits.shape[0],) if ids is None else tuple(ids.shape)
    device = logits.device

    def empty(*shape: int, dtype: torch.dtype = torch.int32) -> Tensor:
        return torch.empty(*shape, dtype=dtype, device=device)

    outputs: Outputs = [None if task == SCORE else empty(*cells), empty(cells[0])] + [None] * 9
    if task == VERIFY or lengths:
        outputs[2] = empty(cells[0])
    if task == VERIFY:
        outputs[3] = empty(*cells)
    if top_n >= 0:
        outputs[4:7] = empty(*cells, dtype=torch.float32), empty(*cells, dtype=torch.float32), empty(*cells)
    if top_n > 0:
        outputs[7:9] = empty(*cells, top_n), empty(*cells, top_n, dtype=torch.float32)
    if max_kept >= 0:
        outputs[9:11] = empty(*cells, max_kept), empty(*cells)
    return outputs


def draw(
    task: int,
    logits: Tensor,
    vocab: int,
    mask: Tensor | None,
    settings: Sequence[Setting],
    options: Sequence[int],
    ids: Tensor | None = None,
    parents: Tensor | None = None,
    row_starts: Tensor | None = None,
    slots: Tensor | None = None,
    pool: Record | None = None,
    all_greedy: bool = False,
) -> Outputs:
    """`ids` is `[requests, columns]`: the candidates to verify or the tokens to score."""
    outputs = allocate(task, logits, ids, options, lengths=slots is not None)
    requests, columns = (logits.shape[0], 1) if ids is None else ids.shape
    if requests:
        order, processed, top_n, max_kept = options
        job = (
            task,
            native.matrix(logits, vocab),
            native.mask(mask),
            tuple(map(native.column, settings)),
            (requests, columns, *map(native.integers, (ids, parents, row_starts, slots))),
            (order, all_greedy, bool(processed), max(top_n, 0), max(max_kept, 0)),
            pool,
            (*[None if output is None else output.data_ptr() for output in outputs], None),
        )
        native.run(job, logits.device)
    return outputs
