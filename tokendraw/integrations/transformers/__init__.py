"""Two ways to make transformers' `model.generate` draw with tokendraw: a decoding loop, and a logits processor."""

from tokendraw.integrations.transformers.loop import TransformersLoop
from tokendraw.integrations.transformers.sampler import TransformersSampler

__all__ = ["TransformersLoop", "TransformersSampler"]
