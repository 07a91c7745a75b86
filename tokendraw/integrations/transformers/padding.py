"""Keeps padding from the processors that `generate` builds, which would take it for part of a prompt."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
import transformers
from torch import Tensor

from tokendraw.integrations.transformers.call import GenerateCall

Processor = Callable[[Any, Any], Tensor]  # from `input_ids` and scores to new scores

# These keep nothing about a row, so one of them can take each row in turn.
_READ_THE_HISTORY = (
    transformers.NoRepeatNGramLogitsProcessor,
    transformers.SequenceBiasLogitsProcessor,
    transformers.NoBadWordsLogitsProcessor,
    transformers.ForcedBOSTokenLogitsProcessor,
)


def prompt_lengths(call: GenerateCall) -> Tensor:
    """Each row's prompt, in tokens or embeddings, less its padding."""
    if call.prompt_mask is not None:
        return (call.prompt_mask != 0).sum(dim=1).to(call.input_ids.device)
    prompts = call.input_ids if call.input_ids.shape[1] else call.inputs
    return call.input_ids.new_full((len(call.input_ids),), prompts.shape[1])


def without_padding(processor: Processor, call: GenerateCall) -> Processor:
    """One that does to each row what `processor` would do if that row were alone."""
    kind, config = type(processor), call.config
    is_real = _is_real(call.input_ids, call.prompt_mask)

    # These two hold the whole batch's input, so each row needs its own.
    if kind is transformers.EncoderRepetitionPenaltyLogitsProcessor:
        return _by_row([kind(config.encoder_repetition_penalty, ids) for ids in _inputs(call)], call, is_real)
    if kind is transformers.EncoderNoRepeatNGramLogitsProcessor:
        return _by_row([kind(config.encoder_no_repeat_ngram_size, ids) for ids in _inputs(call)], call, is_real)

    if is_real.all():
        return processor
    if kind is transformers.RepetitionPenaltyLogitsProcessor:
        return _with_padding_replaced(processor, call, is_real)
    # From `min_new_tokens`, `generate` works out a `min_length` that allows for the padding.
    counts_the_prompt = kind is transformers.MinLengthLogitsProcessor and config.min_new_tokens is None
    if kind in _READ_THE_HISTORY or counts_the_prompt:
        return _by_row([processor] * len(is_real), call, is_real)
    return processor


def _is_real(ids: Tensor, mask: Tensor | None) -> Tensor:
    """A mask may also cover what came before the ids: a cache, or embeddings."""
    if mask is None or mask.shape[1] < ids.shape[1]:
        return torch.ones_like(ids, dtype=torch.bool)
    return mask[:, mask.shape[1] - ids.shape[1] :].to(ids.device) != 0


def _inputs(call: GenerateCall) -> list[Any]:
    """Each row's input ids, as a batch of one. They are tensors, which transformers annotates as `LongTensor`."""
    inputs = call.rows.spread("inputs", call.inputs)
    is_real = _is_real(inputs, call.model_kwargs.get("attention_mask"))
    return [ids[real][None] for ids, real in zip(inputs, is_real, strict=True)]


def _by_row(processors: Sequence[Processor], call: GenerateCall, is_real: Tensor) -> Processor:
    prompts = [ids[real] for ids, real in zip(call.input_ids, is_real, strict=True)]

    def process(input_ids: Tensor, scores: Tensor) -> Tensor:
        rows = zip(processors, prompts, input_ids[:, is_real.shape[1] :], scores, strict=True)
        return torch.cat([each(torch.cat([prompt, output])[None], row[None]) for each, prompt, output, row in rows])

    return process


def _with_padding_replaced(processor: Processor, call: GenerateCall, is_real: Tensor) -> Processor:
    """For a processor that asks only whether a token has occurred: padding becomes copies of the row's first token."""
    first = call.input_ids.gather(1, is_real.int().argmax(dim=1, keepdim=True))
    prompts = torch.where(is_real, call.input_ids, first)
    return lambda input_ids, scores: processor(torch.cat([prompts, input_ids[:, prompts.shape[1] :]], dim=1), scores)
