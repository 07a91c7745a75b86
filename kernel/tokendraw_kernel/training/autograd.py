"""Joins the two passes to autograd. Between them it keeps the inputs, and a few numbers for each row."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.compiler import is_compiling

from tokendraw_kernel.results import LogprobResult
from tokendraw_kernel.training import passes, traced
from tokendraw_kernel.training.records import Options, Saved, Targets


def run(
    inputs: tuple[Tensor | None, ...], targets: Targets, options: Options, shape: tuple[int, ...], inplace: bool = False
) -> LogprobResult:
    """`shape` is that of the rows, before they were flattened."""
    if torch.is_grad_enabled() and any(tensor is not None and tensor.requires_grad for tensor in inputs):
        if not is_compiling():
            # Rollouts often come from inference mode, whose tensors autograd refuses to save.
            targets = Targets._make(
                each.clone() if each is not None and each.is_inference() else each for each in targets
            )
            inplace = inplace and not _saves_through_hooks()
        logprob, status, entropy = _Logprobs.apply(targets, options, inplace, *inputs)  # type: ignore[no-untyped-call]
    else:
        logprob, status, entropy, *_ = (traced if is_compiling() else passes).forward(inputs, targets, options)
    cells = shape if options.keeps_scored else (*shape, targets.ids.shape[1])
    return LogprobResult(logprob.view(cells), None if entropy is None else entropy.view(shape), status.view(shape))


def _saves_through_hooks() -> bool:
    """As under checkpointing. Autograd then does not notice if a tensor that another op has saved is overwritten."""
    return torch._C._autograd._top_saved_tensors_default_hooks(False) is not None


class _Logprobs(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, targets: Targets, options: Options, inplace: bool, *inputs: Tensor | None
    ) -> tuple[Tensor, Tensor, Tensor | None]:
        logprob, status, entropy, *measures = (traced if is_compiling() else passes).forward(inputs, targets, options)
        ctx.options, ctx.inplace = options, inplace
        ctx.needs = [tensor is not None and tensor.requires_grad for tensor in inputs]
        ctx.save_for_backward(*inputs, *targets, *measures)
        ctx.mark_non_differentiable(status)
        return logprob, status, entropy

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, of_logprob: Tensor, _: Tensor, of_entropy: Tensor | None) -> tuple[Tensor | None, ...]:
        tensors = iter(ctx.saved_tensors)
        inputs, targets = [next(tensors) for _ in ctx.needs], Targets(*[next(tensors) for _ in Targets._fields])
        saved = Saved(of_logprob.contiguous(), None if of_entropy is None else of_entropy.contiguous(), *tensors)
        found = (traced if is_compiling() else passes).backward(
            inputs, targets, ctx.options, saved, ctx.needs, ctx.inplace
        )
        return None, None, None, *traced.spread(found, ctx.needs)
