"""The one call behind `sample`, `verify`, `score` and the stateful backend. Its arguments are already checked."""

from collections.abc import Sequence

import torch
from torch import Tensor

from . import native
from .native import SCORE, VERIFY, Record, integers

Outputs = list[Tensor | None]  # in the order of SamplingResult's fields


def allocate(task: int, logits: Tensor, ids: Tensor | None, options: Sequence[int], lengths: bool = False) -> Outputs:
    """Uninitialised outputs: the kernel writes every cell."""
    top_n, max_kept = options[2:]
    like = torch.empty_like  # the cheapest way to a new tensor
    status = logits.new_empty((logits if ids is None else ids).shape[0], dtype=torch.int32)
    cells = like(status) if ids is None else status.new_empty(ids.shape)
    outputs: Outputs = [None if task == SCORE else cells, status, None, None, None, None, None, None, None, None, None]
    if task == VERIFY or lengths:
        outputs[2] = like(status)
    if task == VERIFY:
        outputs[3] = like(cells)
    if top_n >= 0:
        outputs[4:7] = like(cells, dtype=torch.float32), like(cells, dtype=torch.float32), like(cells)
    if top_n > 0:
        top_ids = cells.new_empty(*cells.shape, top_n)
        outputs[7:9] = top_ids, like(top_ids, dtype=torch.float32)
    if max_kept >= 0:
        outputs[9:11] = cells.new_empty(*cells.shape, max_kept), like(cells)
    return outputs


def draw(
    task: int,
    logits: Tensor,
    vocab: int,
    mask: Tensor | None,
    settings: Record,
    options: Sequence[int],
    ids: Tensor | None = None,
    parents: Tensor | None = None,
    row_starts: Tensor | None = None,
    slots: Tensor | None = None,
    pool: Record | None = None,
    all_greedy: bool = False,
) -> Outputs:
    """`ids` is `[requests, columns]`: the candidates to verify or the tokens to score.

    `settings` holds six `native.column`s, whose tensors the caller keeps alive.
    """
    outputs = allocate(task, logits, ids, options, slots is not None)
    matrix = native.matrix(logits, vocab)
    if ids is None:
        batch: Record = (matrix[2], 1, None, None, None, integers(slots))
    else:
        batch = (*ids.shape, integers(ids), integers(parents), integers(row_starts), integers(slots))
    if batch[0]:
        order, processed, top_n, max_kept = options
        job = (
            task,
            matrix,
            native.mask(mask),
            settings,
            batch,
            (order, all_greedy, processed, top_n if top_n > 0 else 0, max_kept if max_kept > 0 else 0),
            pool,
            (*outputs, None),
        )
        native.run(job, logits.device)
    return outputs
