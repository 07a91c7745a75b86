"""Requests with state: the pool, the sampling backends, and their tensor-parallel modes."""

from tokendraw_sampling.backends.base import SamplingBackend
from tokendraw_sampling.backends.flashinfer import FlashInferSamplingBackend
from tokendraw_sampling.backends.registry import create_backend, register_backend
from tokendraw_sampling.batch import SamplingBatchInfo, Step
from tokendraw_sampling.distributed.batch_dp import slice_dp_vocab_mask
from tokendraw_sampling.distributed.logits_exchange import LogitsExchange, gather_vocab_shards
from tokendraw_sampling.distributed.process_groups import process_group_manager
from tokendraw_sampling.screened_head import ScreenedHead

__all__ = [
    "FlashInferSamplingBackend",
    "LogitsExchange",
    "SamplingBackend",
    "SamplingBatchInfo",
    "ScreenedHead",
    "Step",
    "create_backend",
    "gather_vocab_shards",
    "process_group_manager",
    "register_backend",
    "slice_dp_vocab_mask",
]
