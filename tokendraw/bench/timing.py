"""Microseconds per call, on a GPU or the CPU."""

import functools
import statistics
import time
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Call = Callable[..., object]
Inputs = Sequence[tuple[Tensor, ...]]

_ROUNDS = 7
_CPU_SECONDS = 0.3  # once a measurement has taken this long, it starts no more rounds


def calls_per_round(rows: int, device: torch.device) -> int:
    """Enough calls that a small batch meets many different rows, and few enough that a large one fits in memory."""
    return max(2, min(32, 1024 // rows)) if device.type == "cuda" else max(1, 16 // rows)


def microseconds(call: Call, inputs: Inputs) -> float:
    """The median, over rounds of one call on each input, of the time per call.

    On a GPU a round is the replay of one CUDA graph, from a cold L2 cache, so the host's time does not count.
    """
    device = inputs[0][0].device
    if device.type == "cuda":
        with torch.cuda.device(device):
            return statistics.median(_gpu_rounds(call, inputs, device)) / len(inputs)
    return statistics.median(_cpu_rounds(call, inputs)) / len(inputs)


def microseconds_on_copies(call: Call, row: Tensor, requests: int) -> float:
    """The time per call on a batch that holds `row` once for each request."""
    return microseconds(call, [(row.repeat(requests, 1),) for _ in range(calls_per_round(requests, row.device))])


def read_once_microseconds(size: int, device: torch.device) -> float:
    """The least time that any call on `size` bytes of a GPU could take: one launch, and one read at full bandwidth."""
    launch, bytes_per_microsecond = _gpu_limits(device)
    return launch + size / bytes_per_microsecond


@functools.cache
def _gpu_limits(device: torch.device) -> tuple[float, float]:
    filler = _cache_filler(device)
    launch = microseconds(Tensor.neg_, [(filler[:1],)] * 64)
    return launch, filler.nbytes / microseconds(Tensor.sum, [(filler,)] * 4)


@functools.cache
def _cache_filler(device: torch.device) -> Tensor:
    # Reading it also keeps the GPU busy while the host submits the graph.
    roomy = torch.cuda.get_device_properties(device).total_memory >= 2**34
    return torch.rand(2**28 if roomy else 2**26, device=device)


@functools.cache
def _capture_stream(device: torch.device) -> torch.cuda.Stream:
    return torch.cuda.Stream(device)


def _gpu_rounds(call: Call, inputs: Inputs, device: torch.device) -> list[float]:
    graph, stream = torch.cuda.CUDAGraph(), _capture_stream(device)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        call(*inputs[0])  # compiles kernels and makes the stream's workspaces, outside the capture
    with torch.cuda.graph(graph, stream=stream):
        for arguments in inputs:
            call(*arguments)
    graph.replay()
    spans = [(torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)) for _ in range(_ROUNDS)]
    for before, after in spans:
        _cache_filler(device).sum()
        before.record()
        graph.replay()
        after.record()
    torch.cuda.synchronize()
    return [1e3 * before.elapsed_time(after) for before, after in spans]


def _cpu_rounds(call: Call, inputs: Inputs) -> list[float]:
    call(*inputs[0])
    rounds: list[float] = []
    while len(rounds) < _ROUNDS and sum(rounds) < 1e6 * _CPU_SECONDS:
        start = time.perf_counter()
        for arguments in inputs:
            call(*arguments)
        rounds.append(1e6 * (time.perf_counter() - start))
    return rounds
