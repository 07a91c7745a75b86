"""How tokendraw serves each workload."""

from functools import partial
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from tokendraw.bench.inputs import Case
from tokendraw.bench.timing import Call, calls_per_round, microseconds
from tokendraw.bench.workloads import PENALTIES, STORY
from tokendraw_config import SamplingBackendConfig, SamplingParams
from tokendraw_kernel import fused_topk_topp_renorm, sample, score, verify
from tokendraw_sampling import SamplingBatchInfo, create_backend


def tokendraw_call(case: Case) -> Call:
    """A function of one of `case.inputs`."""
    settings = case.settings()
    match case.workload.call:
        case "sample":
            return partial(sample, **settings, logprobs=case.workload.logprobs, max_kept=case.workload.max_kept)
        case "verify":
            return partial(verify, **settings)
        case "score":
            return score
        case "renorm":
            return partial(fused_topk_topp_renorm, top_ks=settings["top_k"], top_ps=settings["top_p"])
        case "stateful":
            return _backend_step(case, PENALTIES, case.vocab_mask())
        case "story":
            return _backend_step(case, STORY, mask=None)


def time_tokendraw(case: Case) -> float:
    """Microseconds per call."""
    return microseconds(tokendraw_call(case), case.inputs(calls_per_round(case.rows, case.device)))


def _backend_step(case: Case, edits: dict[str, Any], mask: Tensor | None) -> Call:
    config = SamplingBackendConfig(
        vocab_size=case.vocab,
        max_bs=case.requests,
        max_req_pool_size=case.requests,
        device=case.device,
        enable_output_logprobs=case.workload.logprobs is not None,
        num_top_logprobs=case.workload.logprobs or 0,
    )
    backend = create_backend(config)
    prompts, outputs = case.history().tolist()
    for slot, filters in enumerate(case.filters):
        params = SamplingParams.from_dict(filters._asdict() | edits | {"seed": slot})
        backend.admit(slot, params, prompt_ids=prompts[slot], output_ids=outputs[slot])
    slots = torch.arange(case.requests, dtype=torch.int32, device=case.device)
    batch = SamplingBatchInfo(req_pool_indices=slots, vocab_mask=mask)
    return lambda logits: backend.sample(SimpleNamespace(next_token_logits=logits), batch)
