"""DFLASH drafts a chain in one pass, and has its own form for what was accepted."""

from collections.abc import Callable
from typing import Any

import msgspec
from sglang.srt.sampling.verify_accept import BlockAccept
from torch import Tensor

from tokendraw.integrations.sglang.seams import Seams
from tokendraw_kernel import SamplingResult

_WORKER = "speculative.dflash_worker_v2.DFlashWorkerV2"


class DFlash:
    """`verified` gives the result of the step whose drafts the worker is about to accept."""

    def __init__(self, verified: Callable[[], SamplingResult]) -> None:
        self._verified = verified
        self._true_facts: Any = None

    def install(self, seams: Seams) -> None:
        seams.wrap(f"{_WORKER}.forward_batch_generation", self._draft_greedily)
        seams.wrap(f"{_WORKER}._accept_block", self._accept)

    def _draft_greedily(
        self, original: Callable[..., Any], worker: Any, batch: Any, *more: Any, **keywords: Any
    ) -> Any:
        """Some drafters sample, with noise that cannot be shared. Their likeliest tokens are accepted more often."""
        if batch.forward_mode.is_decode():
            self._true_facts = batch.sampling_info.facts
            batch.sampling_info.facts = msgspec.structs.replace(self._true_facts, all_greedy=True)
        return original(worker, batch, *more, **keywords)

    def _accept(self, _original: object, _worker: object, *, sampling_info: Any, prefix_lens: Tensor, **_: Any) -> Any:
        sampling_info.facts = self._true_facts  # the logprobs that follow need the temperatures
        result = self._verified()
        assert result.accept_length is not None
        tokens, accepted_drafts = result.tokens.long().clamp_min_(0), result.accept_length - 1
        return BlockAccept(
            tokens=tokens,
            accept_lens=result.accept_length,
            num_correct_drafts=accepted_drafts,
            bonus_tokens=tokens.gather(1, accepted_drafts.long()[:, None]).squeeze(1),
            new_seq_lens=prefix_lens + result.accept_length,
        )
