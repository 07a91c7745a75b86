"""A request on its way from TokenSpeed's scheduler to a slot. The engine's own seam carries its settings alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

from tokendraw.integrations import plugin
from tokendraw_config import SamplingBackendConfig, SamplingParams
from tokendraw_config.settings.words import usual_markers
from tokendraw_sampling import SamplingBackend

_SAME_NAME = ("seed", "top_p", "min_p", "repetition_penalty", "frequency_penalty", "presence_penalty")
_NO_INPUT_ID = -1  # in a forward op's `decode_input_ids`, for a row that takes what its last step left on the device


@dataclass(eq=False)
class Request:
    params: SamplingParams
    prompt_ids: Sequence[int]
    output_ids: Sequence[int]  # The engine's own list. It only grows, so any thread may read what it once held.
    slot: int | None = None  # Where it was last admitted. Only the backend touches this.


class Row(NamedTuple):
    """A request's part in one step, as the scheduler saw it."""

    request: Request
    outputs: int  # how many of its output ids precede this step, if the step is its first in a slot
    is_prefill: bool
    is_unfinished: bool  # a chunk before the prompt's last, whose token the engine throws away
    has_given_input: bool  # a decode that starts from the scheduler's token, as after a prefill on another node


def read_request(state: Any, vocab_size: int) -> Request:
    """From the engine's `RequestState`. Raises whatever admission would, while the client can still be told why."""
    params = _read_params(state, vocab_size)
    prompt_ids = state.prompt_input_ids_unpadded  # the other list has hashes in the places of images
    _trial_backend(vocab_size).admit(0, params, prompt_ids)
    return Request(params, prompt_ids, state.output_ids)


def rows_of(forward_op: Any, requests: Sequence[Request]) -> list[Row]:
    """One for each request of the scheduler's op, which lists prefills first."""
    rows = []
    # Each of the op's lists is copied out of C++ when it is named, so none is named in a loop.
    chunks = zip(forward_op.extend_prefix_lens, forward_op.input_lengths, forward_op.prefill_lengths, strict=False)
    for request, (start, length, end) in zip(requests[: forward_op.num_extends()], chunks, strict=False):
        # After a retraction the prefill covers the output too.
        rows.append(Row(request, end - len(request.prompt_ids), True, start + length < end, False))
    decoding = requests[len(rows) :]
    for request, input_id in zip(decoding, forward_op.decode_input_ids or [_NO_INPUT_ID] * len(decoding), strict=True):
        rows.append(Row(request, len(request.output_ids), False, False, input_id != _NO_INPUT_ID))
    return rows


def _read_params(state: Any, vocab_size: int) -> SamplingParams:
    theirs = state.sampling_params
    own = {name: getattr(theirs, name) for name in _SAME_NAME}
    # The engine turns a greedy request into top-k 1. Ours would keep every tie, and draw among them.
    own |= {"temperature": 0.0} if theirs.top_k == 1 else {"temperature": theirs.temperature, "top_k": theirs.top_k}
    own["logit_bias"] = {int(token): bias for token, bias in (theirs.logit_bias or {}).items()}
    own["min_tokens"] = theirs.min_new_tokens
    own["stop_token_ids"] = [token for token in _stop_ids(state) if 0 <= token < vocab_size]
    if theirs.thinking_budget is not None:
        own |= {"thinking_budget": theirs.thinking_budget, **usual_markers(state.tokenizer)}
    if not isinstance(extra := theirs.custom_params or {}, Mapping):
        raise ValueError(f"custom_params must be a mapping, got {type(extra).__name__}")
    return plugin.request_params(own, extra, state.tokenizer)


def _stop_ids(state: Any) -> set[int]:
    """The ids at which the engine ends this request."""
    if state.sampling_params.ignore_eos:
        return set()
    ids = {*(state.sampling_params.stop_token_ids or ()), *(state.eos_token_ids or ())}
    ids.update(getattr(state.tokenizer, "additional_stop_token_ids", None) or ())
    if (eos := getattr(state.tokenizer, "eos_token_id", None)) is not None:
        ids.add(eos)
    return ids


@cache
def _trial_backend(vocab_size: int) -> SamplingBackend:
    """On the CPU, since the scheduler's thread must not touch the device."""
    return SamplingBackend(SamplingBackendConfig(vocab_size=vocab_size, max_bs=1, max_req_pool_size=1))
