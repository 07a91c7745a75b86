"""What a running `generate` was asked for.

transformers tells a logits processor nothing about the call, and keeps the streamer and the assistant from a custom
loop. Whisper also repeats and drops rows without saying which. So these are read from the frames on the stack, and
this is the only module that does so.
"""

import inspect
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from tokendraw.integrations.transformers.rows import Rows


@dataclass(frozen=True)
class GenerateCall:
    """The state of `generate` as it begins to decode."""

    model: Any
    config: Any
    inputs: Tensor  # the prompts, or the encoder's input, before any were repeated
    input_ids: Tensor  # the decoder's prompt for each row, which has no columns if only embeddings were given
    model_kwargs: dict[str, Any]
    callers_processors: list[Any]  # as opposed to those that `generate` built from the config
    streamer: Any
    assistant_model: Any
    synced_gpus: bool | None
    rows: Rows
    acts_on_scores: bool  # Whisper will retry or skip a window if its scores are low

    @property
    def prompt_mask(self) -> Tensor | None:
        """The attention mask of the decoder's prompts."""
        name = "decoder_attention_mask" if self.model.config.is_encoder_decoder else "attention_mask"
        return self.model_kwargs.get(name)


def current_call() -> GenerateCall | None:
    """The innermost `generate` that this thread is in, if any."""
    generate = _variables_of("GenerationMixin.generate")
    if generate is None:
        return None
    try:
        # A `custom_generate` from a folder or the hub replaces all of `generate`, which then prepares nothing.
        return None if isinstance(generate["custom_generate"], str) else _read(generate)
    except KeyError as error:
        raise RuntimeError(
            f"tokendraw cannot follow this version of transformers, whose generate has no variable {error}"
        ) from None


def _read(generate: dict[str, Any]) -> GenerateCall:
    config, inputs, input_ids = generate["generation_config"], generate["inputs_tensor"], generate["input_ids"]
    rows, acts_on_scores = Rows.in_order(len(inputs), len(input_ids) // len(inputs)), False

    whisper = _variables_of("WhisperGenerationMixin.generate")
    window = _variables_of("WhisperGenerationMixin.generate_with_fallback")
    if whisper and window and whisper["self"] is generate["self"]:
        # It leaves out the recordings that have ended, and in a retry those that passed.
        indices = [window["batch_idx_map"][index] for index in window["fallback_index_map"]]
        indices += [0] * (len(input_ids) - len(indices))  # a static cache is filled up with rows that nobody reads
        rows = Rows(whisper["batch_size"], whisper["num_return_sequences"], indices)
        can_act = len(window["temperatures"]) > 1 or config.no_speech_threshold is not None
        acts_on_scores = can_act and config.logprob_threshold is not None

    return GenerateCall(
        model=generate["self"],
        config=config,
        inputs=inputs,
        input_ids=input_ids,
        model_kwargs=generate["model_kwargs"],
        callers_processors=generate["logits_processor"],
        streamer=generate["streamer"],
        assistant_model=generate["assistant_model"],
        synced_gpus=generate["synced_gpus"],
        rows=rows,
        acts_on_scores=acts_on_scores,
    )


def _variables_of(function: str) -> dict[str, Any] | None:
    frame = inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_qualname == function and frame.f_globals["__name__"].startswith("transformers."):
            return frame.f_locals
        frame = frame.f_back
    return None
