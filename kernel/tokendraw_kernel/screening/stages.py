"""Runs the stages that csrc/common/screening/job.h lists."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from tokendraw_kernel import _C, checks
from tokendraw_kernel._native import launch
from tokendraw_kernel._native.allocation import allocate
from tokendraw_kernel._native.call import Call
from tokendraw_kernel._native.draw import draw
from tokendraw_kernel.screening.copy import Copy


class Workspace(NamedTuple):
    states: Tensor  # float32 [rows, width]
    codes: Tensor  # int8 [rows, 2, padded width]
    terms: Tensor  # [rows, 4]
    maxima: Tensor  # [rows, chunks], of the bounds
    gaps: Tensor  # bfloat16 [rows, chunks, tokens], as csrc/common/screening/bounds.h has them
    doubts: Tensor  # their count, and then the cells
    dense_rows: Tensor  # likewise
    scratch: Tensor

    @staticmethod
    def empty(hidden: Tensor, copy: Copy, vocab: int, cells: int = 0, has_slots: bool = False) -> "Workspace":
        rows, chunks, new = len(hidden), -(-vocab // _C.CHUNK), copy.terms.new_empty
        return Workspace(
            states=new(hidden.shape),
            codes=new(rows, 2, copy.codes.shape[1], dtype=torch.int8),
            terms=new(rows, 4),
            maxima=new(rows, chunks),
            gaps=new(rows, chunks, _C.CHUNK, dtype=torch.bfloat16),
            doubts=new(1 + cells, dtype=torch.int32),
            dense_rows=new(1 + cells, dtype=torch.int32),
            scratch=new(cells, _C.settling_bytes(vocab, has_slots), dtype=torch.uint8),
        )


def find_bounds(hidden: Tensor, copy: Copy, vocab: int, work: Workspace) -> None:
    threads = torch.get_num_threads()
    _C.round_states(hidden, copy, work, threads)
    if hidden.is_cuda:
        from tokendraw_kernel.triton_kernels.bounds import bound_on_gpu

        bound_on_gpu(copy.codes, copy.terms, work.codes, work.terms, work.maxima, work.gaps, vocab)
    else:
        _C.bound_on_cpu(copy, work, vocab, threads)


@dataclass(frozen=True)
class DeferredLogits:
    """A screened head's logits. Given these in place of a tensor, a draw computes only those that it needs."""

    hidden: Tensor  # [..., width]
    weight: Tensor
    bias: Tensor | None
    copy: Copy
    tokens: int  # the first rows of the weight
    check_fresh: Callable[[], None]  # raises if the weight has changed since the copy was made

    def cut_to(self, tokens: int) -> "DeferredLogits":
        return replace(self, tokens=min(tokens, self.tokens))

    def dense(self) -> Tensor:
        states = checks.rows(self.hidden).float().contiguous()
        logits = states.new_empty(len(states), self.tokens)
        _C.dense_logits(states, self.weight, self.bias, logits, torch.get_num_threads())
        return logits.view(*self.hidden.shape[:-1], self.tokens)

    def stand_in(self) -> Tensor:
        """Of their shape, for a call's checks. Nothing reads it."""
        return self.copy.terms.new_empty(self.tokens).expand(*self.hidden.shape[:-1], -1)

    def draw(self, call: Call, settings: Mapping[str, Tensor | float]) -> dict[str, Tensor]:
        """As `_native.draw` would from `dense()`."""
        self.check_fresh()
        hidden, cells = checks.rows(self.hidden), call.requests if call.ids is None else call.ids.numel()
        all_have_logprobs = call.options.logprobs is not None and not call.report_on_request
        if all_have_logprobs or not (len(hidden) and cells):
            return draw(call._replace(logits=self.dense().view(-1, self.tokens)), settings)
        work = Workspace.empty(hidden, self.copy, call.vocab, cells, call.slots is not None)
        new = work.terms.new_empty
        call = call._replace(logits=new(len(hidden), call.vocab), drawn=new(cells, dtype=torch.int32))
        outputs = allocate(call)
        find_bounds(hidden, self.copy, call.vocab, work)
        _C.settle(call, settings, outputs, self.weight, self.bias, self.copy, work, torch.get_num_threads())
        launch.run(call, settings, outputs)
        return outputs


def unwrap(logits: Tensor | DeferredLogits) -> tuple[Tensor, DeferredLogits | None]:
    """What a call is to check, and what draws in its place."""
    return (logits.stand_in(), logits) if isinstance(logits, DeferredLogits) else (logits, None)
