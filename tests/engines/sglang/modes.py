"""The ways in which the plugged-in engine is started."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tests.engines.sglang import models, workload


@dataclass
class Mode:
    options: dict = field(default_factory=dict)
    variables: dict = field(default_factory=dict)
    save_drafter: Callable | None = None
    groups: dict = field(default_factory=lambda: workload.EVERYTHING)


_RETRACTING = {"SGLANG_TEST_RETRACT": "1"}  # the engine's own switch, which retracts a request every few steps
_EAGLE = {"speculative_algorithm": "EAGLE", "speculative_num_steps": 3}

# Scheduling overlaps with the model unless a mode turns that off, as pipelines do, and EAGLE and n-grams on a CPU.
MODES = {
    "plain": Mode(
        groups=workload.EVERYTHING | workload.WITHOUT_DRAFTS | workload.SAMPLED_WITHOUT_DRAFTS | workload.PROBE
    ),
    "chunks and retraction": Mode({"chunked_prefill_size": 16, "enable_mixed_chunk": True}, _RETRACTING),
    "two ranks": Mode({"tp_size": 2, "disable_overlap_schedule": True, "grammar_backend": "llguidance"}),
    "DP attention": Mode({"tp_size": 2, "attn_dp_size": 2}),
    "two stages": Mode({"pp_size": 2}),
    "n-gram trees": Mode({"speculative_algorithm": "NGRAM", "speculative_num_draft_tokens": 6}),
    "EAGLE chains": Mode(
        _EAGLE
        | {"speculative_eagle_topk": 1, "speculative_num_draft_tokens": 4}
        | {"speculative_use_rejection_sampling": True},
        save_drafter=models.save_eagle,
    ),
    # The engine builds each tree in Triton's interpreter, which is slow.
    "EAGLE trees": Mode(
        _EAGLE | {"speculative_eagle_topk": 2, "speculative_num_draft_tokens": 6},
        save_drafter=models.save_eagle,
        groups={"seeded": workload.EVERYTHING["seeded"]},
    ),
    "DFLASH on two ranks": Mode(
        {"speculative_algorithm": "DFLASH", "speculative_draft_attention_backend": "torch_native", "tp_size": 2},
        _RETRACTING,
        models.save_dflash,
    ),
}


def modes_with(group):
    return [name for name, mode in MODES.items() if group in mode.groups]
