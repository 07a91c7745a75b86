"""Min-p on probabilities."""

import torch
from torch import Tensor


def min_p_renorm_prob(probs: Tensor, min_p: Tensor | float) -> Tensor:
    """Keep the entries of `[rows, vocab]` that are at least `min_p` times their row's greatest, and renormalise.

    `min_p` is a number or has one value per row. The arithmetic is float32 and the result has the dtype of `probs`.
    Negative entries count as 0. A row with NaN, +inf, no mass or a `min_p` outside [0, 1] comes back as zeros.
    """
    if not isinstance(probs, Tensor) or probs.dtype not in (torch.float32, torch.float16, torch.bfloat16):
        found = getattr(probs, "dtype", type(probs).__name__)
        raise TypeError(f"probs must be a float32, float16 or bfloat16 tensor, got {found}")
    if probs.dim() != 2:
        raise ValueError(f"probs must have shape [rows, vocab], got {list(probs.shape)}")
    min_ps = _one_per_row(min_p, probs)
    if not probs.numel():
        return torch.empty_like(probs)
    return (_renorm_with_triton if probs.is_cuda else _renorm_with_torch)(probs.detach(), min_ps.detach())


def _one_per_row(min_p: Tensor | float, probs: Tensor) -> Tensor:
    if not isinstance(min_p, Tensor):
        if not 0 <= min_p <= 1:
            raise ValueError(f"min_p must be in [0, 1], got {min_p}")
        return probs.new_full((len(probs),), min_p, dtype=torch.float32)
    if min_p.shape != (len(probs),) or min_p.device != probs.device:
        raise ValueError(
            f"min_p must have shape [{len(probs)}] on {probs.device}, got {list(min_p.shape)} on {min_p.device}"
        )
    return min_p


def _renorm_with_torch(probs: Tensor, min_ps: Tensor) -> Tensor:
    p, min_p = probs.float(), min_ps.float()[:, None]
    peak = p.amax(dim=1, keepdim=True)
    usable = (peak > 0) & peak.isfinite() & (min_p >= 0) & (min_p <= 1)
    kept = torch.where(p >= min_p * peak, p, 0)
    return torch.where(usable, kept / kept.sum(dim=1, keepdim=True), 0).to(probs.dtype)


def _renorm_with_triton(probs: Tensor, min_ps: Tensor) -> Tensor:
    from tokendraw_kernel.triton_kernels.min_p import BLOCK, WARPS, min_p_kernel

    rows, vocab = probs.shape
    out = probs.new_empty(rows, vocab)
    with torch.cuda.device_of(probs):
        min_p_kernel[(rows,)](probs.contiguous(), min_ps.contiguous(), out, vocab, BLOCK=BLOCK, num_warps=WARPS)
    return out
