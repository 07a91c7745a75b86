"""Argument checks. Each returns its argument in the form that the kernel reads, copying only if it must."""

import array
import numbers
import operator
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from .native import DTYPE_CODES, FILTER_ORDERS, SEED_STEP, Setting

MAX_VOCAB = 2_097_152
MAX_COLUMNS = 128
MAX_TOP_LOGPROBS = 64
MAX_KEPT = 4096

_LOGIT_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
_ID_DTYPES = (torch.int32, torch.int64)
_INT64_MAX = 2**63 - 1
_FLOAT32_OVERFLOW = 2.0**128 - 2.0**103  # the least number that rounds to infinity
_ROUNDS_TO_ONE = 1.0 + 2.0**-24


def tensor(name: str, value: object, dtypes: tuple[torch.dtype, ...], device: torch.device | None = None) -> Tensor:
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} is a {type(value).__name__}; it must be a tensor")
    if value.dtype not in dtypes:
        raise TypeError(f"{name} has dtype {value.dtype}; it must be {' or '.join(map(str, dtypes))}")
    if device is not None and value.device != device:
        raise ValueError(f"{name} is on {value.device}; it must be on {device}")
    return value if type(value) is Tensor else _with_memory(name, value)


def _with_memory(name: str, value: Tensor) -> Tensor:
    """A subclass that wraps other tensors, or only pretends to hold values, has no address for the kernel to read."""
    if torch.compiler.is_compiling():
        return value
    if hasattr(value, "trigger_wait"):  # what torch.distributed's functional collectives return
        value = value.trigger_wait()
    if torch._C._dispatch_keys(value).has(torch._C.DispatchKey.Python):
        raise TypeError(f"{name} is a {type(value).__name__}; it must be a plain tensor that holds its own values")
    return value


def whole(name: str, value: Any, least: int, most: int) -> int:
    if not isinstance(value, int):
        if not isinstance(value, numbers.Real):
            raise TypeError(f"{name} is {value!r}; it must be an integer")
        if not isinstance(value, numbers.Integral) and not float(value).is_integer():
            raise ValueError(f"{name} is {value}; it must be a whole number")
        value = operator.index(value) if isinstance(value, numbers.Integral) else int(float(value))
    if not least <= value <= most:
        raise ValueError(f"{name} is {value}; it must be from {least} to {most}")
    return int(value)


def logits(value: Tensor, dims: tuple[int, ...], shapes: str) -> Tensor:
    value = tensor("logits", value, _LOGIT_DTYPES)
    if value.ndim not in dims:
        raise ValueError(f"logits has shape {tuple(value.shape)}; it must be {shapes}")
    return value if value.layout is torch.strided else value.to_dense()


def rows(value: Tensor) -> Tensor:
    """`[rows, width]` with adjacent columns."""
    if value.ndim != 2:
        value = value.unsqueeze(0) if value.dim() == 1 else value.flatten(0, -2)
    return value if value.stride()[1] == 1 else value.contiguous()


def vocab(vocab_size: int | None, width: int) -> int:
    if vocab_size is None:
        return whole("the vocabulary size (the width of logits)", width, 1, MAX_VOCAB)
    size = whole("vocab_size", vocab_size, 1, MAX_VOCAB)
    if size > width:
        raise ValueError(f"vocab_size is {size}; it must be at most the logits' width, {width}")
    return size


def mask(value: Tensor | None, count: int, device: torch.device) -> Tensor | None:
    if value is None:
        return None
    value = tensor("vocab_mask", value, (torch.int32,), device)
    words = rows(value) if 1 <= value.dim() <= 3 else value
    if words.dim() != 2 or words.shape[0] != count:
        raise ValueError(f"vocab_mask has shape {tuple(value.shape)}; it must be [{count}, words]")
    return words if words.shape[1] else words.new_zeros(count, 1)  # ids beyond the last word are banned


def integers(name: str, value: Tensor, shape: tuple[int, ...] | None, device: torch.device) -> Tensor:
    value = tensor(name, value, _ID_DTYPES, device)
    if shape is not None and value.shape != shape:
        raise ValueError(f"{name} has shape {tuple(value.shape)}; it must be {list(shape)}")
    return value.contiguous()


def host_ids(name: str, ids: Iterable[int], vocab: int) -> Tensor:
    """Token ids from any sequence on the host, as int64."""
    if isinstance(ids, Tensor) and not ids.is_cpu:
        raise ValueError(f"{name} must be on the CPU, since reading {ids.device} would wait for the device")
    allowed = f"{name} must hold ids from 0 to {vocab - 1} (vocab_size={vocab})"
    if isinstance(ids, Tensor) and ids.ndim == 1 and ids.dtype in _ID_DTYPES:
        found = ids.long()
    else:
        try:
            listed = list(ids.tolist() if hasattr(ids, "tolist") else ids)
            words = array.array("q", listed)  # several times quicker than torch.tensor, and it refuses fractions
        except TypeError as error:
            raise TypeError(f"{name} must be a flat sequence of integer token ids: {error}") from None
        except OverflowError:
            raise ValueError(f"{allowed}, got {max(listed, key=abs)}") from None
        found = torch.frombuffer(words, dtype=torch.int64) if words else torch.empty(0, dtype=torch.int64, device="cpu")
    for extreme in map(int, found.aminmax()) if found.numel() else ():
        if not 0 <= extreme < vocab:
            raise ValueError(f"{allowed}, got {extreme}")
    return found


