"""The two products of a sparse head, summed in float32. A negative index names no row."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

_GATHERED_ITEMS = 1 << 20  # at a time on the CPU, so that they are still in the cache when they are multiplied
_LEAST_COLUMNS = 32  # a cache line of 16-bit values


def gathered_dots(hidden: Tensor, weight: Tensor, indices: Tensor) -> Tensor:
    """`out[r, k] = hidden[r] @ weight[indices[r, k]]`, with the weight rounded to the dtype of `hidden`."""
    out = hidden.new_zeros(indices.shape, dtype=torch.float32)
    if hidden.is_cuda:
        from tokendraw_kernel.triton_kernels import sparse_products

        sparse_products.gathered_dots(hidden, weight, indices, out)
        return out
    for cells in (indices >= 0).nonzero().split(max(_GATHERED_ITEMS // hidden.shape[1], 1)):
        rows, columns = cells.unbind(1)
        gathered = weight[indices[rows, columns]].to(hidden.dtype)
        out[rows, columns] = torch.linalg.vecdot(hidden[rows].float(), gathered.float())
    return out


def weighted_sums(table: Tensor, indices: Tensor, factors: Tensor, starts: Tensor, out: Tensor) -> None:
    """A zeroed `out[s]` gets the sum of `factors[i] * table[indices[i]]`, for `starts[s] <= i < starts[s + 1]`."""
    if table.is_cuda:
        from tokendraw_kernel.triton_kernels import sparse_products

        return sparse_products.weighted_sums(table, indices, factors, starts, out)
    # Only the table's rows that are used, and the sums that have terms, are ever in float32, a few columns at a time.
    terms = starts[0] + (indices[starts[0] :] >= 0).nonzero()[:, 0]
    sums, lengths = (torch.searchsorted(starts, terms, right=True) - 1).unique_consecutive(return_counts=True)
    used, places = indices[terms].unique(return_inverse=True)
    offsets, factors = lengths.cumsum(0) - lengths, factors[terms]
    step = max(_GATHERED_ITEMS // max(len(used), len(sums), 1), _LEAST_COLUMNS)
    for part, part_of_out in zip(table.split(step, dim=1), out.split(step, dim=1), strict=True):
        found = embedding_bag(places, part[used].float(), offsets, mode="sum", per_sample_weights=factors)
        part_of_out[sums] = found.to(out.dtype)
