"""`logprobs` and `linear_logprobs`: the sampler's own logprobs, with gradients."""

import torch
from torch import Tensor

from tokendraw_config import SamplingParams
from tokendraw_config import checks as rules
from tokendraw_config.groups import ProcessGroupLike
from tokendraw_kernel import _C, checks
from tokendraw_kernel.results import LogprobResult
from tokendraw_kernel.training import arguments, autograd


def logprobs(
    logits: Tensor,
    token_ids: Tensor,
    *,
    temperature: Tensor | float = SamplingParams.temperature,
    top_k: Tensor | int = SamplingParams.top_k,
    top_p: Tensor | float = SamplingParams.top_p,
    min_p: Tensor | float = SamplingParams.min_p,
    filter_order: str = "sequential",
    kept_ids: Tensor | None = None,
    kept_count: Tensor | None = None,
    vocab_mask: Tensor | None = None,
    vocab_size: int | None = None,
    entropy: bool = False,
    group: ProcessGroupLike | None = None,
    inplace_backward: bool = False,
) -> LogprobResult:
    """The logprobs that `sample` reports, bit for bit, with a gradient to which the kept set is a constant.

    `logits` is `[..., V]`, and `token_ids` is `[...]` or `[..., m]`, where a negative id is padding. `kept_ids` and
    `kept_count` replay the sampler's kept sets in place of the filters. `entropy` is that of every token that the mask
    allows, at the temperature. With `group`, `logits` is this rank's equal shard of the vocabulary. With
    `inplace_backward`, their gradient overwrites them.
    """
    logits = arguments.floats("logits", logits, "[..., vocabulary]")
    batch = arguments.Batch(logits)
    options = batch.options(token_ids, logits.shape[-1], vocab_size, entropy, filter_order, group)
    settings = dict(temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p)
    targets = batch.targets(token_ids, settings, kept_ids, kept_count, vocab_mask, options)
    if logits.ndim > _C.MAX_ROW_AXES + 1 or logits.stride(-1) != 1:
        logits = checks.rows(logits)
    return autograd.run((logits,), targets, options, batch.shape, rules.flag("inplace_backward", inplace_backward))


def linear_logprobs(
    hidden: Tensor,
    weight: Tensor,
    token_ids: Tensor,
    *,
    bias: Tensor | None = None,
    logit_scale: float = 1.0,
    softcap: float | None = None,
    temperature: Tensor | float = SamplingParams.temperature,
    top_k: Tensor | int = SamplingParams.top_k,
    top_p: Tensor | float = SamplingParams.top_p,
    min_p: Tensor | float = SamplingParams.min_p,
    filter_order: str = "sequential",
    kept_ids: Tensor | None = None,
    kept_count: Tensor | None = None,
    vocab_mask: Tensor | None = None,
    vocab_size: int | None = None,
    entropy: bool = False,
    group: ProcessGroupLike | None = None,
) -> LogprobResult:
    """`logprobs` of `x = linear(hidden, weight, bias) * logit_scale`, or of `softcap * tanh(x / softcap)`.

    `hidden` is `[..., D]` and `weight` is `[V, D]`. The logits are never all in memory. Given `kept_ids` and no
    `entropy`, only the kept tokens' rows of `weight` are read. With `group`, `weight` and `bias` are this rank's equal
    shard of the vocabulary, and every rank gets the whole gradient of `hidden`.
    """
    hidden, weight, bias = _check_head(hidden, weight, bias)
    batch = arguments.Batch(hidden)
    options = batch.options(token_ids, len(weight), vocab_size, entropy, filter_order, group)._replace(
        logit_scale=rules.finite("logit_scale", checks.on_host("logit_scale", logit_scale)),
        softcap=0.0 if softcap is None else rules.positive("softcap", checks.on_host("softcap", softcap)),
    )
    settings = dict(temperature=temperature, top_k=top_k, top_p=top_p, min_p=min_p)
    targets = batch.targets(token_ids, settings, kept_ids, kept_count, vocab_mask, options)
    return autograd.run((hidden.reshape(batch.rows, weight.shape[1]), weight, bias), targets, options, batch.shape)


def _check_head(hidden: Tensor, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor, Tensor | None]:
    """Under autocast, the hidden states and the bias come back in its dtype."""
    hidden = arguments.floats("hidden", hidden, "[..., D]")
    weight = arguments.floats("weight", weight, "[vocabulary, D]", hidden.device)
    if weight.ndim != 2 or weight.shape[1] != hidden.shape[-1] or not weight.numel():
        raise ValueError(
            f"weight has shape {tuple(weight.shape)}; it must be [vocabulary, {hidden.shape[-1]}], not empty"
        )
    if bias is not None and arguments.floats("bias", bias, "[vocabulary]", hidden.device).shape != weight.shape[:1]:
        raise ValueError(f"bias has shape {tuple(bias.shape)}; it must be [{len(weight)}]")
    if torch.is_autocast_enabled(hidden.device.type):
        dtype = torch.get_autocast_dtype(hidden.device.type)
        return hidden.to(dtype), weight, None if bias is None else bias.to(dtype)
    for name, tensor in (("weight", weight), ("bias", bias)):
        if tensor is not None and tensor.dtype != hidden.dtype:
            raise TypeError(
                f"{name} has dtype {tensor.dtype}; outside autocast it must have that of hidden, {hidden.dtype}"
            )
    return hidden, weight, bias
