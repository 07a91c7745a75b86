"""Logprobs and kept sets in vLLM's formats. Each request gets as many rows of them as the step has columns."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from vllm.utils.torch_utils import async_tensor_h2d
from vllm.v1.outputs import LogprobsTensors
from vllm.v1.worker.gpu.sample.logprob import compute_topk_scores
from vllm.v1.worker.gpu.sample.output import SamplingMaskTensors

from tokendraw_kernel import SamplingResult, Status

_OFF = -1


class Reports:
    """Takes a request's logprobs from the step if that has them, and otherwise from vLLM's code."""

    def __init__(self, stock: Any) -> None:
        self._stock = stock
        self._counts = np.full(stock.req_states.max_num_reqs, _OFF)  # of the best tokens that the step lists
        self._is_handed_back = np.zeros(stock.req_states.max_num_reqs, dtype=bool)

    def add_request(self, slot: int, *, asks: bool, count: int | None) -> None:
        self._counts[slot] = _OFF if count is None else count
        self._is_handed_back[slot] = asks and count is None

    def logprobs(self, result: SamplingResult, tokens: Tensor, logits: Tensor, rows: Tensor | None, batch: Any) -> Any:
        """`tokens` is `[requests, columns]`, and so is `rows`, their rows of `logits`, if there are drafts."""
        count = int(self._counts[batch.idx_mapping_np].max())
        (handed_back,) = self._is_handed_back[batch.idx_mapping_np].nonzero()
        if count == _OFF and not len(handed_back):
            return None
        ids, values, ranks = self._from_step(result, tokens, count)
        if len(handed_back):
            cells, theirs = self._from_engine(handed_back, tokens, logits, rows, batch)
            width = max(ids.shape[1], theirs.logprobs.shape[1])
            ids = _widened(ids, width).index_copy_(0, cells, _widened(theirs.logprob_token_ids, width))
            values = _widened(values, width).index_copy_(0, cells, _widened(theirs.logprobs, width))
            ranks = ranks.long().index_copy_(0, cells, theirs.selected_token_ranks)
        starts = None if rows is None else list(range(0, tokens.numel() + 1, tokens.shape[1]))
        return LogprobsTensors(ids, values, ranks, starts)

    def _from_step(self, result: SamplingResult, tokens: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """The drawn token comes first in each row, and then the best ones."""
        drawn = result.logprob if self._stock.logprobs_mode == "processed_logprobs" else result.raw_logprob
        assert drawn is not None and result.rank is not None
        ids, values = tokens.view(-1, 1), drawn.view(-1, 1)
        if count > 0:
            assert result.top_ids is not None and result.top_logprobs is not None
            ids = torch.cat([ids, _filled(result.top_ids.view(len(ids), -1)[:, :count])], dim=1)
            values = torch.cat([values, result.top_logprobs.view(len(ids), -1)[:, :count]], dim=1)
        return ids, values, result.rank.view(-1)

    def _from_engine(
        self, indices: Any, tokens: Tensor, logits: Tensor, rows: Tensor | None, batch: Any
    ) -> tuple[Tensor, Any]:
        """For some of the batch's requests: which rows of the report are theirs, and what goes there."""
        count, most_named = self._stock.get_logprobs_dims(batch.idx_mapping_np[indices])
        columns = tokens.shape[1]
        cells = async_tensor_h2d((indices[:, None] * columns + np.arange(columns)).ravel(), device=tokens.device)
        report = compute_topk_scores(
            logits[cells if rows is None else rows.flatten()[cells]],
            count,
            tokens.flatten()[cells].clamp(min=0),
            logprob_token_ids_state=self._stock.logprob_token_ids_state,
            expanded_idx_mapping=batch.idx_mapping[cells // columns],
            max_per_req_token_ids=most_named,
            logits_mode=self._stock.logprobs_mode == "raw_logits",
        )
        return cells, report


def _widened(table: Tensor, width: int) -> Tensor:
    """A copy. vLLM cuts each request's rows to the width that it asked for, so nobody reads the padding."""
    return pad(table, (0, width - table.shape[1]))


def _filled(top_ids: Tensor) -> Tensor:
    """Where we list nothing, vLLM lists further tokens of probability zero, and it would fail to decode our -1.

    Of the first n ids, a list of n with m entries holds at most m. With those sorted to the front, the places from m
    on have ids that it lacks.
    """
    first_ids = torch.arange(top_ids.shape[1], device=top_ids.device)
    is_listed = (top_ids[:, :, None] == first_ids).any(dim=1)
    return torch.where(top_ids < 0, is_listed.argsort(dim=1, descending=True, stable=True), top_ids)


def sampling_masks(result: SamplingResult, vocab: int) -> tuple[Any, Tensor]:
    """The kept sets by rising id, and the statuses. A request fails if ties make a set too long to list."""
    assert result.kept_ids is not None and result.kept_count is not None
    requests, width = len(result.status), result.kept_ids.shape[-1]
    ids, counts = result.kept_ids.view(-1, width), result.kept_count.view(requests, -1)
    masks = SamplingMaskTensors(
        token_ids=ids.masked_fill(ids < 0, vocab).sort(dim=1).values,
        packed_mask=ids.new_empty(len(ids), 0, dtype=torch.uint8),  # read only for a count past the width
        counts=counts.flatten().clamp(max=width),
        vocab_size=vocab,
        rows_per_request=counts.shape[1],
    )
    return masks, result.status.masked_fill((counts > width).any(dim=1), Status.BAD_SETTING)