def per_request(name: str, value: Tensor, requests: int, device: torch.device) -> Tensor:
    if type(value) is not Tensor:
        value = _with_memory(name, value)
    if value.dtype not in DTYPE_CODES:
        raise TypeError(f"{name} has dtype {value.dtype}; it must be an ordinary float or integer type")
    if value.device != device:
        raise ValueError(f"{name} is on {value.device}; it must be on {device}, or a Python number")
    value = value.resolve_neg()
    if value.shape == (requests,):
        return value
    if value.dim() == 0:
        return value.expand(requests)
    if value.shape == (requests, 1):
        return value[:, 0]
    raise ValueError(f"{name} has shape {tuple(value.shape)}; it must be [{requests}], one value per request")


def fraction(name: str, value: Setting, requests: int, device: torch.device) -> Setting:
    """`temperature`, `top_p` or `min_p`."""
    if isinstance(value, Tensor):
        return per_request(name, value, requests, device)
    if not isinstance(value, (float, int, numbers.Real)):
        raise TypeError(f"{name} is {value!r}; it must be a number or a tensor")
    value = value if isinstance(value, int) else float(value)
    if name == "temperature":
        if not 0 <= value < _FLOAT32_OVERFLOW:
            raise ValueError(f"temperature is {value}; it must be at least 0 and finite in float32")
    elif not 0 <= value <= _ROUNDS_TO_ONE:
        raise ValueError(f"{name} is {value}; it must be from 0 to 1")
    return float(value)


def top_k(name: str, value: Setting, requests: int, device: torch.device) -> Setting:
    if isinstance(value, Tensor):
        return per_request(name, value, requests, device)
    if isinstance(value, int) and value > _INT64_MAX:
        return 0  # off, like any k past the vocabulary
    return whole(name, value, -1, _INT64_MAX)


def seed(value: Setting, requests: int, device: torch.device) -> Setting:
    if not isinstance(value, Tensor):
        value = whole("seed", value, -(2**63), 2**64 - 1)
        return value - 2**64 if value >= 2**63 else value
    if value.ndim == 0:  # spread like an integer, or every request would get the same noise
        first = tensor("seed", value, (*_ID_DTYPES, torch.uint64), device).long()
        return first + torch.arange(requests, device=device) * (SEED_STEP - 2**64)  # as int64
    return per_request("seed", value, requests, device)


def position(value: Setting, requests: int, device: torch.device) -> Setting:
    if isinstance(value, Tensor):
        return per_request("position", value, requests, device)
    return whole("position", value, 0, _INT64_MAX)


def options(filter_order: str, logprobs: int | None, logprobs_mode: str, max_kept: int | None) -> list[int]:
    """The order's code, whether ranks are processed, and the two list widths, where -1 is off."""
    if filter_order not in FILTER_ORDERS:
        raise ValueError(f"filter_order is {filter_order!r}; it must be one of {', '.join(FILTER_ORDERS)}")
    if logprobs_mode not in ("raw", "processed"):
        raise ValueError(f"logprobs_mode is {logprobs_mode!r}; it must be raw or processed")
    if isinstance(logprobs, bool):
        raise TypeError(f"logprobs is {logprobs}; it must be None (off) or how many best tokens to list, 0 or more")
    return [
        FILTER_ORDERS[filter_order],
        int(logprobs_mode == "processed"),
        -1 if logprobs is None else whole("logprobs", logprobs, 0, MAX_TOP_LOGPROBS),
        -1 if max_kept is None else whole("max_kept", max_kept, 0, MAX_KEPT),
    ]


def drafts(
    scores: Tensor, candidates: Tensor, parents: Tensor | None, row_starts: Tensor | None
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The arguments that `verify` adds, checked against its logits."""
    device = scores.device
    candidates = integers("candidates", candidates, None, device)
    if candidates.dim() != 2:
        raise ValueError(f"candidates has shape {tuple(candidates.shape)}; it must be [requests, n]")
    requests, n = candidates.shape
    whole("the number of candidates per request", n, 1, MAX_COLUMNS)
    if parents is not None:
        parents = integers("parents", parents, (requests, n), device)
    if row_starts is not None:
        row_starts = integers("row_starts", row_starts, (requests + 1,), device)
    elif scores.shape[:-1] != ((requests, n) if scores.dim() == 3 else (requests * n,)):
        raise ValueError(
            f"logits has shape {tuple(scores.shape)}; for candidates of shape {(requests, n)} it must be "
            f"[{requests * n}, width] or [{requests}, {n}, width]"
        )
    return candidates, parents, row_starts
