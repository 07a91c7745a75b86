"""EAGLE samples its drafts under --speculative-use-rejection-sampling. This makes it use each request's own noise."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from tokendraw.integrations.sglang.seams import Seams
from tokendraw_kernel import sample
from tokendraw_sampling import SamplingBackend

# The drafter's methods that propose tokens. Each takes its batch first.
_PROPOSING_METHODS = ("draft_forward", "_run_draft_extend_for_prefill", "_draft_extend_for_decode")


class SharedNoise:
    """Reads only tensors that never move, so a draft's CUDA graph can capture it."""

    def __init__(self, backend: SamplingBackend, engine_table: Any) -> None:
        self._backend = backend
        self._table = engine_table
        self._batch: Any = None
        self._has_own_vocabulary = False

    def install(self, seams: Seams) -> None:
        for method in _PROPOSING_METHODS:
            seams.wrap(f"speculative.eagle_worker_v2.EagleDraftWorker.{method}", self._with_batch)
        seams.wrap("speculative.spec_utils.sample_draft_proposal", self._propose)

    def _with_batch(self, original: Callable[..., Any], worker: Any, batch: Any, *more: Any, **keywords: Any) -> Any:
        self._batch, self._has_own_vocabulary = batch, worker.hot_token_id is not None
        try:
            return original(worker, batch, *more, **keywords)
        finally:
            self._batch = None

    def _propose(
        self, _original: object, logits: Tensor, *_: Any, draft_step: int = 0, **__: Any
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The engine wants the drafter's distribution and the draft's share of it too. Nothing reads their values."""
        # Noise belongs to a token's id. A drafter that numbers tokens otherwise does best with its likeliest one.
        drafts = logits.argmax(-1) if self._has_own_vocabulary else self._sample(logits, draft_step)
        return logits.float(), logits.new_ones(len(logits), 1, dtype=torch.float32), drafts.long()[:, None]

    def _sample(self, logits: Tensor, drafts_before: int) -> Tensor:
        slots, table = self._batch.req_pool_indices[: len(logits)], self._table
        integers = table.values.index_select(1, slots)
        floats = integers.view(torch.float32)
        return sample(
            logits,
            temperature=floats[table.TEMPERATURE],
            top_k=integers[table.TOP_K],
            top_p=floats[table.TOP_P],
            filter_order=self._backend.config.filter_order,
            seed=self._backend.seeds[slots],
            position=self._backend.positions[slots] + drafts_before,
        ).tokens
