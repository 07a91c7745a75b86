"""The kernels behind training/sparse_products.py. Neither uses atomics, so their sums have one order."""
# mypy: allow-untyped-decorators

import torch
import triton
import triton.language as tl
from torch import Tensor

# Rows that a program loads together, and how much of each: 16 bytes of 16-bit values for each of its 128 threads.
ROWS, WIDTH, WARPS = 8, 1024, 4
# A frequent token's sum has thousands of terms, and most tokens' have none. So a program is one warp, which adds many
# terms of a few columns at a time. It looks at several sums, and takes those that have terms.
TERMS, SUM_WIDTH, SUMS = 16, 256, 16


def gathered_dots(hidden: Tensor, weight: Tensor, indices: Tensor, out: Tensor) -> None:
    (rows, width), count = hidden.shape, indices.shape[1]
    with torch.cuda.device_of(hidden):
        _gathered_dots[(rows * triton.cdiv(count, ROWS),)](
            hidden, *hidden.stride(), weight, *weight.stride(), indices, out, count, width, ROWS, WIDTH, num_warps=WARPS
        )


def weighted_sums(table: Tensor, indices: Tensor, factors: Tensor, starts: Tensor, out: Tensor) -> None:
    """`out` comes filled with zeros."""
    sums, width = out.shape
    with torch.cuda.device_of(table):
        _weighted_sums[triton.cdiv(sums, SUMS), triton.cdiv(width, SUM_WIDTH)](
            table, *table.stride(), indices, factors, starts, out, sums, width, TERMS, SUM_WIDTH, SUMS, num_warps=1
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


@triton.jit(do_not_specialize=["sums"])
def _weighted_sums(
    table: tl.tensor,
    stride: tl.tensor,
    step: tl.tensor,
    indices: tl.tensor,
    factors: tl.tensor,
    starts: tl.tensor,
    out: tl.tensor,
    sums: tl.tensor,
    width: tl.tensor,
    TERMS: tl.constexpr,
    WIDTH: tl.constexpr,
    SUMS: tl.constexpr,
) -> None:
    columns = tl.program_id(1) * WIDTH + tl.arange(0, WIDTH)
    own = tl.program_id(0) + tl.arange(0, SUMS) * tl.num_programs(0)  # far apart, as frequent tokens are neighbours
    is_pending = tl.load(starts + tl.minimum(own, sums)) < tl.load(starts + tl.minimum(own + 1, sums))
    for _ in range(tl.sum(is_pending.to(tl.int32))):
        index = tl.min(tl.where(is_pending, own, sums))
        is_pending &= own != index
        end = tl.load(starts + index + 1)
        total = tl.zeros([WIDTH], tl.float32)
        for first in range(tl.load(starts + index), end, TERMS):
            terms = first + tl.arange(0, TERMS)
            rows = tl.load(indices + terms, mask=terms < end, other=-1)
            factor = tl.load(factors + terms, mask=terms < end, other=0.0)
            if tl.max(rows) >= 0:
                gathered = _load_rows(table, stride, step, rows, columns, width)
                total += tl.sum(gathered.to(tl.float32) * factor[:, None], axis=0)
        tl.store(out + index.to(tl.int64) * width + columns, total, mask=columns < width)
