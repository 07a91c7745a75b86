"""Seeds for the calls that bring none. They come from torch's generator, so that `torch.manual_seed` repeats them."""

import functools
from collections.abc import Mapping

import torch
from torch import Tensor

from tokendraw_kernel import _C
from tokendraw_kernel.checks import INT64_MAX, Setting

# For each stream that has drawn seeds in a graph: the id of its latest such capture, and how often it drew there.
_draws: dict[torch.cuda.Stream, tuple[int, int]] = {}


def seed_for(
    logits: Tensor, requests: int, temperature: Setting, top_k: Setting, filters: Mapping[str, Setting]
) -> Tensor | int:
    """A new seed, or any seed if no row can look at its noise. The settings have been checked."""
    if _is(top_k, 1) or (_is(temperature, 0) and not _may_toss_coin(filters)):
        return 0
    seed = _C.next_seed_beside(logits) if _is_uncompiled_on_gpu(logits) else None
    return new_seeds(logits, requests) if seed is None else seed


def _may_toss_coin(filters: Mapping[str, Setting]) -> bool:
    """For a greedy row, which XTC sees only if its temperature comes last."""
    return not (_is(filters.get("temperature_last", 0), 0) or _is(filters.get("xtc_probability", 0), 0))


def _is(setting: Setting, number: int) -> bool:
    """Whether that is known without waiting for the device, or compiling again for each value."""
    if isinstance(setting, Tensor):
        return False
    if torch.compiler.is_compiling():
        from torch.fx.experimental.symbolic_shapes import has_static_value  # slow to import, and loaded by now

        return has_static_value(setting) and bool(setting == number)
    return bool(setting == number)


def new_seeds(logits: Tensor, count: int) -> Tensor:
    """Drawn on the logits' device."""
    if not _is_uncompiled_on_gpu(logits) or (capture := _C.capture_id_beside(logits)) is None:
        return _random(count, logits.device)
    return _random_in_graph(count, logits.device, capture)


def _is_uncompiled_on_gpu(logits: Tensor) -> bool:
    return logits.is_cuda and not torch.compiler.is_compiling()


def _random_in_graph(count: int, device: torch.device, capture: int) -> Tensor:
    """From the second call on, on a branch of the graph that runs ahead of the calls.

    Drawing many at once would need a tensor to outlive the capture, and torch cannot reuse a pool that has such a
    tensor but no graph.
    """
    stream = torch.cuda.current_stream(device)
    latest, draws = _draws.get(stream, (None, 0))
    earlier = draws if latest == capture else 0
    _draws[stream] = capture, earlier + 1
    if earlier == 0:  # most graphs have one call, which a branch would not help
        return _random(count, device)
    branch = _branch_of(stream)
    if earlier == 1:
        branch.wait_stream(stream)  # which brings it into the capture
    with torch.cuda.stream(branch):
        seeds = _random(count, device)
    stream.wait_stream(branch)
    seeds.record_stream(stream)  # or the branch would draw the next call's seeds over these
    return seeds


@functools.cache  # torch's allocator keeps memory apart for each stream
def _branch_of(stream: torch.cuda.Stream) -> torch.cuda.Stream:
    return torch.cuda.Stream(stream.device)


def _random(count: int, device: torch.device) -> Tensor:
    return torch.randint(-INT64_MAX, INT64_MAX, (count,), device=device)
