"""Between SGLang's trees of drafts and ours, on the device."""

import torch
from torch import Tensor

from tokendraw_kernel import SamplingResult


def parents_of(first_child: Tensor, next_sibling: Tensor) -> Tensor:
    """All three are `[requests, n]`, with -1 for none."""
    requests, n = first_child.shape
    spare = n + 1  # modulo this, a link of -1 points at a further column, where writes do no harm
    columns = torch.arange(spare, device=first_child.device).expand(requests, spare)
    eldest = columns.scatter(1, next_sibling % spare, columns)  # so far the sibling before, or the node itself
    for _ in range(max(n - 2, 0).bit_length()):  # each round doubles the reach, and the eldest is at most n - 2 away
        eldest = eldest.gather(1, eldest)
    parent_of_eldest = torch.full_like(eldest, -1).scatter_(1, first_child % spare, columns)
    return parent_of_eldest.gather(1, eldest[:, :n])


def accepted_path(result: SamplingResult, depth: int) -> tuple[Tensor, Tensor, Tensor]:
    """The token drawn at each row of logits (0 off the path), the paths' lengths, and their rows, `depth` to a path."""
    assert result.accept_index is not None and result.accept_length is not None
    requests, n = result.tokens.shape
    columns = result.accept_index[:, :depth]
    first_rows = torch.arange(0, requests * n, n, dtype=columns.dtype, device=columns.device)
    rows = torch.where(columns < 0, columns, columns + first_rows[:, None])
    tokens = result.tokens.new_zeros(requests * n + 1)  # the last cell takes the writes of row -1
    tokens[rows] = result.tokens[:, :depth]
    return tokens[:-1], result.accept_length, rows
