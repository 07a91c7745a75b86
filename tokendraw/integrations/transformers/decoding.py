"""Runs transformers' own loop with our draw inside it.

That loop picks from the same scores that it reports. So it is run as a greedy one, on scores that leave only our
token, and the true scores are written over those before anything else can read them.
"""

import copy
import dataclasses
import math
from typing import Any

import torch
import transformers
from torch import Tensor

from tokendraw.integrations.transformers.call import GenerateCall
from tokendraw.integrations.transformers.padding import prompt_lengths, without_padding
from tokendraw.integrations.transformers.refusals import check_supported
from tokendraw.integrations.transformers.sampler import leave_only
from tokendraw_kernel import SamplingResult, Status, sample

# The processors that `sample` replaces, in its order and transformers'. Both give each setting the same name.
_REPLACED = {
    transformers.TemperatureLogitsWarper: "temperature",
    transformers.TopKLogitsWarper: "top_k",
    transformers.TopPLogitsWarper: "top_p",
    transformers.MinPLogitsWarper: "min_p",
    transformers.TypicalLogitsWarper: "typical_p",
    transformers.EpsilonLogitsWarper: "epsilon_cutoff",
    transformers.EtaLogitsWarper: "eta_cutoff",
}


def decode(
    call: GenerateCall,
    seeds: Tensor | None,
    input_ids: Tensor,
    processors: Any,
    criteria: Any,
    config: Any,
    model_kwargs: dict[str, Any],
) -> Any:
    check_supported(call)
    draw = _Draw(call, seeds, list(processors))
    greedy = copy.copy(config)
    greedy.do_sample = False
    # The streamer and `synced_gpus`, as the usual loop would get them.
    usual = call.model._extract_generation_mode_kwargs(None, {}, call.synced_gpus, None, call.streamer)
    return call.model._sample(
        input_ids,
        logits_processor=transformers.LogitsProcessorList([draw]),
        stopping_criteria=_Criteria(criteria, draw),
        generation_config=greedy,
        **usual | model_kwargs,
    )


class _Draw:
    """Stands in for all of a call's processors. It runs those that `sample` does not replace, and then draws."""

    def __init__(self, call: GenerateCall, seeds: Tensor | None, processors: list[Any]) -> None:
        def is_built(processor: object) -> bool:
            return all(processor is not given for given in call.callers_processors)

        def take_last(kind: type) -> bool:
            if found := bool(processors) and type(processors[-1]) is kind and is_built(processors[-1]):
                processors.pop()
            return found

        # Only the end of the list can be replaced: what comes before top-h or a watermark must run before it.
        self._normalises = take_last(transformers.LogitNormalization)
        replaced = [name for kind, name in reversed(_REPLACED.items()) if take_last(kind)]
        self._settings = {name: getattr(call.config, name) for name in replaced}
        self._processors = transformers.LogitsProcessorList(
            without_padding(processor, call) if is_built(processor) else processor for processor in processors
        )
        self._greedy: dict[str, Any] = {} if call.config.do_sample else {"temperature": 0}
        self._reports_scores = call.config.return_dict_in_generate and call.config.output_scores
        self._seeds = seeds
        self._position_less_length = prompt_lengths(call) - call.input_ids.shape[1]
        self.finished = call.input_ids.new_zeros(len(call.input_ids), dtype=torch.bool)
        self.scores: Tensor | None = None  # the latest step's, if the call reports them

    def __call__(self, input_ids: Any, logits: Any) -> Tensor:
        logits = self._processors(input_ids, logits)
        is_filtered = self._settings.keys() - {"temperature"}
        result = sample(
            logits,
            seed=self._seeds,
            position=self._position_less_length + input_ids.shape[1],
            max_kept=1 if self._reports_scores and is_filtered else None,
            **self._settings | self._greedy,
        )
        # A finished row is only being padded, so it does not matter if it has no token left.
        dataclasses.replace(result, status=result.status.masked_fill(self.finished, Status.OK)).raise_for_status()
        if self._reports_scores:
            scores = _kept(logits, result) / self._settings.get("temperature", 1.0)
            self.scores = scores.log_softmax(dim=1) if self._normalises else scores
        return leave_only(result.tokens, logits)


def _kept(logits: Tensor, result: SamplingResult) -> Tensor:
    """With -inf for what the filters dropped. A kept set is an interval of logits: its best, and so many below."""
    if result.kept_ids is None or result.kept_count is None:
        return logits
    ceiling = logits.gather(1, result.kept_ids.long().clamp(min=0))  # a bad row has kept nothing
    logits = logits.masked_fill(logits > ceiling, -math.inf)
    counts = result.kept_count.long().clamp(min=1)[:, None]
    floor = logits.topk(int(counts.max())).values.gather(1, counts - 1)
    return logits.masked_fill(logits < floor, -math.inf)


class _Criteria(transformers.StoppingCriteriaList):
    """The call's stopping criteria. They are the first to see a step's scores, and the first to know who finished."""

    def __init__(self, criteria: Any, draw: _Draw) -> None:
        super().__init__(criteria)
        self._draw = draw

    def __call__(self, input_ids: Any, scores: Any, **kwargs: Any) -> Any:
        if self._draw.scores is not None:
            scores[-1].copy_(self._draw.scores)
        stops = super().__call__(input_ids, scores, **kwargs)
        self._draw.finished |= stops
        return stops
