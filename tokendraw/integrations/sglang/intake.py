"""From SGLang's requests to our settings."""

from collections.abc import Iterable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from sglang.srt.runtime_context import get_exec, get_spec
from sglang.srt.sampling.custom_logit_processor import CustomLogitProcessor, DisallowedTokensLogitsProcessor
from sglang.srt.sampling.sampling_params_pool import _seed

from tokendraw.integrations.plugin import extra_settings, request_params
from tokendraw.integrations.sglang.start_up import backend_config
from tokendraw_config import SamplingParams
from tokendraw_config.sampling_params import DEFAULTS
from tokendraw_sampling import create_backend

_SAME_NAMES = ("temperature", "top_k", "top_p", "min_p", "repetition_penalty", "frequency_penalty", "presence_penalty")


class Admission(NamedTuple):
    params: SamplingParams
    prompt_ids: list[int]
    output_ids: list[int]


class Intake:
    """Judges each request as it arrives, when it can still be refused alone. Every rank comes to the same verdict."""

    def __init__(self, model_config: Any) -> None:
        self._vocab_size: int = model_config.vocab_size
        self._trial = create_backend(backend_config(model_config))  # one slot on the host
        self._accepted: WeakKeyDictionary[Any, SamplingParams] = WeakKeyDictionary()
        self.engine_keeps_budgets = False  # of thinking, as its grammars do under some kinds of strict thinking

    def accept(self, req: Any) -> None:
        """Raises, with the reason, if the request cannot be served as it asks."""
        own = self._own_settings(req)
        params = request_params(own, self._custom_params(req), req.tokenizer)
        self._trial.admit(0, params)
        if req.return_sampling_mask:
            _check_sampling_mask(params, SamplingParams(**own))
        if req.custom_logit_processor is not None and get_exec().features.enable_custom_logit_processor:
            self._check_processor(req)
        self._accepted[req] = params

    def check_beams(self, req: Any) -> None:
        """The engine is about to drop this request's settings, since it ranks beams by the raw logits."""
        if names := ", ".join(extra_settings(self._own_settings(req), self._custom_params(req), req.tokenizer)):
            raise ValueError(f"beam search cannot follow {names} in custom_params")

    def admission(self, req: Any) -> Admission:
        """What a slot needs to go on from where the request stands now."""
        if req not in self._accepted and req.to_finish is None:  # one that the engine made for itself
            self.accept(req)
        params = self._accepted.get(req) or SamplingParams()  # it also runs the stubs of those that it has refused
        prompt = req.origin_input_ids if req.multimodal_inputs is None else req.origin_input_ids_unpadded
        return Admission(params, self._known(prompt), self._known(req.output_ids))

    def _known(self, ids: Iterable[int]) -> list[int]:
        """A prompt may hold the hashes of its media, and an output the mark of a failure on a prefill server."""
        array = np.asarray(ids)
        known: list[int] = array[(array >= 0) & (array < self._vocab_size)].tolist()
        return known

    def _own_settings(self, req: Any) -> dict[str, Any]:
        theirs = req.sampling_params
        own = {name: getattr(theirs, name) for name in _SAME_NAMES}
        if theirs.top_k == 1:  # what the engine makes of temperature 0, which must outlast another top_k in the extras
            own |= {"temperature": 0.0, "top_k": 0}
        return own | {
            "seed": _seed(req, get_exec().deterministic.enable_deterministic_inference),
            "logit_bias": theirs.logit_bias and {int(token): bias for token, bias in theirs.logit_bias.items()},
            "min_tokens": theirs.min_new_tokens,
            "stop_token_ids": sorted({token for token in _stop_tokens(req) if token in range(self._vocab_size)}),
        }

    def _custom_params(self, req: Any) -> dict[str, Any]:
        given = req.sampling_params.custom_params or {}
        extra = {key: value for key, value in given.items() if not key.startswith("__")}  # those are the engine's notes
        budget = extra.get("thinking_budget")
        engine_reads_budget = req.custom_logit_processor is not None or self.engine_keeps_budgets
        if engine_reads_budget or (isinstance(budget, int) and budget < 0):
            extra.pop("thinking_budget", None)
        return extra

    def _check_processor(self, req: Any) -> None:
        """The scheduler loads it for each step, and would not survive a failure there, or a bad index on a GPU."""
        try:
            processor = CustomLogitProcessor.from_str(req.custom_logit_processor)
        except Exception as error:
            raise ValueError(f"custom_logit_processor cannot be loaded: {error!r}") from error
        if isinstance(processor, DisallowedTokensLogitsProcessor):
            ids = np.asarray((req.sampling_params.custom_params or {}).get("token_ids", ()))
            if ((ids < -self._vocab_size) | (ids >= self._vocab_size)).any():
                raise ValueError(f"the processor's token_ids must be under {self._vocab_size}")


def _stop_tokens(req: Any) -> Iterable[int]:
    yield from req.sampling_params.stop_token_ids or ()
    yield from req.eos_token_ids or ()
    if req.tokenizer is not None:
        yield from req.tokenizer.additional_stop_token_ids or ()
        if req.tokenizer.eos_token_id is not None:
            yield req.tokenizer.eos_token_id


def _check_sampling_mask(params: SamplingParams, without_extras: SamplingParams) -> None:
    """A mask comes from logits that the engine has edited, so it is right only where the engine's rules are ours."""
    if extras := [name for name in DEFAULTS if getattr(params, name) != getattr(without_extras, name)]:
        raise ValueError(f"return_sampling_mask cannot follow {', '.join(extras)} in custom_params")
    if params.repetition_penalty != 1:
        raise ValueError("return_sampling_mask cannot follow repetition_penalty, which here counts the prompt too")
    if get_spec().speculative_algorithm is not None:
        raise ValueError("return_sampling_mask is not supported with speculative decoding")
