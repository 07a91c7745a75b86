"""One CPU thread: common calls with each instruction set that the processor has, against plain torch.

python -m benchmarks.cpu_vs_torch
"""

from functools import partial

import torch
from torch import Tensor

import tokendraw
from tokendraw.bench.inputs import realistic_logits
from tokendraw.bench.measure import describe_machine
from tokendraw.bench.report import markdown_table
from tokendraw.bench.timing import Call, microseconds
from tokendraw_kernel import _C

ROWS = 16


def draw(probs: Tensor) -> Tensor:
    """By the running sum, which on a CPU is several times as fast as `torch.multinomial`."""
    sums = probs.cumsum(1)
    return torch.searchsorted(sums, torch.rand(len(sums), 1) * sums[:, -1:])


def draw_from_nucleus(descending: tuple[Tensor, Tensor], temperature: float, top_p: float) -> Tensor:
    best, ids = descending
    probs = (best.float() / temperature).softmax(1)
    return ids.gather(1, draw(probs * (probs.cumsum(1) - probs < top_p)))


def draw_with_logprob(logits: Tensor) -> tuple[Tensor, Tensor]:
    probs = logits.softmax(1, torch.float32)
    tokens = draw(probs)
    return tokens, probs.gather(1, tokens).log()


def workloads(ids: Tensor) -> dict[str, tuple[Call, Call]]:
    """tokendraw's call and torch's, each a function of the logits. Only tokendraw's logprobs come with ranks."""
    sample = partial(tokendraw.sample, seed=1, position=0)
    return {
        "Greedy": (partial(sample, temperature=0), lambda x: x.argmax(1)),
        "No filter": (sample, lambda x: draw(x.softmax(1, torch.float32))),
        "Top-k 50, top-p 0.9": (
            partial(sample, temperature=0.7, top_k=50, top_p=0.9),
            lambda x: draw_from_nucleus(x.topk(50), temperature=0.7, top_p=0.9),
        ),
        "Top-p 0.95": (
            partial(sample, top_p=0.95),
            lambda x: draw_from_nucleus(x.sort(descending=True), temperature=1.0, top_p=0.95),
        ),
        "A token with its logprob": (partial(sample, logprobs=0), draw_with_logprob),
        "Score one id": (lambda x: tokendraw.score(x, ids), lambda x: x.log_softmax(1, torch.float32).gather(1, ids)),
    }


def main(vocab: int = 151_936) -> None:
    torch.set_num_threads(1)
    cpu, instruction_sets = torch.device("cpu"), _C.instruction_sets()
    lines = [["workload", "dtype", *instruction_sets, "torch", "lead"]]
    for dtype in ("bfloat16", "float32"):
        logits = realistic_logits(ROWS, vocab, cpu).to(getattr(torch, dtype))
        for name, (ours, theirs) in workloads(logits.argmax(1, keepdim=True)).items():
            times = [microseconds(theirs, [(logits,)]) / ROWS]
            for instruction_set in reversed(instruction_sets):  # which leaves the best in use
                _C.use_instruction_set(instruction_set)
                times.insert(0, microseconds(ours, [(logits,)]) / ROWS)
            lines.append([name, dtype, *(f"{time:,.0f}" for time in times), f"{times[-1] / times[0]:.1f}x"])
    print(f"Microseconds per row of {vocab:,}, in batches of {ROWS}. {describe_machine(cpu)}\n")
    print(markdown_table(lines))


if __name__ == "__main__":
    main()
