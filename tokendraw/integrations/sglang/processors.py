"""The engine's own edits that run before a draw: custom logit processors, and its repair of NaN logits."""

import dataclasses
import logging
from collections.abc import Iterator
from typing import Any

import torch
from sglang.srt.sampling.custom_logit_processor import apply_custom_logit_processor
from sglang.srt.utils.async_probe import sanitize_nan_logits
from torch import Tensor

_logger = logging.getLogger(__name__)


def prepare_logits(logits: Tensor, info: Any, mask: Any, width: int, uncommitted_ids: Any) -> Tensor | None:
    """Edits `logits`, which has `width` rows for each request, in place. Returns the grammar mask for the step."""
    bitmask: Tensor | None = None if mask is None else mask.vocab_mask
    processors = info.custom_logit_processors or ()
    if bitmask is not None and (processors or bitmask.dtype != torch.int32):
        mask.apply(logits)  # a processor expects to see it
        if bitmask.dtype != torch.int32:  # Outlines has a bool for each token
            bitmask = None

    failed_rows = [rows for entry in processors for rows in _process(logits, info, entry, width, uncommitted_ids)]
    if info.facts.sanitize:
        sanitize_nan_logits(logits, "logits before the draw")
    for rows in failed_rows:
        logits.index_fill_(0, rows * width, torch.nan)  # a request's first row decides its status
    return bitmask


def _process(logits: Tensor, info: Any, entry: Any, width: int, uncommitted_ids: Any) -> Iterator[Tensor]:
    """Runs one processor on the requests in `entry`. Yields the place in the batch of each one that makes it raise."""
    count = len(entry.rows_host)
    # With a whole batch the engine lets it work in place, and it may fail halfway.
    before = logits.clone() if 1 < count == len(logits) // width else None
    try:
        alone = dataclasses.replace(info, custom_logit_processors=[entry])
        apply_custom_logit_processor(logits, alone, rows_per_request=width, uncommitted_output_ids=uncommitted_ids)
    except Exception:
        if count == 1:
            _logger.exception("A custom logit processor failed, so its request is aborted")
            yield entry.rows
            return
        if before is not None:
            logits.copy_(before)
        for index, row in enumerate(entry.rows_host):
            single = dataclasses.replace(entry, rows_host=[row], rows=entry.rows[index : index + 1])
            yield from _process(logits, info, single, width, uncommitted_ids)
