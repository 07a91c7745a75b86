"""Seeds for the calls that bring none. They come from torch's generator, so that `torch.manual_seed` repeats them."""

import threading
from collections.abc import Mapping

import torch
from torch import Tensor

from tokendraw_kernel import _C
from tokendraw_kernel.checks import INT64_MAX, Setting

# Seeds that a graph draws at a time. One launch makes this many as quickly as it makes one, and they take only 32 KiB.
_STOCK = 4096


class _Stock(threading.local):
    """Seeds that the graph being captured has drawn and not used. A call that takes some adds no launch to it."""

    # The capture's id and a stream in it. Another stream of the same graph might run before the seeds are drawn.
    owner: tuple[int, int] | None = None
    seeds: Tensor | None = None


_stock = _Stock()


def seed_for(
    logits: Tensor, requests: int, temperature: Setting, top_k: Setting, filters: Mapping[str, Setting]
) -> Tensor | int:
    """A new seed for each request, or any seed if no row can look at its noise. The settings have been checked."""
    if _is(top_k, 1) or (_is(temperature, 0) and not _may_toss_coin(filters)):
        return 0
    return _new_seeds(logits, requests)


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


def _new_seeds(logits: Tensor, count: int) -> Tensor:
    if torch.compiler.is_compiling() or not logits.is_cuda:
        return _random(count, logits.device)
    owner = _C.capture_beside(logits)
    if owner is None:
        _stock.seeds = None  # which would keep a part of its graph's memory alive
        return _random(count, logits.device)
    if _stock.seeds is None or _stock.owner != owner or len(_stock.seeds) < count:
        _stock.owner, _stock.seeds = owner, _random(max(count, _STOCK), logits.device)
    seeds, _stock.seeds = _stock.seeds[:count], _stock.seeds[count:]
    return seeds


def _random(count: int, device: torch.device) -> Tensor:
    return torch.randint(-INT64_MAX, INT64_MAX, (count,), device=device)
