"""A call as the extension takes it. csrc/python/arguments.h reads these records by their fields' names."""

from typing import NamedTuple

from torch import Tensor


class Options(NamedTuple):
    """What holds for all rows of a call. None turns a list off."""

    filter_order: str = "sequential"
    logprobs_mode: str = "raw"
    logprobs: int | None = None
    max_kept: int | None = None


class Call(NamedTuple):
    """What is to be done to which rows."""

    task: str  # "sample", "verify", "score" or "renorm"
    logits: Tensor  # [rows, width]
    vocab: int
    mask: Tensor | None = None
    options: Options = Options()
    ids: Tensor | None = None  # [requests, columns]: the candidates to verify, or the tokens to score
    parents: Tensor | None = None
    row_starts: Tensor | None = None
    slots: Tensor | None = None
    pool: object = None  # a `_C.Pool`; with one, a setting's tensor has a value per slot, not per request
    all_greedy: bool = False
    report_on_request: bool = False
    drawn: Tensor | None = None  # int32 [requests, columns]: the tokens that a screened head has found, or else -1

    @property
    def requests(self) -> int:
        return (self.logits if self.ids is None else self.ids).shape[0]
