"""Asks the sampler where each row's kept set ends."""

import itertools
from collections.abc import Iterator
from contextlib import suppress

import torch
from torch import Tensor

from tokendraw_kernel import _C
from tokendraw_kernel._native import call, launch
from tokendraw_kernel._native.allocation import allocate
from tokendraw_kernel.results import Status
from tokendraw_kernel.training.records import Options, Targets, take


def find_edges(logits: Tensor, targets: Targets, options: Options, edges: Tensor) -> Targets:
    """Fills in `edges`. In the targets that it returns, the rows whose filters are out of range are refused."""
    is_bad = torch.empty_like(edges, dtype=torch.bool)
    draw_options = call.Options(options.filter_order, max_kept=0)
    for matrix, rows in _matrices(logits):
        own = take(targets, rows)
        top_k = own.top_k if own.kept_count is None else own.kept_count
        settings = {"temperature": own.temperature, "top_k": top_k, "top_p": own.top_p, "min_p": own.min_p}
        draw = call.Call("sample", matrix, options.vocab, own.mask, draw_options)
        found = allocate(draw) | {"edges": edges.new_zeros(len(matrix))}
        launch.run(draw, {name: column for name, column in settings.items() if column is not None}, found)
        edges[rows], is_bad[rows] = found["edges"], found["status"] == Status.BAD_SETTING
    if targets.kept_ids is not None:
        edges.masked_fill_(~targets.is_cut_short(), _C.LISTED)
    return targets.refusing(is_bad)


def _matrices(logits: Tensor) -> Iterator[tuple[Tensor, slice]]:
    """The sampler takes rows at one stride. These are views of that kind, each with its place among all the rows."""
    with suppress(RuntimeError):  # from a slice such as [:, :-1]
        logits = logits.view(-1, logits.shape[-1])
    batch = logits.shape[:-1]
    steps = torch.empty(batch, device="meta").stride()
    longest = batch.index(max(batch))
    matrices, other_steps = logits.movedim(longest, -2), steps[:longest] + steps[longest + 1 :]
    for index in itertools.product(*map(range, matrices.shape[:-2])):
        first = sum(place * step for place, step in zip(index, other_steps, strict=True))
        yield matrices[index], slice(first, first + batch[longest] * steps[longest], steps[longest])
