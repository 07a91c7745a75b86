"""Custom logit processors. A request names one by its import path, so that only the engine need import SGLang."""

import sys

import torch
from sglang.srt.sampling.custom_logit_processor import CustomLogitProcessor, output_ids_with_uncommitted


def _force(logits, tokens):
    return torch.full_like(logits, -torch.inf).scatter_(1, torch.tensor(tokens)[:, None], 0)


class Cycle(CustomLogitProcessor):
    """Forces 10, 11, 12, 10 and so on. It knows nothing of drafts."""

    def __call__(self, logits, custom_param_list):
        return _force(logits, [10 + len(params["__req__"].output_ids) % 3 for params in custom_param_list])


class CycleThroughDrafts(CustomLogitProcessor):
    supports_uncommitted_output_ids = True

    def __call__(self, logits, custom_param_list):
        outputs = [output_ids_with_uncommitted(params["__req__"], params) for params in custom_param_list]
        return _force(logits, [10 + len(output) % 3 for output in outputs])


class Shift(CustomLogitProcessor):
    """Rotates each row in place, and raises at the first one whose request has `most` tokens."""

    def __call__(self, logits, custom_param_list):
        for row, params in zip(logits, custom_param_list, strict=True):
            if len(params["__req__"].output_ids) >= params["most"]:
                raise RuntimeError("broken on purpose")
            row.copy_(row.roll(1))
        return logits


class Broken(CustomLogitProcessor):
    def __call__(self, logits, custom_param_list):
        raise RuntimeError("broken on purpose")


class IsKernelImported(CustomLogitProcessor):
    """Forces token 1 if the scheduler's process has imported tokendraw's kernel, else token 0."""

    def __call__(self, logits, custom_param_list):
        return _force(logits, [int("tokendraw_kernel" in sys.modules)] * len(logits))
