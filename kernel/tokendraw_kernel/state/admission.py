"""A request's settings, checked and in the form that csrc/cpu/api.h takes them."""

import array
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from torch import Tensor

from tokendraw_config import checks as rules
from tokendraw_config.limits import MAX_KEPT, MAX_LOGIT_BIAS_ENTRIES, MAX_TOP_LOGPROBS
from tokendraw_config.sampling_params import DEFAULTS, RULES
from tokendraw_kernel import checks
from tokendraw_kernel._C import TokenIds

_LONGEST_REPORTS = {"logprobs": MAX_TOP_LOGPROBS, "max_kept": MAX_KEPT}
# These may be long, so they go straight to the extension. The other lists follow the rules of `SamplingParams` first.
_LONG_LISTS = ("prompt_ids", "output_ids", "allowed_token_ids", "banned_token_ids", "stop_token_ids")
_SHORT_LISTS = ("begin_banned_token_ids", "dry_breaker_ids", "thinking_start_ids", "thinking_end_ids")


def check_admission(given: Mapping[str, Any], vocab: int) -> dict[str, Any]:
    """`given` has the request's ids, and fields of `SamplingParams`. A setting that the result lacks is off."""
    settings: dict[str, Any] = {}
    for name, value in given.items():
        if value is not DEFAULTS.get(name, ()):
            settings |= _checked(name, value, vocab)
    if "dry_multiplier" in settings:
        settings = {name: DEFAULTS[name] for name in ("dry_base", "dry_allowed_length")} | settings
    markers = (settings.get(name, ()) for name in ("thinking_start_ids", "thinking_end_ids"))
    if "thinking_budget" in settings and not all(map(len, markers)):
        raise ValueError("thinking_budget needs both thinking_start_ids and thinking_end_ids")
    return settings


def _checked(name: str, value: Any, vocab: int) -> dict[str, Any]:
    if name in _LONG_LISTS:
        return {name: _token_ids(name, value, vocab)}
    if name == "logit_bias":
        if len(value) > MAX_LOGIT_BIAS_ENTRIES:
            raise ValueError(f"logit_bias must have at most {MAX_LOGIT_BIAS_ENTRIES} entries, got {len(value)}")
        return {name: _token_ids(name, value, vocab), "logit_bias_values": list(map(float, value.values()))}
    if name == "min_tokens":
        return {name: min(rules.integer(name, checks.number(value)), checks.INT64_MAX)}
    if name in _LONGEST_REPORTS:
        return {name: rules.integer(name, value, 0, _LONGEST_REPORTS[name])}

    value = RULES[name](name, checks.number(value))
    if name in _SHORT_LISTS:
        return {name: _token_ids(name, value, vocab)}
    if name == "banned_sequences":  # one of a single token is a plain ban, which needs no history
        longer, lone = [ids for ids in value if len(ids) > 1], [ids[0] for ids in value if len(ids) == 1]
        return {name: _packed(name, longer, vocab), "lone_banned_ids": _token_ids(name, lone, vocab)}
    if name == "sequence_bias":
        sequences, biases = [ids for ids, _ in value], [bias for _, bias in value]
        return {name: _packed(name, sequences, vocab), "sequence_bias_values": biases}
    return {name: value}


def _packed(name: str, sequences: Sequence[Sequence[int]], vocab: int) -> tuple[TokenIds, list[int]]:
    return _token_ids(name, [token for ids in sequences for token in ids], vocab), list(map(len, sequences))


def _token_ids(name: str, ids: Iterable[int], vocab: int) -> TokenIds:
    """From any sequence on the host."""
    if (found := TokenIds.of_plain(ids, vocab)) is not None:
        return found
    if isinstance(ids, Tensor) and not ids.is_cpu:
        raise ValueError(f"{name} must be on the CPU, since reading {ids.device} would wait for the device")
    allowed = f"{name} must hold ids from 0 to {vocab - 1} (vocab_size={vocab})"
    try:
        listed = list(ids.tolist() if hasattr(ids, "tolist") else ids)
        if (found := TokenIds.of_plain(listed, vocab)) is not None:
            return found
        listed = array.array("q", listed).tolist()  # takes whatever indexes, and refuses fractions
    except TypeError as error:
        raise TypeError(f"{name} must be a flat sequence of integer token ids: {error}") from None
    except OverflowError:
        raise ValueError(f"{allowed}, got {max(listed, key=abs)}") from None
    if (found := TokenIds.of_plain(listed, vocab)) is None:
        raise ValueError(f"{allowed}, got {max(listed) if 0 <= min(listed) < vocab else min(listed)}")
    return found
