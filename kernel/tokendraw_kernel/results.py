"""What the sampling calls return."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tokendraw_config.choices import Status as Status

_ROWS_NAMED = 8  # in a message, which should stay a line or two
_CAUSES = {
    Status.NON_FINITE: "the logits hold NaN or +inf",
    Status.EMPTY: "every token is banned or -inf",
    Status.BAD_SETTING: "a setting, id, slot or tree is out of range",
}
_TRAINING_CAUSES = _CAUSES | {
    Status.BAD_SETTING: "a setting, id or count is out of range, the id is masked or -inf, or the shards are unequal"
}


class SamplingError(RuntimeError):
    """Some rows failed. The message names them and the cause."""


def _raise_for(status: Tensor, causes: dict[Status, str] = _CAUSES) -> None:
    status = torch.atleast_1d(status).cpu()
    failures = []
    for code, cause in causes.items():
        if rows := torch.nonzero(status == code).squeeze(1).tolist():
            more = f" and {len(rows) - _ROWS_NAMED} more" if len(rows) > _ROWS_NAMED else ""
            failures.append(f"{code.name} in rows {rows[:_ROWS_NAMED]}{more}: {cause}")
    if failures:
        raise SamplingError("; ".join(failures))


@dataclass
class SamplingResult:
    """Tokens and their details: `[requests]` from `sample`, `[requests, n]` from `verify`.

    Lists add a last axis, with -1 in unused id cells. A field that was not asked for is None.
    """

    tokens: Tensor
    status: Tensor
    accept_length: Tensor | None = None
    accept_index: Tensor | None = None
    logprob: Tensor | None = None
    raw_logprob: Tensor | None = None
    rank: Tensor | None = None
    top_ids: Tensor | None = None
    top_logprobs: Tensor | None = None
    kept_ids: Tensor | None = None
    kept_count: Tensor | None = None

    def raise_for_status(self) -> None:
        """Waits for the device, then raises `SamplingError` if any request failed."""
        _raise_for(self.status)


@dataclass
class ScoreResult:
    """Logprobs and ranks in the shape of the ids that were scored, and for each row a status and any top list."""

    logprob: Tensor
    raw_logprob: Tensor
    rank: Tensor
    status: Tensor
    top_ids: Tensor | None = None
    top_logprobs: Tensor | None = None

    def raise_for_status(self) -> None:
        """Waits for the device, then raises `SamplingError` if any row failed."""
        _raise_for(self.status)


@dataclass
class LogprobResult:
    """float32 logprobs in the shape of the ids, and for each row a status and, if it was asked for, the entropy."""

    logprob: Tensor
    entropy: Tensor | None
    status: Tensor

    def raise_for_status(self) -> None:
        """Waits for the device, then raises `SamplingError` if any row failed."""
        _raise_for(self.status, _TRAINING_CAUSES)
