"""The kernel behind `gather_and_expand_scalars`."""
# mypy: allow-untyped-decorators

import triton
import triton.language as tl

BLOCK = 256


# Triton would otherwise compile again whenever an integer became 1 or a multiple of 16, or a view moved off alignment.
@triton.jit(do_not_specialize=["cells", "n"], do_not_specialize_on_alignment=["index"])
def gather_kernel(
    index: tl.tensor,
    cells: tl.int64,
    n: tl.int64,
    pools: tl.tuple,
    outs: tl.tuple,
    sizes: tl.tuple,
    OFF_VALUES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    cell = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    live = cell < cells
    slot = tl.load(index + cell // n, mask=live, other=-1)
    for i in tl.static_range(len(pools)):
        value = tl.load(pools[i] + slot, mask=(slot >= 0) & (slot < sizes[i]), other=OFF_VALUES[i])
        tl.store(outs[i] + cell, value, mask=live)
