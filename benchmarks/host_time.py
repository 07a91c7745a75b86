"""The host's time for one eager call whose settings are tensors, and for admitting a request.

    python -m benchmarks.host_time

The rows are so short that a GPU keeps up with the host. On the CPU the time includes the little work they need.
"""

import random
import statistics
import timeit
from collections.abc import Callable
from functools import partial
from types import SimpleNamespace
from typing import Any

import torch

import tokendraw
from tokendraw.bench.inputs import Case
from tokendraw.bench.measure import describe_machine
from tokendraw.bench.ours import tokendraw_call
from tokendraw.bench.report import markdown_table
from tokendraw.bench.workloads import PENALTIES, TOP_LOGPROBS, WORKLOADS
from tokendraw_execution.reference.loading import choose_device

CALLS = 200  # fewer than fill the launch queue, where the host would wait for the GPU
SHORT_VOCAB = 32
REAL_VOCAB, PROMPT_LENGTH = 151_936, 4000  # an admission's work grows with both

Calls = dict[str, Callable[[], object]]


def _case(workload: str, device: torch.device) -> Case:
    return Case(WORKLOADS[workload], 8 if device.type == "cuda" else 1, SHORT_VOCAB, torch.bfloat16, device)


def _backend(case: Case, vocab: int, **config: Any) -> tokendraw.SamplingBackend:
    config |= dict(max_bs=case.requests, max_req_pool_size=case.requests, max_draft_tokens_per_req=case.rows)
    return tokendraw.create_backend(tokendraw.SamplingBackendConfig(vocab_size=vocab, device=case.device, **config))


def _params(case: Case, **more: Any) -> tokendraw.SamplingParams:
    return tokendraw.SamplingParams(**case.filters[0]._asdict(), **more)


def stateless_calls(device: torch.device) -> Calls:
    cases = {name: _case(name, device) for name in ("top_k_top_p", "verify", "renorm")}
    sample, verify, renorm = (partial(tokendraw_call(case), *case.inputs(1)[0]) for case in cases.values())
    unseeded = partial(sample, seed=None, position=None)
    return {"sample": sample, "sample, no seed": unseeded, "verify": verify, "renorm": renorm}


def steps(device: torch.device) -> Calls:
    case, drafted = _case("top_k_top_p", device), _case("verify", device)
    plain, busy = _backend(drafted, SHORT_VOCAB), _backend(case, SHORT_VOCAB, num_top_logprobs=TOP_LOGPROBS)
    for slot in range(case.requests):
        plain.admit(slot, _params(case))
        busy.admit(slot, _params(case, **PENALTIES))
    (logits,), (draft_logits, candidates) = case.inputs(1)[0], drafted.inputs(1)[0]
    slots, mask = torch.arange(case.requests, device=device), case.vocab_mask()
    output, batch = SimpleNamespace(next_token_logits=logits), tokendraw.SamplingBatchInfo(slots, mask)
    return {
        "backend.step": partial(plain.step, logits, slots),
        "backend.step, 3 drafts": partial(plain.step, draft_logits, slots, candidates=candidates),
        "backend.step, penalties, mask, logprobs": partial(busy.step, logits, slots, vocab_mask=mask),
        "backend.sample, the same": partial(busy.sample, output, batch),
    }


def admissions(device: torch.device) -> Calls:
    case = _case("top_k_top_p", device)
    backend, prompt = _backend(case, REAL_VOCAB), random.Random(0).choices(range(REAL_VOCAB), k=PROMPT_LENGTH)
    return {
        "admit, 4,000 ids": partial(backend.admit, 0, _params(case), prompt),
        "admit, 4,000 ids, penalties": partial(backend.admit, 0, _params(case, **PENALTIES), prompt),
    }


def main(rounds: int = 25) -> None:
    device = choose_device(None)
    drain = torch.get_device_module(device).synchronize
    lines = [["call", "host time"]]
    for name, call in (stateless_calls(device) | steps(device) | admissions(device)).items():
        seconds = timeit.repeat(call, drain, number=CALLS, repeat=rounds)
        lines.append([name, f"{1e6 * statistics.median(seconds) / CALLS:.1f}"])
    print(f"Microseconds per call. {describe_machine(device)}\n\n{markdown_table(lines)}")


if __name__ == "__main__":
    main()
