"""The weight's one-byte copy, and what a bound needs to know of its error."""

from typing import NamedTuple

import torch
from torch import Tensor

from tokendraw_kernel import _C

_GREATEST_CODE = torch.iinfo(torch.int8).max
_CODE_ALIGNMENT = 64  # columns, so that each row is whole cache lines
_BLOCK_ITEMS = {"cpu": 1 << 18, "cuda": 1 << 24}  # of the weight in float64 at a time
# Three roundings have the bias in their result, and this covers sixteen.
_BIAS_SLACK = 2.0**-20
# A column is scaled by at most this either way. More would let its flushed subnormals escape the slack.
_GREATEST_SCALE = 2.0**8


class Calibration(NamedTuple):
    """The mean and the standard deviation of each column of some hidden states."""

    mean: Tensor
    spread: Tensor


class Copy(NamedTuple):
    """A row of the weight is `mean_row + column_scales * (step * codes + residual)`."""

    codes: Tensor  # int8 [tokens, padded width]
    terms: Tensor  # [tokens, 4]: the `Terms` of csrc/common/screening/job.h
    mean_row: Tensor
    mean_state: Tensor
    column_scales: Tensor
    longest: Tensor  # of the rows, as they are or rounded; not finite if a logit could be NaN or +inf
    usual_residual: Tensor  # the rows' median

    @staticmethod
    def empty(weight: Tensor) -> "Copy":
        tokens, width = weight.shape
        codes = weight.new_zeros(tokens, width + -width % _CODE_ALIGNMENT, dtype=torch.int8)
        shapes = [(tokens, 4), (width,), (width,), (width,), (), ()]
        return Copy(codes, *(weight.new_empty(shape, dtype=torch.float32) for shape in shapes))

    def fill(self, weight: Tensor, bias: Tensor | None, calibration: Calibration | None) -> None:
        """In place, so that a CUDA graph sees it."""
        step = max(_BLOCK_ITEMS[weight.device.type] // weight.shape[1], 1)
        blocks = [slice(first, first + step) for first in range(0, len(weight), step)]
        self._centre_and_scale([weight[rows] for rows in blocks], calibration)
        self.longest.zero_()
        for rows in blocks:
            self._round(rows, weight[rows].double(), None if bias is None else bias[rows].double())
        self.usual_residual.copy_(self.terms[:, 3].median())

    def _centre_and_scale(self, blocks: list[Tensor], calibration: Calibration | None) -> None:
        """Any values would give true bounds. These give tight ones, as two factors share each column's size."""
        self.mean_row.zero_()
        for block in blocks:
            self.mean_row.add_(block.sum(0, dtype=torch.float64) / len(self.codes))
        if calibration is None:
            self.mean_state.zero_(), self.column_scales.fill_(1)
            return
        squares = sum((block.double() - self.mean_row).square().sum(0) for block in blocks)
        logs = (squares**0.5 / calibration.spread.to(self.codes.device)).log() / 2
        logs = logs.where(logs.isfinite(), torch.nan)  # a constant column has no scale to go by
        scales = (logs - logs.nanmean()).nan_to_num(0).exp()
        self.column_scales.copy_(scales.clamp(1 / _GREATEST_SCALE, _GREATEST_SCALE))
        self.mean_state.copy_(calibration.mean)

    def _round(self, rows: slice, weight: Tensor, bias: Tensor | None) -> None:
        smoothed = (weight - self.mean_row) / self.column_scales
        steps = (smoothed.abs().amax(1, keepdim=True) / _GREATEST_CODE).clamp(min=_C.LEAST_STEP).float()
        codes = (smoothed / steps).round_()
        rounded = codes * steps
        lengths, residuals = rounded.norm(dim=1), (smoothed - rounded).norm(dim=1)
        offsets = weight @ self.mean_state.double()
        longest = torch.maximum(weight.norm(dim=1), lengths + residuals)
        if bias is not None:
            raised = bias * (1 + _BIAS_SLACK * bias.sign())
            offsets = (offsets + raised).clamp(max=torch.finfo(torch.float32).max)
            longest = longest.where(bias < torch.inf, torch.inf)
        self.codes[rows, : weight.shape[1]] = codes
        self.terms[rows] = torch.stack([offsets, steps[:, 0], lengths, residuals], dim=1)
        self.longest.copy_(torch.maximum(self.longest, longest.max()))
