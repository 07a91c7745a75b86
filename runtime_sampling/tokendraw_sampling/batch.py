"""The inputs of one step."""

from dataclasses import dataclass

import torch

from tokendraw_config import SamplingBackendConfig


@dataclass
class SamplingBatchInfo:
    """Which requests are in a step.

    Attributes:
        req_pool_indices: Each request's slot, int32 or int64. The sink and -1 are padding.
        vocab_mask: int32 `[rows, words]`, a set bit for each allowed token.
        is_all_greedy: Take every request's best token, whatever its temperature and filters.
        vocab_size: Treat columns from here on as padding, as well as those past the backend's vocabulary.
        device: If given, it must be the backend's.
    """

    req_pool_indices: torch.Tensor
    vocab_mask: torch.Tensor | None = None
    is_all_greedy: bool = False
    vocab_size: int | None = None
    device: torch.device | str | None = None


@dataclass(slots=True)
class Step:
    """What a backend draws from: a whole batch, or one rank's share of it, which begins at `first_request`."""

    logits: torch.Tensor
    slots: torch.Tensor
    vocab_mask: torch.Tensor | None
    vocab_size: int
    greedy: bool
    stated_device: torch.device | str | None
    candidates: torch.Tensor | None = None
    parents: torch.Tensor | None = None
    row_starts: torch.Tensor | None = None
    first_request: int = 0

    @property
    def rows_per_request(self) -> int:
        return 1 if self.candidates is None else self.candidates.shape[1]

    def check(self, config: SamplingBackendConfig, device: torch.device) -> None:
        """Raise unless the batch is within the backend's capacity. The logits are checked where they are read."""
        if self.stated_device is not None:
            stated = torch.device(self.stated_device)
            if stated.type != device.type or stated.index not in (None, device.index or 0):
                raise ValueError(f"sampling_info.device must be the backend's device {device}, got {stated}")
        if self.vocab_size < 1:
            raise ValueError(f"sampling_info.vocab_size must be at least 1, got {self.vocab_size}")
        check_slots(self.slots, config, device)
        if self.candidates is None:
            return
        check_ids("candidates", self.candidates, device)
        if self.candidates.dim() != 2 or self.candidates.shape[0] != self.slots.shape[0]:
            raise ValueError(f"candidates must have shape [{len(self.slots)}, n], got {list(self.candidates.shape)}")
        if not 1 <= self.rows_per_request <= config.max_draft_tokens_per_req:
            raise ValueError(
                f"candidates must have from 1 to max_draft_tokens_per_req={config.max_draft_tokens_per_req} columns, "
                f"got {self.rows_per_request}"
            )


def check_slots(slots: torch.Tensor, config: SamplingBackendConfig, device: torch.device) -> None:
    check_ids("req_pool_indices", slots, device)
    if slots.dim() != 1 or slots.shape[0] > config.max_bs:
        raise ValueError(
            f"req_pool_indices must list at most max_bs={config.max_bs} slots, got shape {list(slots.shape)}"
        )


def check_ids(name: str, ids: object, device: torch.device) -> None:
    if not isinstance(ids, torch.Tensor) or ids.dtype not in (torch.int32, torch.int64):
        raise TypeError(f"{name} must be an int32 or int64 tensor, got {getattr(ids, 'dtype', type(ids).__name__)}")
    if ids.device != device:
        raise ValueError(f"{name} must be on the backend's device {device}, got {ids.device}")
