"""How plain torch and FlashInfer serve each workload. Where there are several routes, the fastest counts.

Rivals get every shortcut that knowing the batch's settings on the host allows, and need no seed per request.
Neither has penalties, masks or a check of drafts against drawn tokens, so for both those steps are torch ops.
So are logprobs. Neither has DRY or XTC, so the story has no rival.
"""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from tokendraw.bench.inputs import Case
from tokendraw.bench.timing import Call
from tokendraw.bench.workloads import PENALTIES, Workload

Step = Callable[[Tensor], Tensor]


class _RowSettings:
    """Settings for each row. Greedy is top-k 1, and top-k is off at the vocabulary size."""

    def __init__(self, case: Case) -> None:
        per_row = {name: x.repeat_interleave(case.workload.rows_per_request) for name, x in case.settings().items()}
        greedy = per_row["temperature"] == 0
        self.temperature = per_row["temperature"].masked_fill(greedy, 1)
        self.top_k = per_row["top_k"].masked_fill(per_row["top_k"] == 0, case.vocab).masked_fill(greedy, 1)
        self.top_p, self.min_p = per_row["top_p"], per_row["min_p"]
        self.rng = {"seed": per_row["seed"][:1], "offset": per_row["position"][:1]}
        self.all_greedy = bool(greedy.all())
        self.largest_k = min(int(self.top_k.max()), case.vocab)
        self.uses_top_k, self.uses_top_p = bool((self.top_k < case.vocab).any()), bool((self.top_p < 1).any())
        self.uses_min_p, self.uses_temperature = bool(self.min_p.any()), bool((self.temperature != 1).any())

    def scale(self, logits: Tensor) -> Tensor:
        return logits / self.temperature[:, None] if self.uses_temperature else logits

    def cut_min_p(self, probs: Tensor) -> Tensor:
        return probs * (probs >= self.min_p[:, None] * probs.amax(1, keepdim=True)) if self.uses_min_p else probs

    def cut_sorted(self, probs: Tensor) -> Tensor:
        """Top-k and top-p on rows in descending order."""
        if self.uses_top_k:
            probs = probs * (torch.arange(probs.shape[1], device=probs.device) < self.top_k[:, None])
        mass = probs.cumsum(1)
        return probs.masked_fill(mass - probs > self.top_p[:, None] * mass[:, -1:], 0)


def torch_routes(case: Case) -> dict[str, Call]:
    s = _RowSettings(case)

    def race(probs: Tensor) -> Tensor:
        return (s.cut_min_p(probs) / torch.empty_like(probs).exponential_()).argmax(1, keepdim=True)

    def draw_sorted(logits: Tensor) -> Tensor:
        best, ids = logits.topk(s.largest_k) if s.largest_k < case.vocab else logits.sort(descending=True)
        return ids.gather(1, race(s.cut_sorted(s.scale(best).softmax(1, torch.float32))))

    def renorm(probs: Tensor) -> Tensor:
        best, ids = probs.topk(s.largest_k) if s.largest_k < case.vocab else probs.sort(descending=True)
        kept = s.cut_sorted(best)
        return torch.zeros_like(probs).scatter_(1, ids, kept / kept.sum(1, keepdim=True))

    if case.workload.call == "score":
        return {"log_softmax": lambda logits, ids: logits.log_softmax(1, torch.float32).gather(1, ids)}
    if case.workload.call == "renorm":
        return {"sort": renorm}
    if s.all_greedy:
        return _complete(case, {"argmax": lambda logits: logits.argmax(1)})
    if s.uses_top_k or s.uses_top_p:
        return _complete(case, {"topk" if s.largest_k < case.vocab else "sort": draw_sorted})
    return _complete(case, {"softmax": lambda logits: race(s.scale(logits).softmax(1, torch.float32))})


