"""How time grows at ten times the vocabulary and at ten times the rows. Up to 10x is no faster than the input.

python -m benchmarks.scaling
"""

from functools import partial

import torch

import tokendraw
from tokendraw.bench.inputs import Case
from tokendraw.bench.measure import describe_machine
from tokendraw.bench.ours import time_tokendraw
from tokendraw.bench.report import markdown_table
from tokendraw.bench.timing import microseconds_on_copies
from tokendraw.bench.workloads import WORKLOADS
from tokendraw_execution.reference.loading import choose_device


def time_scoring_every_id(requests: int, vocab: int, device: torch.device) -> float:
    row = torch.randn(vocab, generator=torch.Generator().manual_seed(0)).to(device, torch.bfloat16)
    ids = torch.arange(vocab, device=device).repeat(requests, 1)
    return microseconds_on_copies(partial(tokendraw.score, token_ids=ids), row, requests)


def main(vocab: int = 151_936) -> None:
    device = choose_device(None)
    lines = [["workload", "requests", "microseconds", "10x vocabulary", "10x rows"]]
    for name in ("greedy", "temperature", "top_k_top_p", "top_p", "flat_top_p", "mixed", "verify"):
        for requests in (8, 128) if device.type == "cuda" else (1,):
            sizes = [(requests, vocab), (requests, 10 * vocab), (10 * requests, vocab)]
            base, *grown = (time_tokendraw(Case(WORKLOADS[name], *size, torch.bfloat16, device)) for size in sizes)
            lines.append([name, str(requests), f"{base:.1f}", *(f"{time / base:.1f}x" for time in grown)])
    sizes = [(1, vocab // 10), (1, vocab), (10, vocab // 10)]
    base, *grown = (time_scoring_every_id(*size, device) for size in sizes)
    lines.append([f"score all {vocab // 10:,} ids", "1", f"{base:.1f}", *(f"{time / base:.1f}x" for time in grown)])
    print(f"From a vocabulary of {vocab:,} in bfloat16. {describe_machine(device)}\n\n{markdown_table(lines)}")


if __name__ == "__main__":
    main()
