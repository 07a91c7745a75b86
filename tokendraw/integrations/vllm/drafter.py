"""Gives a drafter that samples the request's own noise, without which few of its drafts would be accepted."""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from vllm.v1.worker.gpu.spec_decode import speculator as base
from vllm.v1.worker.gpu.spec_decode.autoregressive.speculator import AutoRegressiveSpeculator
from vllm.v1.worker.gpu.spec_decode.dflash.speculator import DFlashSpeculator
from vllm.v1.worker.gpu.spec_decode.multi_module_mtp.speculator import MultiModuleMTPSpeculator

from tokendraw.integrations.plugin import wrap
from tokendraw.integrations.vllm.refusals import refusal
from tokendraw_kernel import sample


def share_noise(drafter: Any) -> None:
    if drafter.draft_logits is None:  # it drafts greedily
        return
    # These draw through the base class. DFlash's subclasses have kernels of their own.
    is_reachable = isinstance(drafter, AutoRegressiveSpeculator | MultiModuleMTPSpeculator)
    if not (is_reachable or type(drafter) is DFlashSpeculator):
        raise refusal(f"with draft_sample_method='probabilistic', {type(drafter).__name__} cannot share our noise")
    wrap(base, "gumbel_sample", _draw)


def _draw(
    _original: Callable[..., Tensor],
    logits: Tensor,
    slots: Tensor,
    temperatures: Tensor,
    seeds: Tensor,
    previous_positions: Tensor,
    **_for_the_ratio_test: Any,
) -> Tensor:
    """Padding has slot -1, which reads another slot's settings to no effect."""
    result = sample(logits, temperature=temperatures[slots], seed=seeds[slots], position=previous_positions + 1)
    return result.tokens.long()
