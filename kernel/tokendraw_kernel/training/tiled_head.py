"""From hidden states, over the whole vocabulary. Logits exist a tile at a time, and are made again for the gradient."""

import math

import torch
from torch import Tensor

from tokendraw_kernel.training import from_logits
from tokendraw_kernel.training.head import Gradients, Head, Needs, scale_and_cap_
from tokendraw_kernel.training.records import Measures, Options, Saved, Targets, take
from tokendraw_kernel.training.shards import WORD_BITS

# Of a tile of whole rows. At 150,000 tokens, a GPU's has enough of them for a product to outlast reading the weight.
TILE_BYTES = {"cuda": 256 << 20, "cpu": 32 << 20}
_BACKWARD_GROWTH = 2  # going backward, fewer tiles mean fewer sums of their gradients
# A product is quickest with sides that are multiples of this. A tile's mask then starts at a whole word, too.
_SIDE = 4 * WORD_BITS
_ROW_ALIGNMENT = 8  # logits; cuBLAS has its fast kernels only for rows on 16-byte boundaries
_SUMMED_ROWS = 8192  # of a float32 product at a time: enough to fill a GPU, and far less memory than a tile


def measure(head: Head, targets: Targets, options: Options, out: Measures) -> None:
    weight, bias = _strip(head, slice(head.real_tokens(options)))
    # With edges, both passes must make the very same products, and a library chooses one by strides and alignment too.
    hidden = head.hidden if out.edges is None else _fresh(head.hidden)
    for rows in _cut(len(hidden), _whole_rows(head)):
        from_logits.measure(_tile(hidden[rows], weight, bias, options), take(targets, rows), options, take(out, rows))


def differentiate(head: Head, targets: Targets, options: Options, saved: Saved, needs: Needs) -> Gradients:
    is_blank, tokens = saved.is_blank(), head.real_tokens(options)
    hidden = _fresh(head.hidden).masked_fill_(is_blank, 0)  # or a NaN there would reach all of the weight's gradient
    height, width = _backward_tile(head, has_edges=saved.edges is not None)
    found = Gradients(
        hidden.new_zeros(hidden.shape, dtype=torch.float32) if needs.hidden else None,
        head.weight.new_empty(head.weight.shape) if needs.weight else None,
        hidden.new_zeros(len(head.weight), dtype=torch.float32) if needs.bias else None,
    )
    for columns in _cut(tokens, width):
        weight, bias = _strip(head, columns)
        own_options = options._replace(first_id=options.first_id + columns.start)
        of_weight = None if found.weight is None else _ProductSum(found.weight[columns], len(hidden) > height)
        for rows in _cut(len(hidden), height):
            tile = _tile(hidden[rows], weight, bias, options)
            from_logits.differentiate(tile, take(targets, rows), own_options, take(saved, rows), out=tile)
            if found.hidden is not None:
                _add_product(found.hidden[rows], tile, weight)
            if of_weight is not None:
                of_weight.add(tile.T, hidden[rows])
            if found.bias is not None:
                found.bias[columns] += tile.sum(dim=0, dtype=torch.float32)
            del tile  # before the next one is made
        if of_weight is not None:
            of_weight.finish()
    if found.hidden is not None:
        found.hidden.masked_fill_(is_blank, 0)  # a NaN in the weight leaves every row blank
    if found.weight is not None:
        found.weight[tokens:] = 0
    return found


def _fresh(hidden: Tensor) -> Tensor:
    return hidden.clone(memory_format=torch.contiguous_format)


def _whole_rows(head: Head) -> int:
    return _side(TILE_BYTES[head.hidden.device.type] // head.hidden.element_size() // len(head.weight))


def _backward_tile(head: Head, *, has_edges: bool) -> tuple[int, int]:
    """Rows and columns."""
    # A token lies right on each edge, and a product of another shape might round it to the other side.
    if has_edges:
        return _whole_rows(head), len(head.weight)
    # Tall tiles spare summing the weight's gradient over them, and wide ones that of the hidden states.
    items = _BACKWARD_GROWTH * TILE_BYTES[head.hidden.device.type] // head.hidden.element_size()
    height = min(len(head.hidden), _side(math.isqrt(items)))
    return height, _side(items // max(height, head.hidden.shape[1]))  # a strip of the weight may be copied too


def _side(most: int) -> int:
    return most // _SIDE * _SIDE or max(most, 1)


def _cut(length: int, step: int) -> list[slice]:
    return [slice(start, min(start + step, length)) for start in range(0, length, step)]


def _strip(head: Head, columns: slice) -> tuple[Tensor, Tensor | None]:
    return head.weight[columns].to(head.hidden.dtype), None if head.bias is None else head.bias[columns]


def _tile(hidden: Tensor, weight: Tensor, bias: Tensor | None, options: Options) -> Tensor:
    width = len(weight)
    tile = hidden.new_empty(len(hidden), width + -width % _ROW_ALIGNMENT)[:, :width]
    if bias is None:
        torch.mm(hidden, weight.T, out=tile)
    else:
        torch.addmm(bias, hidden, weight.T, out=tile)
    return scale_and_cap_(tile, options)


def _add_product(total: Tensor, left: Tensor, right: Tensor) -> None:
    """To a float32 `total`, without rounding the product to the factors' dtype."""
    if total.is_cuda and left.dtype != total.dtype:
        # Not `addmm`, which in some versions of torch refuses a total of another dtype than the factors'.
        for rows in _cut(len(total), _SUMMED_ROWS):
            total[rows].add_(torch.mm(left[rows], right, out_dtype=total.dtype))
    else:
        total.addmm_(left.float(), right.float())


class _ProductSum:
    """Writes a sum of products to `out`, rounding it to that dtype only once."""

    def __init__(self, out: Tensor, has_several: bool) -> None:
        self._out, self._total = out, None
        if out.dtype == torch.float32:
            self._total = out.zero_()
        elif has_several:
            self._total = torch.zeros_like(out, dtype=torch.float32)

    def add(self, left: Tensor, right: Tensor) -> None:
        if self._total is not None:
            _add_product(self._total, left, right)
        elif left.dtype == self._out.dtype:
            torch.mm(left, right, out=self._out)
        else:
            self._out.copy_(left @ right)

    def finish(self) -> None:
        if self._total is not None and self._total is not self._out:
            self._out.copy_(self._total)
