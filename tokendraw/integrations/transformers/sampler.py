"""The logits processor that makes transformers' `model.generate` draw with tokendraw."""

import inspect
import math
from typing import Any

import torch
from torch import Tensor

from tokendraw.integrations.transformers.call import GenerateCall, current_call
from tokendraw.integrations.transformers.rows import Rows
from tokendraw_config.sampling_params import ROW_SETTINGS
from tokendraw_kernel import checks, sample

_KEYWORDS = {*inspect.signature(sample).parameters, *ROW_SETTINGS} - {"logits", "position", "filters"}


class TransformersSampler:
    """Draws each token with `tokendraw.sample(**settings)`. Put it last in `generate`'s `logits_processor` list.

    It leaves one finite score in each row, so whatever `generate` does next can only pick that token. Give it the
    prompts' `attention_mask` if they are padded: padding then does not count toward a token's position. For true
    `scores`, or for the settings of the generation config, use `TransformersLoop`.
    """

    def __init__(self, *, attention_mask: Tensor | None = None, **settings: Any) -> None:
        _check_settings(settings)
        self._padding = None if attention_mask is None else (attention_mask == 0).sum(dim=1)
        self._settings = settings

    def __call__(self, input_ids: Tensor, scores: Tensor) -> Tensor:
        call, settings = current_call(), self._settings
        if call is not None:
            _check_call(call)
            if len(call.input_ids) == len(scores):  # another processor may be calling this one on a part of the batch
                settings = {name: _for_each_row(name, value, call.rows) for name, value in settings.items()}
        position: Tensor | int = input_ids.shape[1]
        if (padding := self._padding_in(call)) is not None:
            repeats, left_over = divmod(len(scores), len(padding))  # `num_return_sequences` repeats each prompt
            if left_over:
                raise ValueError(f"attention_mask has {len(padding)} rows, but the batch has {len(scores)}")
            position = position - padding.to(scores.device).repeat_interleave(repeats)
        result = sample(scores, position=position, **settings)
        result.raise_for_status()
        return leave_only(result.tokens, scores)

    def _padding_in(self, call: GenerateCall | None) -> Tensor | None:
        """How many of each row's `input_ids` are padding. They hold neither an encoder's input nor embeddings."""
        if call is None or self._padding is None:
            return self._padding
        if "encoder_outputs" in call.model_kwargs:  # an encoder-decoder, or a decoder that drafts for one
            return None if call.prompt_mask is None else (call.prompt_mask == 0).sum(dim=1)
        return self._padding if call.input_ids.shape[1] else None


def leave_only(tokens: Tensor, scores: Tensor) -> Tensor:
    """New scores, from which nothing but `tokens` can be picked."""
    return torch.full_like(scores, -math.inf).scatter_(1, tokens.long()[:, None], 0.0)


def _check_settings(settings: dict[str, Any]) -> None:
    """All that can be checked without the logits. The trial has a seed, so it leaves torch's generator alone."""
    checks.keywords("TransformersSampler", settings, _KEYWORDS)
    trial = {name: value for name, value in settings.items() if not isinstance(value, Tensor) and name != "vocab_size"}
    if trial.get("seed") is None:
        trial["seed"] = 0
    sample(torch.zeros(1, dtype=torch.float32, device="cpu"), position=0, **trial)


def _check_call(call: GenerateCall) -> None:
    if (call.config.num_beams or 1) > 1:
        raise ValueError(
            f"TransformersSampler cannot rank beams, and this call has num_beams={call.config.num_beams}; "
            "pass num_beams=1"
        )
    if call.acts_on_scores:
        raise ValueError(
            "TransformersSampler gives every token a logprob of 0, so Whisper's logprob_threshold would never act; "
            "use custom_generate=tokendraw.TransformersLoop()"
        )


def _for_each_row(name: str, value: Any, rows: Rows) -> Any:
    """Spreads a setting's tensor over the rows of this step. Anything else is for `sample` to judge."""
    if name not in ROW_SETTINGS or not isinstance(value, Tensor) or value.ndim == 0 or value.numel() != len(value):
        return value
    if name == "seed":
        return rows.seeds(value.flatten().long().tolist(), value.device)
    return rows.spread(name, value)
