"""The screened head's product of integers, which gives an upper bound on each logit."""
# mypy: allow-untyped-decorators

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait

from tokendraw_kernel import _C

CHUNK, HIGH_UNIT, GAP_SHRINK = map(tl.constexpr, (_C.CHUNK, _C.HIGH_UNIT, _C.GAP_SHRINK))
LOWEST = tl.constexpr(torch.finfo(torch.float32).min)
MOST_IN_INT32 = tl.constexpr(_C.MOST_COLUMNS_IN_INT32)
PREFETCHED_BYTES = tl.constexpr(12_000_000)  # what an H100 reads while the states are rounded
PREFETCH_STEP = tl.constexpr(64)  # bytes that memory delivers at a time
HOPPER = 9


class Tile(NamedTuple):
    """What a program takes at a time. These measured best on an H100."""

    rows: int
    tokens: int
    columns: int
    stages: int  # with one, its loads tell the L2 cache to keep the later stages' code and data instead
    warps: int
    prefetched: int  # columns

    @staticmethod
    def suiting(rows: int, capability: int) -> "Tile":
        if rows <= 16:
            return Tile(max(triton.next_power_of_2(rows), 8), 64, 256, stages=1, warps=4, prefetched=64)
        if rows <= 32:
            return Tile(32, 128, 256, stages=1, warps=8, prefetched=128)
        if rows <= 64 or capability != HOPPER:  # it fits the 99 KB of shared memory that every supported card has
            return Tile(64, 128, 128, stages=3, warps=8, prefetched=256)
        return Tile(128, 128, 128, stages=4, warps=8, prefetched=512)

    @property
    def fills_multiprocessor(self) -> bool:
        """Then tensor cores set the pace, not memory. One program takes many tiles, loading each as the last ends."""
        return self.rows == 128

    def constants(self, capability: int) -> dict[str, Any]:
        shape = {"ROWS": self.rows, "TOKENS": self.tokens, "COLUMNS": self.columns, "PREFETCHED": self.prefetched}
        return shape | {"IS_LARGE": self.fills_multiprocessor, "OVERLAPS": capability >= HOPPER}


def bound_on_gpu(
    codes: Tensor, terms: Tensor, state_codes: Tensor, state_terms: Tensor, maxima: Tensor, gaps: Tensor, tokens: int
) -> None:
    card = torch.cuda.get_device_properties(codes.device) if codes.is_cuda else None  # Triton's interpreter has none
    rows, capability = len(state_codes), card.major if card else 0
    tile = Tile.suiting(rows, capability)
    tiles = triton.cdiv(rows, tile.rows) * triton.cdiv(tokens, tile.tokens)
    programs = min(tiles, card.multi_processor_count) if card and tile.fills_multiprocessor else tiles
    with torch.cuda.device_of(codes):
        _bounds[(programs,)](
            *(codes, terms, state_codes, state_terms, maxima, gaps, rows, tokens, codes.shape[1]),
            **tile.constants(capability),
            num_warps=tile.warps,
            num_stages=tile.stages,
            launch_pdl=capability >= HOPPER,
        )


