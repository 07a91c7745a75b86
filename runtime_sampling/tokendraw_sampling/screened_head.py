"""An LM head that draws exactly, from a one-byte copy of its weight and a few of the real rows."""

from collections.abc import Hashable
from typing import Any, cast

import torch
from torch import Tensor

from tokendraw_config.limits import MAX_HEAD_WIDTH, MAX_VOCAB_SIZE
from tokendraw_kernel import SamplingResult, checks, sample, verify
from tokendraw_kernel.screening.copy import Calibration, Copy
from tokendraw_kernel.screening.stages import DeferredLogits
from tokendraw_sampling.backends.base import SamplingBackend
from tokendraw_sampling.eager import eager
from tokendraw_sampling.versions import Version


class ScreenedHead:
    """`sample`, `verify` and `step` have the bits that `logits(hidden)` would give them, and compute few of those.

    `weight` is `[vocabulary, width]`, and is used where it is. `calibration` is some typical hidden states. They make
    the bounds tighter, and change no result.

    Attributes:
        weight, bias: Those that it was given.
    """

    _made_for: Hashable = None  # the shape and device of `_copy`
    _version: Version | None = None

    def __init__(self, weight: Tensor, bias: Tensor | None = None, *, calibration: Tensor | None = None) -> None:
        self.weight, self.bias = weight, bias
        self._check_weights()
        self._calibration = None if calibration is None else _calibrate(calibration, weight.shape[1])
        self.refresh()

    def __getstate__(self) -> dict[str, Any]:
        return {name: vars(self)[name] for name in ("weight", "bias", "_calibration")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        """A duplicate makes a copy of its own, or refreshing one would spoil the other."""
        vars(self).update(state)
        self.refresh()

    @property
    def is_stale(self) -> bool:
        """Whether torch shows that the weight or the bias has changed since the last `refresh`."""
        return self._version is None or not self._version.is_that_of(self.weight, self.bias)

    @eager
    def refresh(self) -> None:
        """Makes the copy again, after an update. It stays at its address unless the shape or the device has changed."""
        self._check_weights()
        self._version = None  # in case it fails half way
        with torch.inference_mode(False), torch.no_grad():
            if self._made_for != (form := (self.weight.shape, self.weight.device)):
                self._copy, self._made_for = Copy.empty(self.weight), form
            self._copy.fill(self.weight, self.bias, self._calibration)
        self._version = Version(self.weight, self.bias)

    @eager
    def logits(self, hidden: Tensor) -> Tensor:
        """float32 `[..., vocabulary]`, summed in one fixed order: the same bits in any batch and on any device."""
        if self.is_stale:  # no matter, as this reads no copy
            self._check_weights()
        return self._logits_of(hidden).dense()

    @eager
    def sample(self, hidden: Tensor, **keywords: Any) -> SamplingResult:
        """`tokendraw.sample(self.logits(hidden), **keywords)`."""
        return sample(cast(Tensor, self._defer(hidden, axes=(1, 2))), **keywords)

    @eager
    def verify(self, hidden: Tensor, candidates: Tensor, **keywords: Any) -> SamplingResult:
        """`tokendraw.verify(self.logits(hidden), candidates, **keywords)`."""
        return verify(cast(Tensor, self._defer(hidden)), candidates, **keywords)

    @eager
    def step(self, backend: SamplingBackend, hidden: Tensor, slots: Tensor, **keywords: Any) -> SamplingResult:
        """`backend.step(self.logits(hidden), slots, **keywords)`."""
        if not isinstance(backend, SamplingBackend):
            raise TypeError(f"backend is a {type(backend).__name__}; it must be a SamplingBackend")
        return backend.step(backend._readable(self._defer(hidden), keywords.get("plan")), slots, **keywords)

    @eager
    def _defer(self, hidden: Tensor, axes: tuple[int, int] = (2, 3)) -> DeferredLogits:
        self._check_fresh()
        deferred = self._logits_of(hidden)
        if hidden.ndim not in axes:
            raise ValueError(f"hidden has shape {tuple(hidden.shape)}; it must have {axes[0]} or {axes[1]} axes")
        return deferred

    def _logits_of(self, hidden: Tensor) -> DeferredLogits:
        hidden = _check_hidden("hidden", hidden, self.weight.shape[1], self.weight.device)
        return DeferredLogits(hidden.detach(), self.weight, self.bias, self._copy, len(self.weight), self._check_fresh)

    def _check_fresh(self) -> None:
        if self.is_stale:
            raise RuntimeError("the head's weight or bias has changed since its copy was made; call refresh()")

    def _check_weights(self) -> None:
        weight = checks.dense_floats("weight", self.weight)
        if weight.ndim != 2 or not (0 < len(weight) <= MAX_VOCAB_SIZE and 0 < weight.shape[1] <= MAX_HEAD_WIDTH):
            raise ValueError(
                f"weight has shape {tuple(weight.shape)}; it must be [vocabulary, width], "
                f"from [1, 1] to [{MAX_VOCAB_SIZE}, {MAX_HEAD_WIDTH}]"
            )
        if weight.stride(1) != 1 and weight.shape[1] > 1:  # a copy made here would take memory, and miss updates
            raise ValueError("weight must have each token's values side by side; pass weight.contiguous()")
        if self.bias is not None and checks.dense_floats("bias", self.bias, weight.device).shape != weight.shape[:1]:
            raise ValueError(f"bias has shape {tuple(self.bias.shape)}; it must be [{len(weight)}]")


def _check_hidden(name: str, value: Tensor, width: int, device: torch.device | None = None) -> Tensor:
    value = checks.dense_floats(name, value, device)
    if value.shape[-1:] != (width,):
        raise ValueError(f"{name} has shape {tuple(value.shape)}; it must be [..., {width}]")
    return value


def _calibrate(hidden: Tensor, width: int) -> Calibration:
    states = _check_hidden("calibration", hidden, width).detach().reshape(-1, width).double()
    if not len(states) or not states.isfinite().all():
        raise ValueError("calibration must have at least one hidden state, and only finite values")
    spread, mean = torch.std_mean(states, dim=0, correction=0)
    return Calibration(mean, spread)
