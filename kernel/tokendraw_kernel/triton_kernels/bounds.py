"""The screened head's product of integers, which gives an upper bound on each logit."""
# mypy: allow-untyped-decorators

import torch
import triton
import triton.language as tl
from torch import Tensor

from tokendraw_kernel import _C

TOKENS, COLUMNS, STAGES = 128, 128, 3  # a program's tokens; and the columns that it loads at a time, and how far ahead
LEAST_ROWS, MOST_ROWS = 8, 64  # with two bytes to a row, what a tensor core takes and what the registers hold
ROWS_FOR_FOUR_WARPS = 16


def bound_on_gpu(
    codes: Tensor, terms: Tensor, state_codes: Tensor, state_terms: Tensor, bounds: Tensor, maxima: Tensor
) -> None:
    rows, tokens = bounds.shape
    block = min(max(triton.next_power_of_2(rows), LEAST_ROWS), MOST_ROWS)
    with torch.cuda.device_of(bounds):
        _bounds[(triton.cdiv(rows, block) * triton.cdiv(tokens, TOKENS),)](
            *(codes, terms, state_codes, state_terms, bounds, maxima, rows, tokens, codes.shape[1]),
            *(block, TOKENS, COLUMNS, _C.CHUNK, _C.HIGH_UNIT),
            num_warps=4 if block <= ROWS_FOR_FOUR_WARPS else 8,
            num_stages=STAGES,
        )


@triton.jit
def _load_terms(terms: tl.tensor, index: tl.tensor, count: tl.tensor) -> tuple[tl.tensor, ...]:
    """The offset, step, length and residual."""
    first = terms + 4 * tl.minimum(index, count - 1)
    return tl.load(first), tl.load(first + 1), tl.load(first + 2), tl.load(first + 3)


@triton.jit(do_not_specialize=["rows"])
def _bounds(
    codes: tl.tensor,
    terms: tl.tensor,
    state_codes: tl.tensor,
    state_terms: tl.tensor,
    bounds: tl.tensor,
    maxima: tl.tensor,
    rows: tl.tensor,
    tokens: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    TOKENS: tl.constexpr,
    COLUMNS: tl.constexpr,
    CHUNK: tl.constexpr,
    HIGH_UNIT: tl.constexpr,
) -> None:
    # Neighbouring programs share their tokens, so those are read from memory once.
    row_blocks = tl.cdiv(rows, ROWS)
    first_row, first_id = tl.program_id(0) % row_blocks * ROWS, tl.program_id(0) // row_blocks * TOKENS
    ids, own_rows = first_id + tl.arange(0, TOKENS), (first_row + tl.arange(0, ROWS)).to(tl.int64)
    planes = 2 * first_row + tl.arange(0, 2 * ROWS)
    of_tokens = codes + tl.minimum(ids, tokens - 1).to(tl.int64)[:, None] * WIDTH
    of_states = state_codes + planes.to(tl.int64)[None, :] * WIDTH

    dots = tl.zeros([TOKENS, 2 * ROWS], tl.int32)
    for first in range(0, WIDTH, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        is_real = columns < WIDTH
        weights = tl.load(of_tokens + columns[None, :], mask=is_real[None, :], other=0)
        states = tl.load(of_states + columns[:, None], mask=is_real[:, None] & (planes < 2 * rows)[None, :], other=0)
        dots = tl.dot(weights, states, dots, out_dtype=tl.int32)
    high, low = tl.split(tl.reshape(dots, [TOKENS, ROWS, 2]))
    dot = high.to(tl.float32) * HIGH_UNIT + low.to(tl.float32)

    # As `upper_bound` in csrc/common/screening/arithmetic.h.
    offset, step, length, residual = _load_terms(terms, ids[:, None], tokens)
    state_offset, state_step, state_length, state_residual = _load_terms(state_terms, own_rows[None, :], rows)
    bound = step * (state_step * dot) + residual * state_length + length * state_residual + state_offset + offset

    is_row, is_token = (own_rows < rows)[None, :], (ids < tokens)[:, None]
    tl.store(bounds + own_rows[None, :] * tokens + ids[:, None], bound, mask=is_row & is_token)
    by_chunk = tl.reshape(tl.where(is_token, bound, -float("inf")), [TOKENS // CHUNK, CHUNK, ROWS])
    chunks, count = (first_id // CHUNK + tl.arange(0, TOKENS // CHUNK))[:, None], tl.cdiv(tokens, CHUNK)
    tl.store(maxima + own_rows[None, :] * count + chunks, tl.max(by_chunk, axis=1), mask=is_row & (chunks < count))
