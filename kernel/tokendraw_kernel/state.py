"""The per-slot device tensors that the kernel reads, and the calls that use them."""

import struct
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

import torch
from torch import Tensor

from . import checks, native
from .draw import draw
from .results import SamplingResult
from .slot_image import BLOCK, GROUP, MAX_BIASES, SlotImage, encode, pack_rules


class RequestState:
    """Settings, position and history for `slots` requests. Index `slots` is the sink, which padding points at.

    This is the mechanism under `tokendraw_sampling`'s backends, which check the slot and settings for `reset`.
    """

    def __init__(self, slots: int, vocab_size: int, device: torch.device | str, *, history: bool = True) -> None:
        self.slots = slots
        self.vocab_size = checks.whole("vocab_size", vocab_size, 1, checks.MAX_VOCAB)
        self.temperature = torch.ones(slots + 1, dtype=torch.float32, device=device)
        self.device = self.temperature.device
        if self.device.type not in ("cpu", "cuda"):
            raise ValueError(f"device is {self.device}; it must be the CPU or a CUDA device")
        self.top_k = torch.zeros_like(self.temperature, dtype=torch.int32)
        self.top_p = torch.ones_like(self.temperature)
        self.min_p = torch.zeros_like(self.temperature)
        self.seeds = torch.zeros_like(self.temperature, dtype=torch.int64)
        self.positions = torch.zeros_like(self.seeds)
        self._settings = (self.temperature, self.top_k, self.top_p, self.min_p, self.seeds, self.positions)
        self._columns = tuple(map(native.column, self._settings))
        self._rules = self._upload(pack_rules(1.0, 0.0, 0.0, False, 0)).repeat(slots + 1, 1)

        self._history = history
        groups, max_biases = -(-vocab_size // BLOCK) * BLOCK // GROUP, min(vocab_size, MAX_BIASES)
        self._tables = [
            self.top_k.new_zeros(slots if history else 0, width) for width in (groups * GROUP, groups, 2 * max_biases)
        ]
        addresses = tuple(table.data_ptr() for table in self._tables)
        self._pool = (slots, vocab_size, max_biases, self._rules.data_ptr(), self.positions.data_ptr(), addresses)

    def __reduce__(self) -> NoReturn:
        raise TypeError("a RequestState holds device addresses, so it cannot be copied or pickled")

    @property
    def nbytes(self) -> int:
        return sum(tensor.nbytes for tensor in (*self._settings, self._rules, *self._tables))

    def reset(
        self,
        slot: int,
        *,
        temperature: float = 1.0,
        top_k: int = 0,
        top_p: float = 1.0,
        min_p: float = 0.0,
        seed: int = 0,
        repetition_penalty: float = 1.0,
        frequency_penalty: float = 0.0,
        presence_penalty: float = 0.0,
        logit_bias: Mapping[int, float] | None = None,
        allowed_token_ids: Iterable[int] | None = None,
        banned_token_ids: Iterable[int] = (),
        min_tokens: int = 0,
        stop_token_ids: Iterable[int] = (),
        prompt_ids: Iterable[int] = (),
        output_ids: Iterable[int] = (),
    ) -> None:
        """Gives `slot` to a new request, in stream order and without a sync. A bad id raises and changes nothing."""
        vocab, logit_bias = self.vocab_size, logit_bias or {}
        prompt = checks.host_ids("prompt_ids", prompt_ids, vocab)
        output = checks.host_ids("output_ids", output_ids, vocab)
        biased = checks.host_ids("logit_bias", logit_bias, vocab)
        allowed = None if allowed_token_ids is None else checks.host_ids("allowed_token_ids", allowed_token_ids, vocab)
        banned = checks.host_ids("banned_token_ids", banned_token_ids, vocab)
        stops = checks.host_ids("stop_token_ids", stop_token_ids, vocab)

        penalties = (repetition_penalty, frequency_penalty, presence_penalty)
        penalised = penalties != (1.0, 0.0, 0.0)
        edits = bool(penalised or logit_bias or len(banned) or allowed is not None)
        stop_until = min(len(prompt) + min_tokens, 2**63 - 1) if len(stops) and min_tokens > len(output) else 0
        position = len(prompt) + len(output)
        top_k = top_k if top_k <= checks.MAX_VOCAB else 0
        scalars = struct.pack("<fiffQq", temperature, top_k, top_p, min_p, seed % 2**64, position)
        staged = self._upload(scalars + pack_rules(*penalties, edits, stop_until))

        if edits or stop_until:  # otherwise the kernel never looks at the tables
            if not self._history:
                raise ValueError("penalties, bias, bans and min_tokens need a RequestState with history")
            image = encode(
                vocab,
                prompt=prompt if penalised else prompt[:0],
                output=output if penalised else output[:0],
                biased=biased,
                bias_values=logit_bias.values(),
                allowed=allowed,
                banned=banned,
                stops=stops if stop_until else stops[:0],
            )
            self._write(slot, image)
        targets = [setting[slot : slot + 1].view(torch.int32) for setting in self._settings] + [self._rules[slot]]
        torch._foreach_copy_(targets, staged.split([len(target) for target in targets]))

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
    ) -> SamplingResult:
        """Samples, or with `candidates` verifies, under each slot's settings and history. Changes no state."""
        dims, shapes = ((2,), "[requests, width]") if candidates is None else ((2, 3), "[rows, width]")
        logits = checks.logits(logits, dims, shapes)
        if logits.device != self.device:
            raise ValueError(f"logits is on {logits.device}; it must be on {self.device}, with the request pool")
        if candidates is not None:
            candidates, parents, row_starts = checks.drafts(logits, candidates, parents, row_starts)
        requests = (logits if candidates is None else candidates).shape[0]
        slots = checks.integers("req_pool_indices", slots, (requests,), self.device)
        logits = checks.rows(logits)
        vocab = self.vocab_size if vocab_size is None else checks.whole("vocab_size", vocab_size, 1, self.vocab_size)
        outputs: list[Any] = draw(
            native.SAMPLE if candidates is None else native.VERIFY,
            logits,
            checks.vocab(vocab, logits.shape[1]),
            checks.mask(vocab_mask, logits.shape[0], self.device),
            self._columns,
            checks.options(filter_order, logprobs, logprobs_mode, max_kept),
            candidates,
            parents,
            row_starts,
            slots,
            self._pool,
            bool(greedy),
        )
        return SamplingResult(*outputs)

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
        columns = checks.MAX_COLUMNS
        if tokens is not None:
            columns, rest = divmod(tokens.numel(), requests)
            if rest or not columns or (tokens.dim() > 1 and tokens.shape[0] != requests):
                raise ValueError(f"tokens has shape {tuple(tokens.shape)}; it must be [{requests}, n], or that flat")
        arrays = map(native.integers, (slots, lengths, tokens, status))
        native.commit((self._pool, requests, columns, *arrays), self.device)

    def _write(self, slot: int, image: SlotImage) -> None:
        parts = [part.flatten() for part in (image.groups, image.entries, image.hints, image.biases)]
        groups, new_entries, new_hints, new_biases = self._upload(torch.cat(parts)).split([len(part) for part in parts])
        groups = groups.long()
        entries, hints, biases = (table[slot] for table in self._tables)
        entries.fill_(image.entry_background).view(-1, GROUP).index_copy_(0, groups, new_entries.view(-1, GROUP))
        hints.fill_(image.hint_background).index_copy_(0, groups, new_hints)
        biases[: len(new_biases)].copy_(new_biases)

    def _upload(self, data: bytes | Tensor) -> Tensor:
        """As int32 on the device. torch keeps the pinned buffer alive until the copy has run."""
        words = data if isinstance(data, Tensor) else torch.frombuffer(bytearray(data), dtype=torch.int32)
        return words.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else words
