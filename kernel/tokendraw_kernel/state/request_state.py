"""The per-slot device tensors that the kernel reads, and the calls that use them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, NoReturn

import torch
from torch import Tensor

from tokendraw_config import SamplingBackendConfig, SamplingParams
from tokendraw_config.limits import MAX_DRAFT_TOKENS, MAX_HISTORY, MAX_VOCAB_SIZE
from tokendraw_config.sampling_params import DEFAULTS
from tokendraw_kernel import _C, checks
from tokendraw_kernel._native import allocation
from tokendraw_kernel._native.call import Call
from tokendraw_kernel._native.draw import draw
from tokendraw_kernel.results import SamplingResult
from tokendraw_kernel.screening.stages import unwrap
from tokendraw_kernel.state.admission import check_admission
from tokendraw_kernel.state.slot_memory import SlotMemory


class RequestState:
    """Settings, position and history for `slots` requests. Index `slots` is the sink, which padding points at.

    This is the mechanism under `tokendraw_sampling`'s backends, which check the slot and settings for `reset`.
    `max_history` and `max_draft_tokens` size the memory of each request whose settings need its history in order.
    """

    def __init__(
        self,
        slots: int,
        vocab_size: int,
        device: torch.device | str,
        *,
        history: bool = True,
        max_history: int = SamplingBackendConfig.max_history,
        max_draft_tokens: int = MAX_DRAFT_TOKENS,
    ) -> None:
        self.slots = slots
        self.vocab_size = checks.whole("vocab_size", vocab_size, 1, MAX_VOCAB_SIZE)
        max_history = checks.whole("max_history", max_history, 1, MAX_HISTORY)
        max_columns = checks.whole("max_draft_tokens", max_draft_tokens, 1, MAX_DRAFT_TOKENS)
        self._memory = SlotMemory(slots, self.vocab_size, device, history, max_history, max_columns)
        self.device = self._memory.device
        settings = self._memory.settings
        self.temperature, self.top_k = settings["temperature"], settings["top_k"]
        self.top_p, self.min_p = settings["top_p"], settings["min_p"]
        self.seeds, self.positions = settings["seed"], settings["position"]

    def __reduce__(self) -> NoReturn:
        raise TypeError("a RequestState holds device addresses, so it cannot be copied or pickled")

    @property
    def nbytes(self) -> int:
        return self._memory.nbytes

    def reset(
        self,
        slot: int,
        *,
        temperature: float = SamplingParams.temperature,
        top_k: int = SamplingParams.top_k,
        top_p: float = SamplingParams.top_p,
        min_p: float = SamplingParams.min_p,
        seed: int = 0,
        repetition_penalty: float = SamplingParams.repetition_penalty,
        frequency_penalty: float = SamplingParams.frequency_penalty,
        presence_penalty: float = SamplingParams.presence_penalty,
        logit_bias: Mapping[int, float] | None = None,
        allowed_token_ids: Iterable[int] | None = None,
        banned_token_ids: Iterable[int] = (),
        min_tokens: int = SamplingParams.min_tokens,
        stop_token_ids: Iterable[int] = (),
        prompt_ids: Iterable[int] = (),
        output_ids: Iterable[int] = (),
        **others: Any,
    ) -> None:
        """Gives `slot` to a new request, in stream order and without a sync. A bad value raises and changes nothing.

        `others` takes any other field of `SamplingParams`.
        """
        checks.keywords("reset", others, DEFAULTS)
        given = dict(
            prompt_ids=prompt_ids,
            output_ids=output_ids,
            repetition_penalty=repetition_penalty,
            frequency_penalty=frequency_penalty,
            presence_penalty=presence_penalty,
            logit_bias=logit_bias or None,
            allowed_token_ids=allowed_token_ids,
            banned_token_ids=banned_token_ids,
            min_tokens=min_tokens,
            stop_token_ids=stop_token_ids,
        )
        admission = check_admission(given | others, self.vocab_size)
        position = len(admission.get("prompt_ids", ())) + len(admission.get("output_ids", ()))
        columns = dict(temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p, seed=seed, position=position)
        self._memory.write(slot, columns, admission)

    def draw(
        self,
        logits: Tensor,
        slots: Tensor,
        candidates: Tensor | None = None,
        *,
        parents: Tensor | None = None,
        row_starts: Tensor | None = None,
        vocab_mask: Tensor | None = None,
        vocab_size: int | None = None,
        greedy: bool = False,
        filter_order: str = "sequential",
        logprobs: int | None = None,
        logprobs_mode: str = "raw",
        max_kept: int | None = None,
        report_on_request: bool = False,
    ) -> SamplingResult:
        """Samples, or with `candidates` verifies, under each slot's settings and history. Changes no state."""
        dims, shapes = ((2,), "[requests, width]") if candidates is None else ((2, 3), "[rows, width]")
        logits, deferred = unwrap(logits)
        logits = checks.logits(logits, dims, shapes)
        if logits.device != self.device:
            raise ValueError(f"logits is on {logits.device}; it must be on {self.device}, with the request pool")
        if candidates is not None:
            candidates, parents, row_starts = checks.drafts(logits, candidates, parents, row_starts)
        requests = (logits if candidates is None else candidates).shape[0]
        slots = checks.integers("req_pool_indices", slots, (requests,), self.device)
        logits = checks.rows(logits)
        vocab = self.vocab_size if vocab_size is None else checks.whole("vocab_size", vocab_size, 1, self.vocab_size)
        call = Call(
            task="sample" if candidates is None else "verify",
            logits=logits,
            vocab=checks.vocab(vocab, logits.shape[1]),
            mask=checks.mask(vocab_mask, logits.shape[0], self.device),
            options=checks.options(filter_order, logprobs_mode, logprobs, max_kept),
            ids=candidates,
            parents=parents,
            row_starts=row_starts,
            slots=slots,
            pool=self._memory.pool,
            all_greedy=bool(greedy),
            report_on_request=bool(report_on_request),
        )
        return SamplingResult(**(deferred.draw if deferred else draw)(call, self._memory.settings))

    def shortcut(self, config: SamplingBackendConfig, logprobs: int | None) -> Callable[..., SamplingResult | None]:
        """A whole step in one call, for the backend that this pool was made for: `draw`, then `commit` or `hold`.

        That takes `logits, slots, (candidates, parents, row_starts), vocab_mask, vocab_size, all_greedy, commit`.
        If one of them needs converting or refusing, it does nothing and returns None.
        """
        options = checks.options(config.filter_order, config.logprobs_mode, logprobs, config.max_kept)
        return _C.plain_step(allocation, self._memory, options, config.report_on_request, config.max_bs)

    def commit(self, slots: Tensor, tokens: Tensor, lengths: Tensor, status: Tensor | None = None) -> None:
        """Advances each slot by its first `lengths` tokens, less a failed step's placeholder."""
        tokens = checks.integers("tokens", tokens, None, self.device)
        self._commit(slots, tokens, lengths, status)

    def hold(self, slots: Tensor, lengths: Tensor, status: Tensor) -> None:
        """Notes which requests failed, for a later `commit` that has no `status`."""
        self._commit(slots, None, lengths, status)

    def _commit(self, slots: Tensor, tokens: Tensor | None, lengths: Tensor, status: Tensor | None) -> None:
        slots = checks.integers("slots", slots, None, self.device)
        requests = slots.numel()
        lengths = checks.integers("lengths", lengths, (requests,), self.device)
        if status is not None:
            status = checks.integers("status", status, (requests,), self.device)
        if not requests:
            return
        columns = MAX_DRAFT_TOKENS
        if tokens is not None:
            columns, rest = divmod(tokens.numel(), requests)
            if rest or not columns or (tokens.dim() > 1 and tokens.shape[0] != requests):
                raise ValueError(f"tokens has shape {tuple(tokens.shape)}; it must be [{requests}, n], or that flat")
        _C.commit(self._memory.pool, slots, lengths, tokens, status, columns)
