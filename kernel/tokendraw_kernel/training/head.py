"""An LM head and its input, or their gradients."""

from typing import NamedTuple

from torch import Tensor

from tokendraw_kernel.training.records import Options


class Head(NamedTuple):
    """Products are in the dtype of `hidden`. Under autocast the weight has another, and is cast where it is used."""

    hidden: Tensor  # [rows, D]
    weight: Tensor  # [V, D], or this rank's shard of it
    bias: Tensor | None

    def real_tokens(self, options: Options) -> int:
        """How many of the weight's rows are within the vocabulary."""
        return max(0, min(len(self.weight), options.vocab - options.first_id))


class Gradients(NamedTuple):
    """None where it is not needed. The weight's has the weight's dtype, and the others are float32."""

    hidden: Tensor | None
    weight: Tensor | None
    bias: Tensor | None


class Needs(NamedTuple):
    hidden: bool
    weight: bool
    bias: bool


def scale_and_cap_(logits: Tensor, options: Options) -> Tensor:
    """Each step rounds to the logits' dtype, as in a model's own code, so that these are the logits that it sampled."""
    if options.logit_scale != 1:
        logits.mul_(options.logit_scale)
    if options.softcap:
        logits.div_(options.softcap).tanh_().mul_(options.softcap)
    return logits
