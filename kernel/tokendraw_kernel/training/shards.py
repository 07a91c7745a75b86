"""What differs when the logits are only some columns of the vocabulary."""

from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.functional import pad

from tokendraw_kernel.training.records import Targets

WORD_BITS = 32  # of a mask


def refusing_unequal_shards(targets: Targets, width: int, group: Any) -> Targets:
    """The ranks would disagree about their ids. A status says so without waiting for the device."""
    if group is None:
        return targets
    extremes = torch.arange(-1, 2, 2, device=targets.ids.device) * width
    dist.all_reduce(extremes, dist.ReduceOp.MAX, group)  # the least width, negated, and the greatest
    return targets.refusing(extremes.sum() != 0)


def mask_of_columns(mask: Tensor | None, first_id: int, count: int) -> Tensor | None:
    if mask is None or first_id == 0:
        return mask
    first_word, shift = divmod(first_id, WORD_BITS)
    words = mask[:, first_word : first_word + count // WORD_BITS + 2]
    if not words.shape[1]:
        return mask.new_zeros(len(mask), 1)
    if not shift:
        return words
    low_bits = (1 << WORD_BITS - shift) - 1  # a signed shift fills the others with the sign
    return (words >> shift) & low_bits | pad(words[:, 1:], (0, 1)) << WORD_BITS - shift