def flashinfer_routes(case: Case, *, fast_top_k: bool) -> dict[str, Call]:
    from flashinfer import sampling

    s = _RowSettings(case)
    if case.workload.call == "renorm":
        top_k, top_p = sampling.top_k_renorm_probs, sampling.top_p_renorm_probs
        return {"renorm_probs": lambda probs: top_p(top_k(probs, s.top_k), s.top_p)}
    if s.all_greedy or case.workload.call == "score":  # it leaves those to torch
        return {}

    def from_probs(logits: Tensor) -> Tensor:
        probs = sampling.softmax(logits, s.temperature)
        tokens: Tensor
        if s.uses_top_k:  # its joint order is the faster one, though it keeps a little more than ours
            tokens = sampling.top_k_top_p_sampling_from_probs(
                s.cut_min_p(probs), s.top_k, s.top_p, filter_apply_order="joint", **s.rng
            )
        elif s.uses_top_p:
            tokens = sampling.top_p_sampling_from_probs(s.cut_min_p(probs), s.top_p, **s.rng)
        elif s.uses_min_p:
            tokens = sampling.min_p_sampling_from_probs(probs, s.min_p, **s.rng)
        else:
            tokens = sampling.sampling_from_probs(probs, **s.rng)
        return tokens

    draws: dict[str, Step] = {"from_probs": from_probs}
    if not (s.uses_top_k or s.uses_top_p or s.uses_min_p):
        draws["from_logits"] = lambda logits: sampling.sampling_from_logits(s.scale(logits), **s.rng)
    elif fast_top_k and s.largest_k < case.vocab and not s.uses_min_p:
        divisor = s.temperature[:, None].to(case.dtype)  # spares it a float32 copy of the logits
        draws["from_logits"] = lambda logits: sampling.top_k_top_p_sampling_from_logits(
            logits / divisor, s.top_k, s.top_p, top_k_max=s.largest_k, **s.rng
        )
    return _complete(case, draws)


def _complete(case: Case, draws: dict[str, Step]) -> dict[str, Call]:
    """Add what the workload needs around a draw."""
    if case.workload.call == "verify":
        return {name: partial(_verify, draw) for name, draw in draws.items()}
    if case.workload.call == "stateful":
        return {name: _stateful(draw, case) for name, draw in draws.items()}
    if case.workload.call == "story":
        return {}
    if case.workload.logprobs is not None:
        return {name: partial(_draw_and_report, draw, case.workload) for name, draw in draws.items()}
    return dict(draws)


def _draw_and_report(draw: Step, workload: Workload, logits: Tensor) -> tuple[Tensor, Tensor, object]:
    return _report(draw(logits), workload, logits)


def _report(tokens: Tensor, workload: Workload, logits: Tensor) -> tuple[Tensor, Tensor, object]:
    """Raw logprobs only. The best tokens stand for a kept set: finding where it ends is not charged, nor is a rank."""
    tokens, logprobs = tokens.view(-1, 1), logits.log_softmax(1, torch.float32)
    listed = min(max(workload.logprobs or 0, workload.max_kept or 0), logits.shape[1])
    return tokens, logprobs.gather(1, tokens.long()), logprobs.topk(listed) if listed else None


def _verify(draw: Step, logits: Tensor, candidates: Tensor) -> tuple[Tensor, Tensor]:
    tokens = draw(logits).view_as(candidates)
    return tokens, 1 + (tokens[:, :-1] == candidates[:, 1:]).cumprod(1).sum(1)


def _stateful(draw: Step, case: Case) -> Call:
    """Penalises only the history's columns. Unpacking the mask and recording the new token are not charged."""
    prompts, outputs = case.history()
    seen = torch.cat([prompts, outputs], 1)
    counts = (seen[:, :, None] == outputs[:, None]).sum(2)
    discount = PENALTIES["frequency_penalty"] * counts + PENALTIES["presence_penalty"] * (counts > 0)
    repetition = PENALTIES["repetition_penalty"]
    ids = torch.arange(case.vocab, device=case.device)
    banned = case.vocab_mask()[:, ids // 32].bitwise_right_shift((ids % 32).int()) & 1 == 0

    def step(logits: Tensor) -> tuple[Tensor, Tensor, object]:
        adjusted = logits.masked_fill(banned, -math.inf)
        old = adjusted.gather(1, seen)
        new = torch.where(old > 0, old / repetition, old * repetition) - discount
        return _report(draw(adjusted.scatter_(1, seen, new.to(logits.dtype))), case.workload, logits)

    return step
