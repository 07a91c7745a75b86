"""Runs a job where its logits are: on the CPU's threads, or on the current stream of their GPU."""

import contextlib
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from tokendraw_config import checks as rules
from tokendraw_kernel import _C
from tokendraw_kernel._native.call import Call

_CPU = -1  # as a device index


@contextlib.contextmanager
def forced_schedule(cluster: int | None = None) -> Iterator[None]:
    """Overrides the launcher's choice, for tests and tuning. No schedule changes a bit of any result."""
    before = _C.force_cluster(0 if cluster is None else rules.integer("cluster", cluster, 1, _C.MAX_CLUSTER))
    try:
        yield
    finally:
        _C.force_cluster(before)


def run(
    call: Call,
    settings: Mapping[str, Tensor | float],
    outputs: dict[str, Tensor],
    overlap: bool = True,
    workspace: Tensor | None = None,
) -> None:
    """A setting that is left out takes its default, and an output that is left out is not computed."""
    device = call.logits.get_device()
    if device == _CPU:
        return _C.run_on_cpu(call, settings, outputs, torch.get_num_threads())
    stream = torch._C._cuda_getCurrentRawStream(device)  # several microseconds less than `torch.cuda.current_stream`
    if needed := _C.run_on_gpu(call, settings, outputs, device, stream, overlap, workspace):
        # Shared memory is outgrown by many scored ids, or a huge vocabulary on a GPU without large clusters.
        workspace = call.logits.new_empty(needed, dtype=torch.uint8)
        _C.run_on_gpu(call, settings, outputs, device, stream, overlap, workspace)
