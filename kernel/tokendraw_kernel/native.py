"""The way into the extension: tensors become the tuples that mirror csrc/common/job.h."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from . import _C

Record = tuple[Any, ...]
Setting = Tensor | float

LEAST_TEMPERATURE = _C.LEAST_TEMPERATURE  # anything lower is greedy
SEED_STEP = _C.SEED_STEP  # between the seeds that one number gives to neighbouring requests

SAMPLE, VERIFY, SCORE, RENORM = range(4)
FILTER_ORDERS = {"sequential": 0, "min_p_first": 1, "joint": 2}
_FLOATS = (torch.float32, torch.float16, torch.bfloat16, torch.float64)
_SIGNED = (torch.int8, torch.int16, torch.int32, torch.int64)
_UNSIGNED = (torch.uint8, torch.uint16, torch.uint32, torch.uint64)
DTYPE_CODES = {dtype: code for code, dtype in enumerate(_FLOATS + _SIGNED + _UNSIGNED)}
DTYPE_CODES[torch.bool] = DTYPE_CODES[torch.uint8]

_cluster = 0  # thread blocks per row; 0 leaves it to the launcher


@contextlib.contextmanager
def forced_schedule(cluster: int | None = None) -> Iterator[None]:
    """Overrides the launcher's choice, for tests and tuning. No schedule changes a bit of any result."""
    global _cluster
    if cluster not in (None, *range(1, 17)):
        raise ValueError(f"cluster is {cluster}; it must be from 1 to 16")
    before, _cluster = _cluster, cluster or 0
    try:
        yield
    finally:
        _cluster = before


def matrix(rows: Tensor, vocab: int) -> Record:
    return rows.data_ptr(), DTYPE_CODES[rows.dtype], rows.shape[0], rows.stride()[0], vocab


def mask(words: Tensor | None) -> Record | None:
    return None if words is None else (words.data_ptr(), words.stride()[0], words.shape[1])


def column(setting: Setting) -> Record | float:
    if not isinstance(setting, Tensor):
        return setting
    return setting.data_ptr(), setting.stride()[0], DTYPE_CODES[setting.dtype]


def ready_columns(settings: Record, logits: Tensor, requests: int) -> Record | None:
    """A shortcut for an engine's usual call, where every setting is a plain `[requests]` tensor and needs no more."""
    return _C.ready_columns(Tensor, DTYPE_CODES, settings, logits, requests)


def integers(values: Tensor | None) -> Record | None:
    return None if values is None else (values.data_ptr(), values.dtype is torch.int64, not values.numel())


def _launch(device: int, overlap: bool = True, workspace: Tensor | None = None) -> Record:
    stream = torch._C._cuda_getCurrentRawStream(device)  # several microseconds less than torch.cuda.current_stream
    if workspace is None:
        return device, stream, overlap, _cluster, None, 0
    return device, stream, overlap, _cluster, workspace.data_ptr(), workspace.nbytes


def run(job: Record, device: torch.device, overlap: bool = True, workspace: Tensor | None = None) -> None:
    """`device` is a tensor's, so it has an index unless it is the CPU."""
    index: int | None = device.index
    if index is None:
        _C.run_cpu(job, torch.get_num_threads())
    elif needed := _C.run_cuda(job, _launch(index, overlap, workspace)):
        # Only a huge vocabulary, on a card without large clusters, outgrows shared memory.
        workspace = torch.empty(needed, dtype=torch.uint8, device=device)
        _C.run_cuda(job, _launch(index, overlap, workspace))


def commit(job: Record, device: torch.device) -> None:
    if device.type == "cpu":
        _C.commit_cpu(job)
    else:
        _C.commit_cuda(job, _launch(device.index))
