"""Two ways to make transformers' `model.generate` draw with tokendraw: a decoding loop, and a logits processor."""
