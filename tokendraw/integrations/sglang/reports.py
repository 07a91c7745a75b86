"""Logprobs and sampling masks, as SGLang defines them.

Its logprobs follow the penalties, mask, bias and temperature, but not the filters. That is neither of a backend's two
distributions, so they are computed after the draw, and only for a batch that asks.
"""

from typing import Any

import torch
from sglang.srt.layers.sampler import SGLANG_RETURN_ORIGINAL_LOGPROB, _SamplingMaskCapture
from sglang.srt.sampling.logit_bias import apply_logit_bias
from torch import Tensor

from tokendraw_config.limits import MAX_TOP_LOGPROBS
from tokendraw_kernel import sample, score

_LEAST_LOGPROB = torch.finfo(torch.float32).min  # what the engine reports for -inf, which JSON lacks


def edit_as_engine(logits: Tensor, info: Any, mask: Any, rows: Any = None) -> None:
    """The engine's own penalties, grammar mask and bias, in place. `rows` describes a step with drafts."""
    if info.penalties is not None:
        if rows is None:
            info.penalties.apply(logits)
        else:
            info.penalties.apply_verify(logits, rows)
    if mask is not None:
        mask.apply(logits)
    apply_logit_bias(logits, info, rows_per_request=1 if rows is None else rows.width)


def report_logprobs(engine_sampler: Any, output: Any, batch: Any, tokens: Tensor) -> None:
    logits, info = output.next_token_logits, batch.sampling_info
    counts, named_ids = batch.top_logprobs_nums, batch.token_ids_logprobs
    temperatures = None if SGLANG_RETURN_ORIGINAL_LOGPROB else info.temperatures
    needs_engine = (
        max(counts) > MAX_TOP_LOGPROBS
        or any(ids is not None for ids in named_ids)
        or info.facts.grammar  # it fills a list up with banned tokens, and ours stay short
        or info.facts.custom_logit_processor
        or engine_sampler.enable_deterministic  # a token's logprob has the same bits there as in a later prompt
    )
    if needs_engine:
        logprobs = (logits if temperatures is None else logits / temperatures).log_softmax(-1)
        processor = engine_sampler.output_logprob_processor
        processor.compute_logprobs(logprobs, counts, named_ids, tokens).write_output_to(output)
        return

    temperature = 1.0 if temperatures is None else temperatures.view(-1)
    scored = score(logits, tokens, temperature=temperature, logprobs=max(counts), logprobs_mode="processed")
    output.next_token_logprobs = scored.logprob.clamp_min_(_LEAST_LOGPROB)
    if scored.top_ids is not None and scored.top_logprobs is not None:
        # A failed row lists id -1, which the engine could not turn into text.
        output.next_token_top_logprobs_idx = _cut(scored.top_ids.clamp_min_(0), counts)
        output.next_token_top_logprobs_val = _cut(scored.top_logprobs.clamp_min_(_LEAST_LOGPROB), counts)


def _cut(lists: Tensor, counts: list[int]) -> Tensor | list[Tensor]:
    """The engine copies one tensor to the host faster than a list of rows."""
    if min(counts) == lists.shape[1]:
        return lists
    return [row[:count] for row, count in zip(lists, counts, strict=True)]


def report_sampling_masks(engine_sampler: Any, output: Any, info: Any, tokens: Tensor) -> None:
    rows = info.sampling_mask_batch_indices
    logits, temperatures = output.next_token_logits[rows], info.temperatures[rows]
    filters = {"top_k": info.top_ks[rows], "top_p": info.top_ps[rows], "min_p": info.min_ps[rows]}
    # Only the size of the kept set is wanted. The seed is there to leave torch's generator alone.
    kept = sample(
        logits, temperature=temperatures.view(-1), filter_order="joint", max_kept=0, seed=0, position=0, **filters
    ).kept_count
    assert kept is not None
    # One more than the server allows, so that the engine sees a set that is too large.
    best, ids = logits.topk(min(engine_sampler.sampling_mask_max_tokens + 1, logits.shape[1]))
    ids[:, 0] = torch.where(kept == 1, tokens[rows], ids[:, 0])  # a greedy row keeps one of several equal logits
    is_dropped = torch.arange(best.shape[1], device=best.device) >= kept[:, None]
    weights = (best / temperatures).softmax(-1).masked_fill_(is_dropped, 0)
    capture = _SamplingMaskCapture(weights=weights, token_ids=ids.int(), selected_weight=None, batch_rows=rows)
    output.sampling_mask_output = engine_sampler._build_sampling_mask_output(
        tokens, capture, info.sampling_support_logprobs_capture_indices
    )
