"""Stateless ops on tensors, and the per-slot tensors that the sampling kernel reads."""

from tokendraw_kernel.ops.gather import gather_and_expand_scalars
from tokendraw_kernel.ops.logprobs import linear_logprobs, logprobs
from tokendraw_kernel.ops.min_p import min_p_renorm_prob
from tokendraw_kernel.ops.renorm import fused_topk_topp_renorm, fused_topk_topp_workspace_size
from tokendraw_kernel.ops.sampling import sample, score, verify
from tokendraw_kernel.platform import current_platform
from tokendraw_kernel.results import LogprobResult, SamplingError, SamplingResult, ScoreResult, Status
from tokendraw_kernel.state.request_state import RequestState

__all__ = [
    "LogprobResult",
    "RequestState",
    "SamplingError",
    "SamplingResult",
    "ScoreResult",
    "Status",
    "current_platform",
    "fused_topk_topp_renorm",
    "fused_topk_topp_workspace_size",
    "gather_and_expand_scalars",
    "linear_logprobs",
    "logprobs",
    "min_p_renorm_prob",
    "sample",
    "score",
    "verify",
]
