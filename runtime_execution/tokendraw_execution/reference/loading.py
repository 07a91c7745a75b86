"""Models and tokenizers from the hub or a folder, with errors a user can act on."""

import textwrap
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch

from tokendraw_config import read_settings
from tokendraw_execution.reference.extras import require
from tokendraw_execution.reference.model import check_supported
from tokendraw_kernel import current_platform

# transformers changes torch's default dtype while it builds a model. Two loads at once would leave it changed.
_LOAD_LOCK = threading.Lock()


def choose_device(name: str | torch.device | None) -> torch.device:
    """The named device if we can use it; by default the GPU, if there is one."""
    platform = current_platform()
    default = "cuda" if platform.is_nvidia else "cpu"
    try:
        device = torch.device(default if name is None else name)
    except RuntimeError:
        device = None
    if device is None or device.type not in ("cpu", "cuda"):
        raise ValueError(f"device is {str(name)!r}; it must be cpu, cuda or cuda:N")
    if device.type == "cuda" and not platform.is_nvidia:
        raise ValueError(f"cannot use {device}: {platform.problem}")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise ValueError(f"cannot use {device}: this machine has {torch.cuda.device_count()} GPU(s)")
    return device


def load(name: str, device: torch.device, dtype: torch.dtype | None, tokenizer: Any | None = None) -> tuple[Any, Any]:
    """The model, and its tokenizer unless one is given.

    By default a GPU keeps the checkpoint's dtype and the CPU uses float32.
    """
    with _LOAD_LOCK:
        return _load(name, device, dtype, tokenizer)


def _load(name: str, device: torch.device, dtype: torch.dtype | None, tokenizer: Any | None) -> tuple[Any, Any]:
    transformers = require("transformers", "transformers")
    if not Path(name).is_dir() and (name.startswith(("/", ".")) or Path(name).is_file()):
        raise FileNotFoundError(f"cannot load model {name!r}: there is no such folder")
    with _explained(name):
        config = transformers.AutoConfig.from_pretrained(name, trust_remote_code=False)
    check_supported(config)  # before any weights are downloaded
    with _explained(name):
        if tokenizer is None:
            tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        if len(tokenizer) <= len(tokenizer.all_special_ids):  # what transformers makes up when the files are missing
            raise FileNotFoundError("it has no tokenizer")
        precision = dtype or (torch.float32 if device.type == "cpu" else "auto")
        model, report = transformers.AutoModelForCausalLM.from_pretrained(
            name,
            config=config,
            generation_config=_generation_config(transformers, name),
            dtype=precision,
            trust_remote_code=False,
            output_loading_info=True,
        )
    if missing := sorted(report["missing_keys"]):  # transformers would make them up at random
        raise OSError(f"cannot load model {name!r}: its checkpoint lacks {missing[0]}")
    return model.to(device), tokenizer


def _generation_config(transformers: Any, name: str) -> Any:
    """Read here, since transformers silently skips a file that it cannot parse, such as one with a byte-order mark."""
    try:
        file = transformers.utils.cached_file(name, "generation_config.json")
    except OSError:  # the model has none
        return None
    settings = read_settings(file)
    settings.pop("_from_model_config", None)  # with it, transformers drops keys that it lacks, like presence_penalty
    return transformers.GenerationConfig.from_dict(settings)


@contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the hub client, safetensors and tokenizers each have their own kinds
        cause = textwrap.shorten(str(error), 300)
        hint = "" if Path(name).is_dir() else ", which is not a folder, from the hub"
        raise OSError(f"cannot load model {name!r}{hint}: {cause}") from error
