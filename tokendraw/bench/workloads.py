"""What the benchmark times. Plain data, so that `--help` can list it without importing torch."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

PENALTIES = {"repetition_penalty": 1.1, "frequency_penalty": 0.2, "presence_penalty": 0.1}
TOP_LOGPROBS = 5
SCORED_IDS = 128  # each row's best, as in distillation
# What a front end for fiction turns on.
STORY: dict[str, Any] = {
    "repetition_penalty": 1.1,
    "penalty_window": 64,
    "dry_multiplier": 0.8,
    "xtc_probability": 0.5,
    "banned_sequences": [(first, first + 1) for first in range(32)],
}


class Filters(NamedTuple):
    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    min_p: float = 0.0


@dataclass(frozen=True)
class Workload:
    title: str
    filters: tuple[Filters, ...]  # the requests of a batch take these in turn
    call: Literal["sample", "verify", "score", "stateful", "story", "renorm"] = "sample"
    flat: bool = False  # Gaussian logits, whose nucleus is most of the vocabulary
    rows_per_request: int = 1
    history: int = 256  # tokens in each request's prompt, and again in its output
    logprobs: int | None = None  # this and the next as in `sample`
    max_kept: int | None = None


_GREEDY, _PLAIN, _NUCLEUS, _MIN_P = Filters(temperature=0), Filters(), Filters(top_p=0.95), Filters(min_p=0.05)
_CHAT = Filters(temperature=0.7, top_k=50, top_p=0.9)

WORKLOADS = {
    "greedy": Workload("Greedy", (_GREEDY,)),
    "temperature": Workload("No filter", (_PLAIN,)),
    "top_k_top_p": Workload("Top-k 50, top-p 0.9", (_CHAT,)),
    "top_p": Workload("Top-p 0.95", (_NUCLEUS,)),
    "min_p": Workload("Min-p 0.05", (_MIN_P,)),
    "flat_top_p": Workload("Top-p 0.95, flat logits", (_NUCLEUS,), flat=True),
    "mixed": Workload("Mixed settings", (_NUCLEUS, _CHAT, _GREEDY, _PLAIN, _MIN_P, Filters(top_k=1000))),
    "stateful": Workload("Penalties, mask, logprobs", (_CHAT,), call="stateful", logprobs=TOP_LOGPROBS),
    "verify": Workload("Verify 3 drafts", (_CHAT,), call="verify", rows_per_request=4),
    "renorm": Workload("Renormalise, in float32", (Filters(top_k=50, top_p=0.9), Filters(top_p=0.9)), call="renorm"),
    "logprob": Workload("No filter, with logprob", (_PLAIN,), logprobs=0),
    "rollout": Workload("Top-p, logprob, kept set", (_NUCLEUS,), logprobs=0, max_kept=256),
    "top_logprobs": Workload("Top 20 logprobs", (_CHAT,), logprobs=20),
    "score": Workload(f"Score {SCORED_IDS} ids", (_PLAIN,), call="score"),
    "story": Workload("DRY, XTC, sequences", (_MIN_P,), call="story", history=2048),
}
