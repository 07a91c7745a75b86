"""What the parts of a call hand to each other. Every tensor's first axis is the rows."""

from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from tokendraw_kernel import _C


class Targets(NamedTuple):
    """What is asked of each row. A filter is None if it is off, or if a kept set is replayed in its place."""

    ids: Tensor  # [rows, m]
    temperature: Tensor  # float32
    top_k: Tensor | None = None
    top_p: Tensor | None = None
    min_p: Tensor | None = None
    kept_ids: Tensor | None = None  # [rows, K], in rising order, so the padding comes first
    kept_count: Tensor | None = None
    mask: Tensor | None = None  # [rows, words], of the whole vocabulary

    @property
    def has_filters(self) -> bool:
        """Whether the sampler has to find some kept sets."""
        return not (self.top_k is None and self.top_p is None and self.min_p is None and self.kept_count is None)

    def is_cut_short(self) -> Tensor:
        assert self.kept_ids is not None and self.kept_count is not None
        return self.kept_count > (self.kept_ids >= 0).sum(dim=1)

    def refusing(self, is_bad: Tensor) -> "Targets":
        """Those rows get `BAD_SETTING`, as any does whose temperature is NaN."""
        return self._replace(temperature=self.temperature.masked_fill(is_bad, torch.nan))


class Options(NamedTuple):
    """What holds for all rows. traced.py has these fields' types once more, as an operator's schema."""

    vocab: int  # of all shards
    first_id: int  # of this rank's shard
    keeps_scored: bool  # there is one id for a row, which counts as kept
    entropy: bool
    filter_order: str
    group: Any  # None, or a process group; under `torch.compile`, its name
    logit_scale: float = 1.0
    softcap: float = 0.0  # 0 is none


class Measures(NamedTuple):
    """What the forward pass finds. csrc/common/training/job.h describes the peaks and the masses."""

    logprob: Tensor
    status: Tensor
    entropy: Tensor | None
    peaks: Tensor
    masses: Tensor
    edges: Tensor | None  # where the kept sets end that the sampler found
    # Each row's own small vocabulary, as sparse_head.py describes it.
    own_ids: Tensor | None = None  # [rows, m]: each id's column
    places: Tensor | None = None  # [rows, K + 1]: each column's row of the weight, or -1
    own_logits: Tensor | None = None  # [rows, K + 1]

    @staticmethod
    def empty(targets: Targets, options: Options, has_head: bool) -> "Measures":
        rows, cells = targets.ids.shape
        new = targets.temperature.new_empty
        found = Measures(
            logprob=new(rows, cells),
            status=new(rows, dtype=torch.int32),
            entropy=new(rows) if options.entropy else None,
            peaks=new(rows, _C.ROW_PEAKS + cells),
            masses=new(rows, _C.ROW_MASSES, dtype=torch.int64),
            edges=new(rows, dtype=torch.int64).zero_() if targets.has_filters else None,
        )
        if not has_head or targets.kept_ids is None or options.entropy:
            return found
        columns = targets.kept_ids.shape[1] + 1
        return found._replace(
            own_ids=new(rows, cells, dtype=torch.int64),
            places=new(rows, columns, dtype=torch.int32),
            own_logits=new(rows, columns),
        )


class Saved(NamedTuple):
    """What the backward pass starts from: the gradients of the results, and the other measures."""

    logprob_gradient: Tensor
    entropy_gradient: Tensor | None
    peaks: Tensor
    masses: Tensor
    edges: Tensor | None
    own_ids: Tensor | None
    places: Tensor | None
    own_logits: Tensor | None

    def is_blank(self) -> Tensor:
        """`[rows, 1]`: the rows that failed or are padding, whose inputs may hold NaN."""
        return self.masses[:, _C.KEPT_MASS, None] == 0


Record = TypeVar("Record", Targets, Measures, Saved)


def take(record: Record, rows: slice | Tensor) -> Record:
    return type(record)._make(None if field is None else field[rows] for field in record)
