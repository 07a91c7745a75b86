"""The kernels behind training/sparse_products.py. Neither uses atomics, so their sums have one order."""
# mypy: allow-untyped-decorators

import torch
import triton
import triton.language as tl
from torch import Tensor

# Rows that a program loads together, and how much of each: 16 bytes of 16-bit values for each of its 128 threads.
ROWS, WIDTH, WARPS = 8, 1024, 4


def gathered_dots(hidden: Tensor, weight: Tensor, indices: Tensor, out: Tensor) -> None:
    (rows, width), count = hidden.shape, indices.shape[1]
    with torch.cuda.device_of(hidden):
        _gathered_dots[(rows * triton.cdiv(count, ROWS),)](
            hidden, *hidden.stride(), weight, *weight.stride(), indices, out, count, width, ROWS, WIDTH, num_warps=WARPS
        )


def weighted_sums(table: Tensor, indices: Tensor, factors: Tensor, starts: Tensor, out: Tensor) -> None:
    sums, width = out.shape
    with torch.cuda.device_of(table):
        _weighted_sums[(sums * triton.cdiv(width, WIDTH),)](
            table, *table.stride(), indices, factors, starts, out, width, ROWS, WIDTH, num_warps=WARPS
        )


@triton.jit
def _load_rows(
    table: tl.tensor, stride: tl.tensor, step: tl.tensor, rows: tl.tensor, columns: tl.tensor, width: tl.tensor
) -> tl.tensor:
    places = rows.to(tl.int64)[:, None] * stride + columns.to(tl.int64)[None, :] * step
    return tl.load(table + places, mask=(rows >= 0)[:, None] & (columns < width)[None, :], other=0.0)


@triton.jit(do_not_specialize=["count"])
def _gathered_dots(
    hidden: tl.tensor,
    hidden_stride: tl.tensor,
    hidden_step: tl.tensor,
    weight: tl.tensor,
    weight_stride: tl.tensor,
    weight_step: tl.tensor,
    indices: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    blocks = tl.cdiv(count, ROWS)
    row = (tl.program_id(0) // blocks).to(tl.int64)
    cells = tl.program_id(0) % blocks * ROWS + tl.arange(0, ROWS)
    tokens = tl.load(indices + row * count + cells, mask=cells < count, other=-1)
    if tl.max(tokens) >= 0:  # most of a list is usually padding
        dots = tl.zeros([ROWS], tl.float32)
        for first in range(0, width, WIDTH):
            columns = first + tl.arange(0, WIDTH)
            places = row * hidden_stride + columns.to(tl.int64) * hidden_step
            state = tl.load(hidden + places, mask=columns < width, other=0.0)
            gathered = _load_rows(weight, weight_stride, weight_step, tokens, columns, width).to(state.dtype)
            dots += tl.sum(gathered.to(tl.float32) * state.to(tl.float32)[None, :], axis=1)
        tl.store(out + row * count + cells, dots, mask=tokens >= 0)


@triton.jit
def _weighted_sums(
    table: tl.tensor,
    stride: tl.tensor,
    step: tl.tensor,
    indices: tl.tensor,
    factors: tl.tensor,
    starts: tl.tensor,
    out: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    blocks = tl.cdiv(width, WIDTH)
    index = (tl.program_id(0) // blocks).to(tl.int64)
    columns = tl.program_id(0) % blocks * WIDTH + tl.arange(0, WIDTH)
    end = tl.load(starts + index + 1)
    total = tl.zeros([WIDTH], tl.float32)
    for first in range(tl.load(starts + index), end, ROWS):
        terms = first + tl.arange(0, ROWS)
        rows = tl.load(indices + terms, mask=terms < end, other=-1)
        factor = tl.load(factors + terms, mask=terms < end, other=0.0)
        total += tl.sum(_load_rows(table, stride, step, rows, columns, width).to(tl.float32) * factor[:, None], axis=0)
    tl.store(out + index * width + columns, total, mask=columns < width)
