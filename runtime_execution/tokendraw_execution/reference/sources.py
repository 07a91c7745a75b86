"""A generator's models: loaded by name, or lent by a caller who goes on training them."""

import itertools
import os
from collections.abc import Hashable, Mapping
from typing import Any

import torch

from tokendraw_execution.reference.extras import require
from tokendraw_execution.reference.loading import choose_device, load
from tokendraw_execution.reference.model import check_supported

ModelSource = str | os.PathLike[str] | torch.nn.Module  # a hub name, a folder, or a live model


class Models:
    """A model, with its tokenizer and its draft model if it has them. A live one is never moved, cast or copied."""

    def __init__(
        self,
        model: ModelSource,
        tokenizer: Any | None,
        draft_model: ModelSource | None,
        device: str | torch.device | None,
        dtype: torch.dtype | None,
    ) -> None:
        _check_tokenizer(tokenizer)
        self._target_is_live = isinstance(model, torch.nn.Module)
        self._draft_is_live = isinstance(draft_model, torch.nn.Module)
        self.target: Any
        self.tokenizer: Any = tokenizer
        if isinstance(model, str | os.PathLike):
            self._chosen_device = choose_device(device)
            self.target, self.tokenizer = load(os.fspath(model), self._chosen_device, dtype, tokenizer)
        else:
            self.target = _borrow("model", model, device, dtype)

        self.draft: Any | None = None
        if isinstance(draft_model, str | os.PathLike):
            self.draft, theirs = load(os.fspath(draft_model), self.device, dtype)
            if self.tokenizer is not None and not _same_tokens(theirs.get_vocab(), self.tokenizer.get_vocab()):
                target = "the model" if self._target_is_live else model
                raise ValueError(f"{draft_model} cannot draft for {target}: their tokenizers differ")
        elif draft_model is not None:
            self.draft = _borrow("draft_model", draft_model, self.device, dtype)

    @property
    def any_is_live(self) -> bool:
        return self._target_is_live or self._draft_is_live

    @property
    def device(self) -> torch.device:
        return torch.device(self.target.device) if self._target_is_live else self._chosen_device

    def prepare(self) -> None:
        """Before a runner is built: checks that live models can still run, and takes our own draft model to them."""
        if self._target_is_live:
            _check_weights("model", self.target)
        if self._draft_is_live:
            _check_weights("draft_model", self.draft)
        elif self.draft is not None:
            with torch.inference_mode(False):
                self.draft.to(self.target.device)

    def layout(self) -> list[Hashable]:
        """Where every weight lies. A CUDA graph reads these addresses, so it sees an update in place and no other."""
        return [
            (tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
            for model in (self.target, self.draft)
            if model is not None
            for tensor in itertools.chain(model.parameters(), model.buffers())
        ]


def _check_tokenizer(tokenizer: object) -> None:
    transformers = require("transformers", "transformers")
    if tokenizer is not None and not isinstance(tokenizer, transformers.PreTrainedTokenizerBase):
        raise TypeError(f"tokenizer must be one of transformers' tokenizers, not {type(tokenizer).__name__}")


def _borrow(name: str, given: object, device: str | torch.device | None, dtype: torch.dtype | None) -> Any:
    """The transformers model in `given`, which must already have any `device` and `dtype` that were asked for."""
    model = _unwrap(name, given)
    if not isinstance(model, require("transformers", "transformers").PreTrainedModel):
        raise TypeError(f"{name} must be a hub name, a folder or a transformers model, not {type(given).__name__}")
    check_supported(model.config)
    _check_weights(name, model)
    if device is not None:
        asked = choose_device(device)
        if asked.type != model.device.type or (asked.type == "cuda" and asked.index not in (None, model.device.index)):
            raise ValueError(f"{name} is on {model.device}, not {asked}; a live model is never moved")
    if dtype not in (None, model.dtype):
        raise ValueError(f"{name} is in {model.dtype}, not {dtype}; a live model is never cast")
    return model


def _unwrap(name: str, model: Any) -> Any:
    """Takes off the wrappers of DDP, `torch.compile` and PEFT. Adapters are part of the layers inside, so they stay."""
    if isinstance(model, torch.nn.parallel.DistributedDataParallel | torch.nn.DataParallel):
        return _unwrap(name, model.module)
    if hasattr(model, "_orig_mod"):
        return _unwrap(name, model._orig_mod)
    if hasattr(model, "active_peft_config"):
        if model.active_peft_config.is_prompt_learning:
            raise ValueError(f"{name} has a learned prompt, which a Generator would leave out")
        return _unwrap(name, model.get_base_model())
    return model


def _check_weights(name: str, model: Any) -> None:
    head = model.get_output_embeddings()
    if head is None:
        raise ValueError(f"{name}, a {type(model).__name__}, has no LM head; load it with AutoModelForCausalLM")
    if type(head).forward is not torch.nn.Linear.forward:  # we multiply by its weight, and never call it
        raise ValueError(f"the LM head of {name} is not a plain Linear: {type(head).__module__}.{type(head).__name__}")
    if head._forward_hooks or head._forward_pre_hooks or "forward" in vars(head):
        raise ValueError(f"the LM head of {name} has a hook or a patched forward, which a Generator would not call")
    norms = (module for module in model.modules() if type(module).__name__.endswith("Norm"))
    if any(weight.dtype != head.weight.dtype for norm in norms for weight in norm.parameters()):
        raise ValueError(f"the norms and the LM head of {name} differ in dtype, and a Generator uses no autocast")
    if any(hasattr(weight, "device_mesh") for weight in model.parameters()):
        raise ValueError(f"{name} is sharded among ranks; a Generator needs a whole copy on each")
    devices = sorted({str(weight.device) for weight in model.parameters()})
    if len(devices) > 1 or model.device.type not in ("cpu", "cuda"):
        raise ValueError(f"{name} has weights on {' and '.join(devices)}; all must be on the CPU or on one GPU")
    choose_device(model.device)  # raises if this build has no kernels for it


def _same_tokens(one: Mapping[str, int], other: Mapping[str, int]) -> bool:
    """Either may have added tokens of its own."""
    return one.items() <= other.items() or other.items() <= one.items()
