"""Short spellings for the tests of this layer."""

from contextlib import contextmanager
from types import SimpleNamespace

import pytest
import torch

from tokendraw_config import DpSamplingRuntimeConfig, DpSamplingTopology, SamplingBackendConfig
from tokendraw_sampling import SamplingBatchInfo, create_backend

ALL_OUTPUTS = {"enable_output_logprobs": True, "num_top_logprobs": 3, "max_kept": 4}


def make_backend(vocab_size, device="cpu", name="fused", **config):
    if name == "flashinfer":
        pytest.importorskip("flashinfer.sampling")
    sizes = {"max_bs": 16, "max_req_pool_size": 16, "max_draft_tokens_per_req": 8}
    return create_backend(SamplingBackendConfig(vocab_size=vocab_size, device=device, **sizes | config), name=name)


def step(backend, slots, logits, candidates=None, *, mask=None, greedy=False, plan=None, prepare=True, **options):
    """Sample, or verify `candidates`, from lists or tensors on any device. Returns the `SamplingResult`."""

    def on_device(values):
        return None if values is None else torch.as_tensor(values, device=backend.device)

    logits, slots = on_device(logits), on_device(slots).long()
    output = SimpleNamespace(next_token_logits=logits if logits.is_floating_point() else logits.float())
    output.logits_layout_plan = plan
    info = SamplingBatchInfo(slots, vocab_mask=on_device(mask), is_all_greedy=greedy)
    if prepare:
        backend.prepare_step(slots)
    if candidates is None:
        backend.sample(output, info, **options)
    else:
        options = {name: value if name == "commit" else on_device(value) for name, value in options.items()}
        backend.verify(output, info, on_device(candidates), **options)
    return output.sampling_result


def mask_of(allowed_per_row, vocab_size):
    words = [[0] * -(-vocab_size // 32) for _ in allowed_per_row]
    for row, allowed in zip(words, allowed_per_row, strict=True):
        for token in allowed:
            row[token // 32] |= 1 << token % 32
    return torch.tensor(words).int()


def peaked(tokens, vocab_size):
    """One row per token, in which that token is all but certain."""
    return 100 * torch.eye(vocab_size)[tokens]


def bits(result):
    """Every field of a result as lists, floats by their bit patterns."""
    return {name: value.view(torch.int32).tolist() for name, value in vars(result).items() if value is not None}


def capture(function):
    """A CUDA graph of `function`, which first runs once eagerly, and the value that each replay overwrites."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        function()
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local"):
        value = function()
    return graph, value


@contextmanager
def no_host_sync():
    torch.cuda.set_sync_debug_mode("error")
    try:
        yield
    finally:
        torch.cuda.set_sync_debug_mode("default")


def dp_runtime(rank, vocab_size, **changes):
    """Batch-DP over all ranks, with a sharded head, for up to 12 requests of 4 tokens."""
    sizes = {"vocab_size": vocab_size + -vocab_size % rank.size, "max_bucket_bs": 12, "num_tokens_per_req": 4}
    topology = DpSamplingTopology(rank.index, rank.size, rank.group, skip_all_gather=False)
    return DpSamplingRuntimeConfig(**sizes | {"enabled": True, "min_bs": 1, "topology": topology} | changes)
