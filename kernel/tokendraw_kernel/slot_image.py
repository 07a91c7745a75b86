"""One request's history, bias and bans, encoded on the host as csrc/common/history.h lays them out."""

import math
import struct
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

MAX_BIASES = 1024
GROUP = 8  # hints per word

_IN_PROMPT, _ONE_OUTPUT = 1, 2
_STOP, _BIASED, _BANNED = 1 << 29, 1 << 30, 1 << 31
_HINT_BANNED, _HINT_SEE_ENTRY = 14, 15
_FLOAT32_MAX = 2.0**128 - 2.0**104


@dataclass(frozen=True)
class SlotImage:
    """Two tables as a background word and the words that differ from it, and the bias table. All are uint32."""

    entry_background: int
    entries: dict[int, int]
    hint_background: int
    hints: dict[int, int]
    biases: list[int]


def pack_rules(repetition: float, frequency: float, presence: float, edits: bool, stop_until: int) -> bytes:
    (repetition,) = struct.unpack("<f", struct.pack("<f", repetition))
    inverse = min(1 / repetition, _FLOAT32_MAX)
    return struct.pack("<ffffqii", repetition, inverse, frequency, presence, stop_until, edits, 0)


def encode(
    prompt_ids: Iterable[int],
    output_ids: Iterable[int],
    logit_bias: Mapping[int, float],
    allowed_ids: Sequence[int] | None,
    banned_ids: Iterable[int],
    stop_ids: Iterable[int],
) -> SlotImage:
    entries = dict.fromkeys(prompt_ids, _IN_PROMPT)
    for token, count in Counter(output_ids).items():
        entries[token] = entries.get(token, 0) + count * _ONE_OUTPUT
    biases: list[int] = []
    for index, (token, bias) in enumerate(logit_bias.items()):
        biases += (*struct.unpack("<I", struct.pack("<f", bias)), entries.get(token, 0))
        entries[token] = _BANNED if bias == -math.inf else _BIASED | index
    for token in stop_ids:
        entries[token] = entries.get(token, 0) | _STOP
    entries |= dict.fromkeys(banned_ids, _BANNED)

    background = 0
    if allowed_ids is not None:
        background = _BANNED
        entries = {token: entries.get(token, 0) for token in allowed_ids}
    background_hint = _hint(background)
    hint_background = background_hint * 0x11111111
    hints: dict[int, int] = {}
    for token, entry in entries.items():
        word, place = divmod(token, GROUP)
        hints[word] = hints.get(word, hint_background) ^ (_hint(entry) ^ background_hint) << 4 * place
    return SlotImage(background, entries, hint_background, hints, biases)


def _hint(entry: int) -> int:
    return entry if entry < _HINT_BANNED else _HINT_BANNED if entry & _BANNED else _HINT_SEE_ENTRY
