"""The rules for the ops' arguments. Each returns its argument as the kernel reads it, copying only if it must.

Those for tensors are here. Numbers and choices follow `tokendraw_config.checks`, as they do in every layer.
"""

import math
from collections.abc import Container, Iterable
from typing import Any

import torch
from torch import Tensor

from tokendraw_config import checks as rules
from tokendraw_config.choices import FILTER_ORDERS, LOGPROBS_MODES
from tokendraw_config.limits import MAX_DRAFT_TOKENS, MAX_KEPT, MAX_SCORED_IDS, MAX_TOP_LOGPROBS, MAX_VOCAB_SIZE
from tokendraw_config.sampling_params import ROW_SETTINGS
from tokendraw_config.seeds import SEED_STEP
from tokendraw_kernel._native.call import Options

Setting = Tensor | float

LOGIT_DTYPES = (torch.float32, torch.float16, torch.bfloat16)
ID_DTYPES = (torch.int32, torch.int64)
_SMALL_OR_UNSIGNED = (torch.bool, torch.int8, torch.int16, torch.uint8, torch.uint16, torch.uint32, torch.uint64)
SETTING_DTYPES = (*LOGIT_DTYPES, torch.float64, *ID_DTYPES, *_SMALL_OR_UNSIGNED)
INT64_MAX = 2**63 - 1


def any_tensor(name: str, value: object, dtypes: tuple[torch.dtype, ...] | None, device: torch.device | None) -> Tensor:
    """For an op that torch runs, and that so takes subclasses too. None allows any dtype, or any device."""
    if not isinstance(value, Tensor):
        raise TypeError(f"{name} is a {type(value).__name__}; it must be a tensor")
    if dtypes is not None and value.dtype not in dtypes:
        raise TypeError(f"{name} has dtype {value.dtype}; it must be {' or '.join(map(str, dtypes))}")
    if device is not None and value.device != device:
        raise ValueError(f"{name} is on {value.device}; it must be on {device}")
    return value


def tensor(name: str, value: object, dtypes: tuple[torch.dtype, ...], device: torch.device | None = None) -> Tensor:
    """One whose memory the kernel will read."""
    value = any_tensor(name, value, dtypes, device)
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


def dense_floats(name: str, value: object, device: torch.device | None = None) -> Tensor:
    """For an op that has no way through the CPU for other devices' tensors."""
    value = tensor(name, value, LOGIT_DTYPES, device)
    if not (value.is_cuda or value.is_cpu) or value.layout is not torch.strided:
        raise ValueError(f"{name} must be a dense tensor on the CPU or a CUDA device")
    return value


def number(value: Any) -> Any:
    """The ops' one allowance: as they take tensors of bools, they take True for 1 and False for 0."""
    return int(value) if isinstance(value, bool) else value


def on_host(name: str, value: Any) -> Any:
    if isinstance(value, Tensor):
        raise TypeError(f"{name} is a tensor; it must be a number, since reading it could wait for the device")
    return value


def whole(name: str, value: Any, least: int, most: int) -> int:
    return rules.integer(name, value if type(value) is int else number(on_host(name, value)), least, most)


def logits(value: Tensor, dims: tuple[int, ...], shapes: str) -> Tensor:
    value = tensor("logits", value, LOGIT_DTYPES)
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
        return whole("the vocabulary size (the width of logits)", width, 1, MAX_VOCAB_SIZE)
    size = whole("vocab_size", vocab_size, 1, MAX_VOCAB_SIZE)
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
    value = tensor(name, value, ID_DTYPES, device)
    if shape is not None and value.shape != shape:
        raise ValueError(f"{name} has shape {tuple(value.shape)}; it must be {list(shape)}")
    return value.contiguous()


def scored_ids(value: Tensor, one_row: bool, device: torch.device) -> Tensor:
    ids = tensor("token_ids", value, ID_DTYPES, device)
    if (count := math.prod(ids.shape if one_row else ids.shape[1:])) > MAX_SCORED_IDS:
        raise ValueError(f"token_ids has {count:,} ids for a row; it may have at most {MAX_SCORED_IDS:,}")
    return ids.contiguous()


def per_request(name: str, value: Tensor, requests: int, device: torch.device) -> Tensor:
    if type(value) is not Tensor:
        value = _with_memory(name, value)
    if value.dtype not in SETTING_DTYPES:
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


def setting(name: str, value: Any, requests: int, device: torch.device, *, called: str | None = None) -> Setting:
    """A number, or a tensor with one per request, for `name` in `ROW_SETTINGS`. An op may have `called` it another."""
    if not isinstance(value, (float, int, Tensor)) and torch.compiler.is_compiling() and hasattr(value, "dtype"):
        value = torch.as_tensor(value)  # to the compiler a NumPy number is data, which it cannot look at
        value = value.to(device, torch.float64 if value.is_floating_point() else torch.int64)
    if name == "seed":
        return _seed(value, requests, device)
    if isinstance(value, Tensor):
        return per_request(called or name, value, requests, device)
    value = ROW_SETTINGS[name].rule(called or name, number(value))
    return min(value, INT64_MAX) if isinstance(value, int) else float(value)  # a greater top_k is as good as that


def _seed(value: Any, requests: int, device: torch.device) -> Setting:
    if not isinstance(value, Tensor):
        return _as_int64(rules.seed("seed", number(value)))
    if value.ndim == 0:  # spread like an integer, or every request would get the same noise
        first = tensor("seed", value, (*ID_DTYPES, torch.uint64), device).long()
        return first + torch.arange(requests, device=device) * _as_int64(SEED_STEP)
    return per_request("seed", value, requests, device)


def _as_int64(bits: int) -> int:
    return bits - 2**64 if bits > INT64_MAX else bits


def keywords(function: str, names: Iterable[str], allowed: Container[str]) -> None:
    """Refuses, as Python would, a keyword that `function` gathered with `**` and does not take."""
    for name in names:
        if name not in allowed:
            raise TypeError(f"{function}() got an unexpected keyword argument {name!r}")


def options(filter_order: str, logprobs_mode: str, logprobs: int | None, max_kept: int | None) -> Options:
    return Options(
        rules.choice("filter_order", filter_order, FILTER_ORDERS),
        rules.choice("logprobs_mode", logprobs_mode, LOGPROBS_MODES),
        # Not `whole`: one who writes logprobs=True does not mean a list of the one best token.
        None if logprobs is None else rules.integer("logprobs", on_host("logprobs", logprobs), 0, MAX_TOP_LOGPROBS),
        None if max_kept is None else whole("max_kept", max_kept, 0, MAX_KEPT),
    )


def drafts(
    scores: Tensor, candidates: Tensor, parents: Tensor | None, row_starts: Tensor | None
) -> tuple[Tensor, Tensor | None, Tensor | None]:
    """The arguments that `verify` adds, checked against its logits."""
    device = scores.device
    candidates = integers("candidates", candidates, None, device)
    if candidates.dim() != 2:
        raise ValueError(f"candidates has shape {tuple(candidates.shape)}; it must be [requests, n]")
    requests, n = candidates.shape
    whole("the number of candidates per request", n, 1, MAX_DRAFT_TOKENS)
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
