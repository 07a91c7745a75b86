"""Both passes over logits that are in memory: a caller's, a tile of a head's, or those of some kept tokens."""

from typing import NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor

from tokendraw_kernel import _C
from tokendraw_kernel.training.edges import find_edges
from tokendraw_kernel.training.records import Measures, Options, Saved, Targets
from tokendraw_kernel.training.shards import mask_of_columns


class Inputs(NamedTuple):
    """As csrc/python/bind_training.h reads them."""

    ids: Tensor
    temperature: Tensor
    kept_ids: Tensor | None
    mask: Tensor | None
    edges: Tensor | None
    vocab: int
    first_id: int
    keeps_scored: bool


def _inputs(logits: Tensor, targets: Targets, edges: Tensor | None, options: Options) -> Inputs:
    mask = mask_of_columns(targets.mask, options.first_id, logits.shape[-1])
    rest = (options.vocab, options.first_id, options.keeps_scored)
    return Inputs(targets.ids, targets.temperature, targets.kept_ids, mask, edges, *rest)


def measure(logits: Tensor, targets: Targets, options: Options, out: Measures) -> None:
    if out.edges is not None:
        targets = find_edges(logits, targets, options, out.edges)
    inputs, threads = _inputs(logits, targets, out.edges, options), torch.get_num_threads()
    if options.group is None:
        return _C.measure(logits, inputs, out, "all", threads)
    # Masses are integers relative to the whole row's maximum, so their sum does not depend on the number of ranks.
    _C.measure(logits, inputs, out, "peaks", threads)
    dist.all_reduce(out.peaks, dist.ReduceOp.MAX, options.group)
    _C.measure(logits, inputs, out, "masses", threads)
    dist.all_reduce(out.masses, dist.ReduceOp.SUM, options.group)
    _C.measure(logits, inputs, out, "report", threads)


def differentiate(logits: Tensor, targets: Targets, options: Options, saved: Saved, out: Tensor) -> Tensor:
    """Returns `out`, which may be `logits`. It gets their gradient from before the options' scale and cap."""
    if targets.ids.shape[1] > 1:
        targets, saved = _by_rising_id(targets, saved)
    upstream = saved.logprob_gradient
    listed = 0 if targets.kept_ids is None else targets.kept_ids.shape[1]
    _C.differentiate(
        logits,
        inputs=_inputs(logits, targets, saved.edges, options),
        measures=saved,
        logprob_gradient=upstream,
        entropy_gradient=saved.entropy_gradient,
        scale=options.logit_scale,
        inverse_cap=1 / options.softcap if options.softcap else 0.0,
        out=out,
        scratch=upstream.new_empty(len(upstream), listed + upstream.shape[1]),
        threads=torch.get_num_threads(),
    )
    return out


def _by_rising_id(targets: Targets, saved: Saved) -> tuple[Targets, Saved]:
    ids, order = targets.ids.sort(stable=True)
    of_rows, of_cells = saved.peaks.tensor_split([_C.ROW_PEAKS], dim=1)
    peaks = torch.cat([of_rows, of_cells.gather(1, order)], dim=1)
    return targets._replace(ids=ids), saved._replace(
        peaks=peaks, logprob_gradient=saved.logprob_gradient.gather(1, order)
    )
