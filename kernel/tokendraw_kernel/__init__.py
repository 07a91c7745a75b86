"""Stateless ops on tensors, and the per-slot tensors that the sampling kernel reads."""

from .gather import gather_and_expand_scalars
from .min_p import min_p_renorm_prob
from .platform import current_platform
from .renorm import fused_topk_topp_renorm, fused_topk_topp_workspace_size
from .results import SamplingError, SamplingResult, ScoreResult, Status
from .state import RequestState
from .stateless import sample, score, verify

__all__ = [
    "RequestState",
    "SamplingError",
    "SamplingResult",
    "ScoreResult",
    "Status",
    "current_platform",
    "fused_topk_topp_renorm",
    "fused_topk_topp_workspace_size",
    "gather_and_expand_scalars",
    "min_p_renorm_prob",
    "sample",
    "score",
    "verify",
]
