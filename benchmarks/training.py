"""Time and memory of the logprobs for training, beside plain torch and the least that the work could take.

python -m benchmarks.training
"""

import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import tokendraw
from tokendraw.bench.inputs import realistic_logits
from tokendraw.bench.measure import describe_machine
from tokendraw.bench.report import markdown_table
from tokendraw_execution.reference.loading import choose_device

TEMPERATURE, TOP_P, MAX_KEPT = 0.9, 0.95, 64
DISTINCT_ROWS = 256  # which the batch repeats
ROUNDS = 7

Results = Callable[[], tuple[Tensor, ...]]


def cost(call: Callable[[], object], device: torch.device) -> tuple[float, float]:
    """The median milliseconds of an eager call, and on a GPU the megabytes that it takes beyond what it returns."""
    times, megabytes = [], 0.0
    for _ in range(1 + ROUNDS):
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats()
            torch.cuda.synchronize()
        start = time.perf_counter()
        result = call()
        if device.type == "cuda":
            torch.cuda.synchronize()
        times.append(1e3 * (time.perf_counter() - start))
        if device.type == "cuda":
            megabytes = (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / 1e6
        del result
    return statistics.median(times[1:]), megabytes


def step(results: Results, leaves: list[Tensor]) -> tuple[Tensor, ...]:
    with torch.set_grad_enabled(bool(leaves)):
        outputs = results()
    return torch.autograd.grad(outputs, leaves, [torch.ones_like(each) for each in outputs]) if leaves else outputs


def ours(function: Callable[..., tokendraw.LogprobResult], *inputs: Tensor, kept_ids: Tensor | None = None) -> Results:
    def results() -> tuple[Tensor, ...]:
        found = function(*inputs, temperature=TEMPERATURE, kept_ids=kept_ids, entropy=kept_ids is None)
        return (found.logprob,) if found.entropy is None else (found.logprob, found.entropy)

    return results


def plain(logits: Callable[[], Tensor], ids: Tensor, kept_ids: Tensor | None = None) -> Results:
    def results() -> tuple[Tensor, ...]:
        x = logits()
        if kept_ids is not None:
            kept = x.gather(1, kept_ids.clamp(min=0)).float().masked_fill(kept_ids < 0, -torch.inf) / TEMPERATURE
            return (x.gather(1, ids[:, None])[:, 0].float() / TEMPERATURE - kept.logsumexp(1),)
        logprobs = (x.float() / TEMPERATURE).log_softmax(1)
        return logprobs.gather(1, ids[:, None])[:, 0], -torch.linalg.vecdot(logprobs.exp(), logprobs)

    return results


def realistic_head(tokens: int, vocab: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Hidden states at right angles to each other, and a weight that gives each a realistic row."""
    distinct = min(DISTINCT_ROWS, width)
    states = torch.linalg.qr(torch.randn(width, distinct, device=device)).Q.T
    weight = realistic_logits(distinct, vocab, device).T @ states
    return states[torch.arange(tokens, device=device) % distinct].bfloat16(), weight.bfloat16()


def main(vocab: int = 151_936) -> None:
    device = choose_device(None)
    tokens, width = (8192, 2048) if device.type == "cuda" else (64, 256)
    torch.manual_seed(0)
    hidden, weight = realistic_head(tokens, vocab, width, device)
    drawn = tokendraw.sample(hidden @ weight.T, temperature=TEMPERATURE, top_p=TOP_P, max_kept=MAX_KEPT)
    assert drawn.kept_ids is not None
    kept_ids = drawn.kept_ids.long()
    ids = kept_ids[:, 0].contiguous()
    logits, logit_ids = hidden[: tokens // 2] @ weight.T, ids[: tokens // 2]

    def product() -> Tensor:
        return hidden @ weight.T

    floors = (logits.view(torch.float32).sum, product, partial(torch.zeros_like, weight))
    read, multiply, clear = (cost(floor, device)[0] for floor in floors)
    for leaf in (logits, hidden, weight):
        leaf.requires_grad_()
    from_logits = ours(tokendraw.logprobs, logits, logit_ids), plain(lambda: logits, logit_ids)
    from_hidden = ours(tokendraw.linear_logprobs, hidden, weight, ids), plain(product, ids)
    replayed = ours(tokendraw.linear_logprobs, hidden, weight, ids, kept_ids=kept_ids), plain(product, ids, kept_ids)
    cases: dict[str, tuple[tuple[Results, Results], list[Tensor], float]] = {
        "From logits": (from_logits, [], read),
        "From logits, with the gradient": (from_logits, [logits], 3 * read),
        "From hidden states": (from_hidden, [], multiply),
        "From hidden states, with the gradients": (from_hidden, [hidden, weight], 4 * multiply),
        "The same, replaying kept sets": (replayed, [hidden, weight], clear),
    }
    lines = [["call", "floor", "tokendraw", "plain torch"]]
    for name, (routes, leaves, floor) in cases.items():
        costs = (cost(partial(step, route, leaves), device) for route in routes)
        lines.append([name, f"{floor:.2f}", *(f"{ms:.2f} ({megabytes:,.0f})" for ms, megabytes in costs)])
    print(
        f"Milliseconds (and a GPU's megabytes) for {tokens // 2:,} rows of {vocab:,} bfloat16 logits, or {tokens:,} "
        f"hidden states of {width:,}. {describe_machine(device)}\n\n{markdown_table(lines)}"
    )


if __name__ == "__main__":
    main()
