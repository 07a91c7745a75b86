"""Requests with state: the pool, the sampling backends, and their tensor-parallel modes."""

from tokendraw_sampling.backend import SamplingBackend
from tokendraw_sampling.batch import SamplingBatchInfo
from tokendraw_sampling.batch_dp import slice_dp_vocab_mask
from tokendraw_sampling.flashinfer_backend import FlashInferSamplingBackend
from tokendraw_sampling.logits_exchange import LogitsExchange, gather_vocab_shards
from tokendraw_sampling.process_groups import process_group_manager
from tokendraw_sampling.registry import create_backend

__all__ = [
    "FlashInferSamplingBackend",
    "LogitsExchange",
    "SamplingBackend",
    "SamplingBatchInfo",
    "create_backend",
    "gather_vocab_shards",
    "process_group_manager",
    "slice_dp_vocab_mask",
]
