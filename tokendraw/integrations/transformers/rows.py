"""Which prompt each row of a batch continues, and so which seed and settings it has."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from tokendraw_config import derive_seed


@dataclass(frozen=True)
class Rows:
    """A call has `prompts * repeats` sequences, with each prompt's side by side. Row i holds sequence `indices[i]`."""

    prompts: int
    repeats: int
    indices: Sequence[int]

    @classmethod
    def in_order(cls, prompts: int, repeats: int) -> Self:
        return cls(prompts, repeats, range(prompts * repeats))

    def spread(self, name: str, values: Tensor) -> Tensor:
        """A value for each row, from one for each prompt or each sequence."""
        sharing = self._sharing(name, len(values))
        return values[[index // sharing for index in self.indices]]

    def seeds(self, given: Sequence[int], device: torch.device) -> Tensor:
        """Likewise, but the sequences that share a seed each derive their own from it."""
        sharing = self._sharing("seed", len(given))
        seeds = [derive_seed(given[index // sharing], index % sharing) for index in self.indices]
        return torch.tensor(seeds, dtype=torch.uint64, device="cpu").view(torch.int64).to(device)

    def _sharing(self, name: str, count: int) -> int:
        """How many sequences share each of `count` values."""
        if count == self.prompts:
            return self.repeats
        if count == self.prompts * self.repeats:
            return 1
        each = f" of {self.repeats} sequences each" if self.repeats > 1 else ""
        raise ValueError(f"{name} has {count} rows, but the batch has {self.prompts} prompts{each}")
