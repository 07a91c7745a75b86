"""The runner's settings."""

from dataclasses import dataclass

from tokendraw_config import checks
from tokendraw_config.choices import LogprobsMode
from tokendraw_config.limits import MAX_DRAFT_TOKENS, MAX_KEPT, MAX_TOP_LOGPROBS


@dataclass(frozen=True, kw_only=True)
class RunnerConfig:
    """What is fixed for a runner's life. Sampling settings belong to each request."""

    max_batch_size: int = 8  # requests decoded together; the rest wait
    max_length: int = 2048  # prompt plus output, capped by the model's context
    draft_lookup: bool = False  # draft by prompt lookup
    draft_tokens: int = 4  # drafts per step, if there is a drafter
    backend: str = "fused"
    logprobs: int | None = None  # 0 records each token's logprob; N adds its N best alternatives
    logprobs_mode: LogprobsMode = "raw"
    max_kept: int | None = None  # 0 records the size of each token's kept set; N adds its N best ids
    report_on_request: bool = False  # `logprobs` and `max_kept` are only the most that a request's params may ask for
    dp_sampling: bool = False  # Batch-DP among the ranks that share the LM head
    cuda_graphs: bool = True
    screen_head: bool = False  # draw through a `ScreenedHead`

    def __post_init__(self) -> None:
        checked = {
            "max_batch_size": checks.integer("max_batch_size", self.max_batch_size, 1),
            "max_length": checks.integer("max_length", self.max_length, 2),
            "draft_lookup": checks.flag("draft_lookup", self.draft_lookup),
            "draft_tokens": checks.integer("draft_tokens", self.draft_tokens, 1, MAX_DRAFT_TOKENS - 1),
            "logprobs": None
            if self.logprobs is None
            else checks.integer("logprobs", self.logprobs, 0, MAX_TOP_LOGPROBS),
            "max_kept": None if self.max_kept is None else checks.integer("max_kept", self.max_kept, 0, MAX_KEPT),
            "report_on_request": checks.flag("report_on_request", self.report_on_request),
            "dp_sampling": checks.flag("dp_sampling", self.dp_sampling),
            "screen_head": checks.flag("screen_head", self.screen_head),
            "cuda_graphs": checks.flag("cuda_graphs", self.cuda_graphs),
        }
        for name, value in checked.items():
            object.__setattr__(self, name, value)
