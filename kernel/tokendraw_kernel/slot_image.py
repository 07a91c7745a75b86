"""One request's history, bias and bans, encoded on the host as csrc/common/history.h lays them out."""

import struct
from collections.abc import Collection
from dataclasses import dataclass

import torch
from torch import Tensor

MAX_BIASES = 1024
GROUP = 8  # hints per word
BLOCK = 32  # tables are padded to whole blocks

_IN_PROMPT, _ONE_OUTPUT = 1, 2
_STOP, _BIASED, _BANNED = 1 << 29, 1 << 30, -(1 << 31)  # as int32, so a banned entry is negative
_HINT_BANNED, _HINT_SEE_ENTRY = 14, 15
_FLOAT32_MAX = 2.0**128 - 2.0**104


@dataclass(frozen=True)
class SlotImage:
    """The two per-token tables, as a background word and the groups of tokens that differ from it. All int32."""

    entry_background: int
    hint_background: int
    groups: Tensor  # [n]
    entries: Tensor  # [n, GROUP]
    hints: Tensor  # [n]
    biases: Tensor  # [biased tokens, 2]


def pack_rules(repetition: float, frequency: float, presence: float, edits: bool, stop_until: int) -> bytes:
    (repetition,) = struct.unpack("<f", struct.pack("<f", repetition))
    inverse = min(1 / repetition, _FLOAT32_MAX)
    return struct.pack("<ffffqii", repetition, inverse, frequency, presence, stop_until, edits, 0)


def encode(
    vocab: int,
    *,
    prompt: Tensor,
    output: Tensor,
    biased: Tensor,
    bias_values: Collection[float],
    allowed: Tensor | None,
    banned: Tensor,
    stops: Tensor,
) -> SlotImage:
    """Each list of ids is an int64 tensor on the CPU, within the vocabulary."""
    table = prompt.new_zeros(-(-vocab // GROUP), GROUP, dtype=torch.int32)
    entries = table.view(-1)
    entries.index_fill_(0, prompt, _IN_PROMPT)
    entries.index_add_(0, output, entries.new_full(output.shape, _ONE_OUTPUT))
    biases = entries.new_empty(0, 2)
    if len(biased):
        values = entries.new_tensor(list(bias_values), dtype=torch.float32)
        biases = torch.stack([values.view(torch.int32), entries[biased]], dim=1)
        entries[biased] = entries.new_tensor(range(len(biased))) | _BIASED
    if len(stops):
        entries[stops] |= _STOP
    entries.index_fill_(0, banned, _BANNED)

    if allowed is None:
        backgrounds, touched = (0, 0), torch.cat([prompt, output, biased, stops, banned])
    else:
        backgrounds, touched = (_BANNED, _HINT_BANNED * 0x11111111 - 2**32), allowed
        kept = entries[allowed]
        entries.fill_(_BANNED)[allowed] = kept
    groups = table.new_zeros(len(table), dtype=torch.bool).index_fill_(0, touched // GROUP, True).nonzero()[:, 0]
    differing = table.index_select(0, groups)
    return SlotImage(*backgrounds, groups.int(), differing, _hints(differing.view(-1)), biases)


def _hints(entries: Tensor) -> Tensor:
    capped = entries.clamp(-1, (_HINT_BANNED - 1) * _ONE_OUTPUT).to(torch.int8)
    small = torch.where(capped < _ONE_OUTPUT, capped, capped // _ONE_OUTPUT + 1)
    hints = small.masked_fill(small == _HINT_BANNED, _HINT_SEE_ENTRY).masked_fill_(small < 0, _HINT_BANNED)
    pairs = hints.view(torch.uint8).view(-1, 2)
    return (pairs[:, 0] | pairs[:, 1] << 4).view(torch.int32)
