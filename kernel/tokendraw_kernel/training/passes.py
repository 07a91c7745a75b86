"""The forward and the backward pass of a call. Its `inputs` are the logits alone, or the three tensors of a `Head`."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from tokendraw_kernel.training import from_hidden, from_logits
from tokendraw_kernel.training.head import Head, Needs
from tokendraw_kernel.training.records import Measures, Options, Saved, Targets
from tokendraw_kernel.training.shards import refusing_unequal_shards


def forward(inputs: Sequence[Any], targets: Targets, options: Options) -> Measures:
    found = Measures.empty(targets, options, has_head=len(inputs) > 1)
    if not len(targets.ids):
        return found
    if len(inputs) == 1:
        (logits,) = inputs
        from_logits.measure(logits, refusing_unequal_shards(targets, logits.shape[-1], options.group), options, found)
        return found
    head = Head(*inputs)
    if options.softcap:  # it would hide an infinite state, and leave a NaN in the weight's gradient
        head = head._replace(hidden=head.hidden.masked_fill(head.hidden.isinf(), torch.nan))
    with torch.autocast(head.hidden.device.type, enabled=False):
        from_hidden.measure(head, refusing_unequal_shards(targets, len(head.weight), options.group), options, found)
    return found


def backward(
    inputs: Sequence[Any], targets: Targets, options: Options, saved: Saved, needs: Sequence[bool], inplace: bool
) -> list[Tensor]:
    """The gradients of the inputs that need one."""
    wanted = [tensor for tensor, is_needed in zip(inputs, needs, strict=True) if is_needed]
    if not len(targets.ids):
        return [tensor.new_zeros(tensor.shape) for tensor in wanted]
    if len(inputs) == 1:
        (logits,) = inputs
        if inplace and not _may_overlap(logits):
            torch.autograd.graph.increment_version(logits)  # so that whatever else has saved them fails loudly
            return [from_logits.differentiate(logits, targets, options, saved, out=logits.detach())]
        return [from_logits.differentiate(logits, targets, options, saved, out=logits.new_empty(logits.shape))]
    head = Head(*inputs)
    with torch.autocast(head.hidden.device.type, enabled=False):
        found = from_hidden.differentiate(head, targets, options, saved, Needs(*needs))
    present = (gradient for gradient in found if gradient is not None)
    return [gradient.to(tensor.dtype) for gradient, tensor in zip(present, wanted, strict=True)]


def _may_overlap(tensor: Tensor) -> bool:
    """As the rows of an expanded tensor do."""
    reach = 1
    for stride, size in sorted(zip(tensor.stride(), tensor.shape, strict=True)):
        if size > 1 and stride < reach:
            return True
        reach += stride * (size - 1)
    return False
