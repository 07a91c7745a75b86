"""Synthetic logits, and the per-request tensors of one benchmark case."""

import functools
import itertools
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from tokendraw.bench.workloads import SCORED_IDS, Filters, Workload

_DISTINCT_VALUES = 2**25  # beyond this many logits, rows repeat (in memory of their own)


def realistic_logits(rows: int, vocab: int, device: torch.device) -> Tensor:
    """Float32 rows shaped like a language model's.

    Fitted to SmolLM2-360M-Instruct on English text: a logistic bulk whose upper tail gives Zipf's law, likelier low
    ids, and rows that range from certain to undecided. At its vocabulary of 49,152, the best token's median
    probability is about 0.8, and top-p 0.95 keeps a few tokens in the median row and hundreds in one row in twenty.
    """
    rng = torch.Generator().manual_seed(0)
    spread, certainty = torch.rand(2, rows, 1, generator=rng).to(device)
    bulk = torch.rand(rows, vocab, generator=torch.Generator(device).manual_seed(1), device=device).logit(1e-7)
    logits: Tensor = bulk * (1.3 + 0.9 * spread) + 13 - 1.5 * torch.arange(300, 300 + vocab, device=device).log()
    return logits.scatter_add_(1, logits.argmax(1, keepdim=True), 8 * certainty**4)


@functools.lru_cache(maxsize=2)
def _distinct_rows(vocab: int, flat: bool, device: torch.device) -> Tensor:
    rows = max(1, min(256, _DISTINCT_VALUES // vocab))
    if flat:
        return torch.randn(rows, vocab, generator=torch.Generator(device).manual_seed(0), device=device)
    return realistic_logits(rows, vocab, device)


@dataclass
class Case:
    """One workload at one size. As in an engine, settings are tensors with a value for each request."""

    workload: Workload
    requests: int
    vocab: int
    dtype: torch.dtype
    device: torch.device

    @property
    def rows(self) -> int:
        return self.requests * self.workload.rows_per_request

    @property
    def filters(self) -> list[Filters]:
        return list(itertools.islice(itertools.cycle(self.workload.filters), self.requests))

    def settings(self) -> dict[str, Any]:
        """The keyword arguments of `tokendraw.sample`."""
        settings = {
            name: torch.tensor(values, dtype=torch.int32 if name == "top_k" else torch.float32, device=self.device)
            for name, values in zip(Filters._fields, zip(*self.filters, strict=True), strict=True)
        }
        seed = torch.arange(self.requests, device=self.device)
        return settings | {"seed": seed, "position": torch.full_like(seed, 2 * self.workload.history)}

    def history(self) -> Tensor:
        """Each request's prompt and output, as [2, requests, history]. Low ids recur, as common words do."""
        share = torch.rand(2, self.requests, self.workload.history, generator=torch.Generator().manual_seed(0))
        return torch.pow(self.vocab, share).long().sub(1).to(self.device)

    def vocab_mask(self) -> Tensor:
        """A grammar's mask that bans every fourth token."""
        return torch.full((self.rows, -(-self.vocab // 32)), 0x77777777, dtype=torch.int32, device=self.device)

    def inputs(self, calls: int) -> list[tuple[Tensor, ...]]:
        """The positional arguments of that many calls. No two share memory."""
        source = _distinct_rows(self.vocab, self.workload.flat, self.device).to(self.dtype)
        if self.workload.call == "renorm":
            source = source.float().softmax(1)
        picks = torch.arange(calls * self.rows, device=self.device) % len(source)
        batches = [source[rows] for rows in picks.split(self.rows)]
        if self.workload.call == "verify":  # a drafter that knows each row's best token
            return [(logits, logits.argmax(1).view(self.requests, -1).roll(1, 1).int()) for logits in batches]
        if self.workload.call == "score":
            return [(logits, logits.topk(min(SCORED_IDS, self.vocab)).indices) for logits in batches]
        return [(logits,) for logits in batches]