@triton.jit(do_not_specialize=["rows"])
def _bounds(
    codes: tl.tensor,
    terms: tl.tensor,
    state_codes: tl.tensor,
    state_terms: tl.tensor,
    maxima: tl.tensor,
    gaps: tl.tensor,
    rows: tl.tensor,
    tokens: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    TOKENS: tl.constexpr,
    COLUMNS: tl.constexpr,
    PREFETCHED: tl.constexpr,
    IS_LARGE: tl.constexpr,
    OVERLAPS: tl.constexpr,
) -> None:
    # Neighbouring tiles share their tokens, so those are read from memory once.
    row_blocks = tl.cdiv(rows, ROWS)
    if OVERLAPS:
        first = tl.program_id(0) // row_blocks * TOKENS
        if first < PREFETCHED_BYTES // PREFETCHED:
            columns = PREFETCH_STEP * tl.arange(0, PREFETCHED // PREFETCH_STEP) % WIDTH
            _prefetch(_rows_of(codes, first + tl.arange(0, TOKENS), tokens, WIDTH) + columns[None, :])
        gdc_wait()
        gdc_launch_dependents()  # only now, as the next kernel takes all that came before this one to be finished

    end = row_blocks * tl.cdiv(tokens, TOKENS) if IS_LARGE else tl.program_id(0) + 1
    for tile in tl.range(tl.program_id(0), end, tl.num_programs(0) if IS_LARGE else 1, flatten=IS_LARGE):
        own_rows, first_id = tile % row_blocks * ROWS + tl.arange(0, ROWS), tile // row_blocks * TOKENS
        ids = first_id + tl.arange(0, TOKENS)
        if OVERLAPS:
            _prefetch(_rows_of(terms, ids, tokens, 4))
        of_tokens = _rows_of(codes, ids, tokens, WIDTH)
        if IS_LARGE:
            high, low = _states_by_tokens(_rows_of(state_codes, own_rows, rows, 2 * WIDTH), of_tokens, WIDTH, COLUMNS)
        else:
            planes = 2 * (tile % row_blocks * ROWS) + tl.arange(0, 2 * ROWS)
            high, low = _tokens_by_states(of_tokens, _rows_of(state_codes, planes, 2 * rows, WIDTH), WIDTH, COLUMNS)
        if WIDTH <= MOST_IN_INT32:
            dot = (high * HIGH_UNIT + low).to(tl.float32)
        else:
            dot = high.to(tl.float32) * HIGH_UNIT + low.to(tl.float32)

        # As `upper_bound` in csrc/common/screening/arithmetic.h.
        offset, step, length, residual = _load_terms(_rows_of(terms, ids, tokens, 4).T)
        offset = tl.where(ids[None, :] < tokens, offset, -float("inf"))
        state_offset, state_step, state_length, state_residual = _load_terms(_rows_of(state_terms, own_rows, rows, 4))
        margin = residual * state_length + (length * state_residual + state_offset)
        bound = step * (state_step * dot) + margin + offset
        _store_bounds(bound, maxima, gaps, own_rows, rows, first_id // CHUNK, tl.cdiv(tokens, CHUNK))


@triton.jit
def _rows_of(table: tl.tensor, indices: tl.tensor, count: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    """A column of addresses. An index past the end gets the last row."""
    return table + tl.minimum(indices, count - 1).to(tl.int64)[:, None] * WIDTH


@triton.jit
def _prefetch(places: tl.tensor) -> None:
    tl.inline_asm_elementwise("prefetch.global.L2 [$1]; mov.b32 $0, 0;", "=r,l", [places], tl.int32, False, 1)


@triton.jit
def _load_codes(
    rows: tl.tensor, first: tl.tensor, WIDTH: tl.constexpr, COLUMNS: tl.constexpr, IS_READ_ONCE: tl.constexpr = False
) -> tl.tensor:
    columns = first + tl.arange(0, COLUMNS)[None, :]
    EVICTION: tl.constexpr = "evict_first" if IS_READ_ONCE else ""
    if WIDTH % COLUMNS:
        return tl.load(rows + columns, mask=columns < WIDTH, other=0, eviction_policy=EVICTION)
    else:
        return tl.load(rows + columns, eviction_policy=EVICTION)


@triton.jit
def _tokens_by_states(
    of_tokens: tl.tensor, of_planes: tl.tensor, WIDTH: tl.constexpr, COLUMNS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The products with the high bytes and the low ones, as `[rows, tokens]`. Only a right factor may be narrow."""
    dots = tl.zeros([of_tokens.shape[0], of_planes.shape[0]], tl.int32)
    for first in range(0, WIDTH, COLUMNS):
        weights = _load_codes(of_tokens, first, WIDTH, COLUMNS, IS_READ_ONCE=True)
        dots = tl.dot(weights, _load_codes(of_planes, first, WIDTH, COLUMNS).T, dots, out_dtype=tl.int32)
    high, low = tl.split(tl.reshape(dots, [of_tokens.shape[0], of_planes.shape[0] // 2, 2]))
    return high.T, low.T


@triton.jit
def _states_by_tokens(
    of_states: tl.tensor, of_tokens: tl.tensor, WIDTH: tl.constexpr, COLUMNS: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The same for many rows. This way round, four threads hold all of a chunk."""
    high = tl.zeros([of_states.shape[0], of_tokens.shape[0]], tl.int32)
    low = tl.zeros(high.shape, tl.int32)
    for first in range(0, WIDTH, COLUMNS):
        weights = _load_codes(of_tokens, first, WIDTH, COLUMNS, IS_READ_ONCE=True).T
        high = tl.dot(_load_codes(of_states, first, WIDTH, COLUMNS), weights, high, out_dtype=tl.int32)
        low = tl.dot(_load_codes(of_states + WIDTH, first, WIDTH, COLUMNS), weights, low, out_dtype=tl.int32)
    return high, low


@triton.jit
def _load_terms(first: tl.tensor) -> tuple[tl.tensor, ...]:
    """The offset, step, length and residual."""
    return tl.load(first), tl.load(first + 1), tl.load(first + 2), tl.load(first + 3)


@triton.jit
def _store_bounds(
    bounds: tl.tensor,
    maxima: tl.tensor,
    gaps: tl.tensor,
    own_rows: tl.tensor,
    rows: tl.tensor,
    first_chunk: tl.tensor,
    chunks: tl.tensor,
) -> None:
    """As `gap_below` in csrc/common/screening/bounds.h."""
    by_chunk = tl.reshape(bounds, [bounds.shape[0], bounds.shape[1] // CHUNK, CHUNK])
    greatest = tl.max(by_chunk, axis=2)
    half = 0.5 * tl.maximum(greatest, LOWEST)[:, :, None] - 0.5 * by_chunk
    gap = ((half * GAP_SHRINK).to(tl.uint32, bitcast=True) >> 16).to(tl.uint16).to(tl.bfloat16, bitcast=True)

    own_chunks = first_chunk + tl.arange(0, by_chunk.shape[1])[None, :]
    places = own_rows.to(tl.int64)[:, None] * chunks + own_chunks
    is_real = (own_rows < rows)[:, None] & (own_chunks < chunks)
    tl.store(maxima + places, greatest, mask=is_real)
    tl.store(gaps + places[:, :, None] * CHUNK + tl.arange(0, CHUNK)[None, None, :], gap, mask=is_real[:, :, None])
