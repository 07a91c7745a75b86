"""From vLLM's `SamplingParams` to ours."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tokendraw.integrations import plugin
from tokendraw_config import SamplingParams
from tokendraw_config.limits import MAX_KEPT, MAX_MARKER_LENGTH, MAX_TOP_LOGPROBS
from tokendraw_config.sampling_params import switched_on
from tokendraw_kernel.state.admission import check_admission

_SAME_NAMES = (
    "temperature",
    "top_k",
    "top_p",
    "min_p",
    "seed",
    "repetition_penalty",
    "frequency_penalty",
    "presence_penalty",
    "allowed_token_ids",
    "min_tokens",
)
_NOT_EXTRA = {*_SAME_NAMES, "logit_bias", *plugin.ENGINES_OWN}
_EDIT_NO_LOGIT = {"temperature", "seed", "max_kept"}
_MOST_MASKED_TOP_K = MAX_KEPT // 2  # the other half of a kept set's list is for ties
_INT32_MAX = 2**31 - 1


class RequestReader:
    """Reads the requests of an engine with one `VllmConfig`, in the front end and in the workers alike."""

    def __init__(self, config: Any) -> None:
        self._model = config.model_config
        self._reasoning = config.reasoning_config
        self.thinking_markers = _thinking_markers(self._reasoning)

    def prepare(self, params: Any, tokenizer: Any) -> None:
        """Raises whatever admission would, and turns the words in `extra_args` into ids: a worker has no tokenizer."""
        if extra := plugin.extra_settings(_same_names(params), params.extra_args, tokenizer):
            params.extra_args = {**params.extra_args, plugin.SECTION: extra}  # a new dict, since copies share the old
        check_admission(switched_on(self.read(params)), self._model.get_vocab_size())

    def read(self, params: Any) -> SamplingParams:
        own = _same_names(params)
        extra = plugin.extra_settings(own, params.extra_args)
        plugin.check_not_own(extra, _NOT_EXTRA)
        bias = params.logit_bias or {}
        settings: dict[str, Any] = own | {
            "logit_bias": {token: amount for token, amount in bias.items() if amount != -math.inf} or None,
            "stop_token_ids": sorted(params.all_stop_token_ids) if params.min_tokens else (),
            "max_kept": self._max_kept(params),
        }
        if params.thinking_token_budget is not None and self.thinking_markers:
            settings |= self.thinking_markers | {"thinking_budget": min(params.thinking_token_budget, _INT32_MAX)}
        bans = {
            "banned_token_ids": [token for token, amount in bias.items() if amount == -math.inf],
            "banned_sequences": params.bad_words_token_ids or (),
        }
        joined: dict[str, Any] = {name: (*own, *extra.get(name, ())) for name, own in bans.items()}
        ours = SamplingParams(**settings | extra | joined)
        if params.thinking_token_budget is not None and self._reasoning is not None and not self.thinking_markers:
            _check_forced_phrase(ours, self._reasoning.reasoning_end_token_ids or ())
        return ours if (count := self._logprobs(params, ours)) is None else replace(ours, logprobs=count)

    def _logprobs(self, params: Any, ours: SamplingParams) -> int | None:
        """None also if only vLLM's own code can report what the request asks for."""
        is_processed = self._model.logprobs_mode == "processed_logprobs"
        if is_processed and ours.temperature == 0 and switched_on(ours).keys() <= _EDIT_NO_LOGIT:
            return None  # vLLM reports a greedy row at temperature 1, where we would give its token all the mass
        count: int | None = params.logprobs
        is_ours = not params.logprob_token_ids and 0 <= (count or 0) <= MAX_TOP_LOGPROBS
        if not is_ours and is_processed:
            raise ValueError(
                f"with processed_logprobs, logprobs can be at most {MAX_TOP_LOGPROBS}, "
                "and logprob_token_ids cannot be used"
            )
        return count if is_ours and self._model.logprobs_mode != "raw_logits" else None

    def _max_kept(self, params: Any) -> int | None:
        if not self._model.return_sampling_mask:
            return None
        if params.top_k > _MOST_MASKED_TOP_K:
            raise ValueError(f"with return_sampling_mask, top_k can be at most {_MOST_MASKED_TOP_K}")
        return MAX_KEPT


def _same_names(params: Any) -> dict[str, Any]:
    return {name: getattr(params, name) for name in _SAME_NAMES}


def _check_forced_phrase(params: SamplingParams, phrase: Sequence[int]) -> None:
    """vLLM forces it before our bans, and if one of them took a token of it the thinking would never end."""
    last_ids = (sequence[-1] for sequence in params.banned_sequences)
    banned = {*params.banned_token_ids, *params.begin_banned_token_ids, *last_ids}
    if params.allowed_token_ids is not None:
        banned |= set(phrase).difference(params.allowed_token_ids)
    if phrase and (params.no_repeat_ngram_size or not banned.isdisjoint(phrase)):
        raise ValueError("thinking_token_budget cannot be kept beside a ban that may hit the words that end thinking")


def _thinking_markers(reasoning: Any) -> dict[str, Any]:
    """Empty unless we can keep the budget. vLLM may force a longer phrase than the marker that ends a block."""
    if reasoning is None or not reasoning.enabled:
        return {}
    start, end = reasoning.reasoning_start_token_ids, reasoning.reasoning_end_token_ids
    if end != reasoning.natural_reasoning_end_token_ids or max(len(start), len(end)) > MAX_MARKER_LENGTH:
        return {}
    return {"thinking_start_ids": start, "thinking_end_ids": end}
