"""The rules for the arguments that `logprobs` and `linear_logprobs` share."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.compiler import is_compiling

from tokendraw_config import checks as rules
from tokendraw_config.choices import FILTER_ORDERS
from tokendraw_config.groups import ProcessGroupLike
from tokendraw_config.limits import LEAST_TEMPERATURE, MAX_SCORED_IDS
from tokendraw_config.sampling_params import ROW_SETTINGS
from tokendraw_kernel import checks
from tokendraw_kernel.training.records import Options, Targets

_MAX_ROWS = 2**31 - 1  # the most CTAs that a launch can have


def floats(name: str, value: object, shape: str, device: torch.device | None = None) -> Tensor:
    """A tensor with at least one axis, to which a gradient may flow."""
    value = checks.dense_floats(name, value, device)
    if value.ndim == 0:
        raise ValueError(f"{name} has shape (); it must be {shape}")
    return value


class Batch:
    """The axes before the last of the logits or hidden states. It flattens them in the other arguments."""

    def __init__(self, like: Tensor) -> None:
        self.shape, self.device = tuple(like.shape[:-1]), like.device
        self.rows = math.prod(self.shape)
        if self.rows > _MAX_ROWS:
            raise ValueError(f"there are {self.rows:,} rows; a call may have at most {_MAX_ROWS:,}")

    def options(
        self, token_ids: Tensor, width: int, vocab_size: int | None, entropy: bool, filter_order: str, group: Any
    ) -> Options:
        """`width` is that of this rank's shard."""
        rank, ranks = 0, 1
        if group is not None:
            if not (is_compiling() or isinstance(group, ProcessGroupLike)):
                raise TypeError(f"group is a {type(group).__name__}; it must be a ProcessGroup that has this rank")
            rank, ranks = group.rank(), group.size()
        return Options(
            vocab=checks.vocab(vocab_size, width * ranks),
            first_id=rank * width,
            keeps_scored=checks.any_tensor("token_ids", token_ids, None, None).ndim == len(self.shape),
            entropy=rules.flag("entropy", entropy),
            filter_order=rules.choice("filter_order", filter_order, FILTER_ORDERS),
            group=group.group_name if group is not None and is_compiling() else group,
        )

    def targets(
        self,
        token_ids: Tensor,
        settings: dict[str, Any],
        kept_ids: Tensor | None,
        kept_count: Tensor | None,
        vocab_mask: Tensor | None,
        options: Options,
    ) -> Targets:
        ids = self._ids("token_ids", token_ids, has_lists=not options.keeps_scored)
        columns = {name: self._setting(name, value) for name, value in settings.items()}
        temperature = columns.pop("temperature")
        assert temperature is not None
        found = Targets(ids, temperature.float().contiguous(), **columns, mask=self._mask(vocab_mask))
        if options.group is not None and (found.has_filters or kept_count is not None):
            raise ValueError("top_k, top_p, min_p and kept_count need whole rows; with a group, replay whole kept_ids")
        if kept_ids is None and kept_count is None:
            return found

        found = Targets(ids, found.temperature, mask=found.mask)
        if kept_ids is not None:
            lists = self._ids("kept_ids", kept_ids, has_lists=True)
            found = found._replace(kept_ids=lists.sort().values if lists.shape[1] else ids.new_full((self.rows, 1), -1))
        if kept_count is not None:
            counts = self._ids("kept_count", kept_count, has_lists=False)[:, 0]
            found = found._replace(kept_count=counts).refusing((counts < 1) | (counts > options.vocab))
        return found

    def _ids(self, name: str, value: Tensor, *, has_lists: bool) -> Tensor:
        value = checks.tensor(name, value, checks.ID_DTYPES, self.device)
        if value.ndim != len(self.shape) + has_lists or value.shape[: len(self.shape)] != self.shape:
            plain, listed = list(self.shape), f"[{', '.join([*map(str, self.shape), 'm'])}]"
            allowed = f"{plain} or {listed}" if name == "token_ids" else listed if has_lists else plain
            raise ValueError(f"{name} has shape {tuple(value.shape)}; it must be {allowed}")
        count = value.shape[-1] if has_lists else 1
        if count > MAX_SCORED_IDS:
            raise ValueError(f"{name} has {count:,} ids for a row; it may have at most {MAX_SCORED_IDS:,}")
        return value.reshape(self.rows, count).contiguous()

    def _setting(self, name: str, value: Any) -> Tensor | None:
        """None for a filter that is plainly off."""
        default = ROW_SETTINGS[name].default
        if name != "temperature" and type(value) is type(default) and value == default:  # spares most calls the rules
            return None
        if isinstance(value, Tensor):
            value = checks.tensor(name, value, checks.SETTING_DTYPES, self.device)
            if value.requires_grad and torch.is_grad_enabled():
                raise ValueError(f"{name} requires a gradient, but a setting gets none; detach it")
            return self._broadcast(name, value.detach().resolve_neg(), ())

        checked = checks.setting(name, value, self.rows, self.device)
        # To `torch.compile`, a NumPy number is a tensor.
        return checked if isinstance(checked, Tensor) else self._column_of(name, checked)

    def _column_of(self, name: str, value: float) -> Tensor | None:
        if name == "temperature" and value < LEAST_TEMPERATURE:
            raise ValueError(
                f"temperature is {value}; under {LEAST_TEMPERATURE} it means greedy, which has no gradient"
            )
        if name != "temperature" and (value == ROW_SETTINGS[name].default or value < 0):
            return None
        dtype = torch.float32 if ROW_SETTINGS[name].is_float else torch.int64
        if is_compiling() and dtype is torch.float32:  # `full` would be compiled again for each value
            return (torch.ones(self.rows, dtype=torch.float64, device=self.device) * value).float()
        return torch.full((self.rows,), value, dtype=dtype, device=self.device)

    def _mask(self, value: Tensor | None) -> Tensor | None:
        if value is None:
            return None
        value = checks.tensor("vocab_mask", value, (torch.int32,), self.device)
        if value.ndim and value.shape[:-1] != (self.rows,):
            value = self._broadcast("vocab_mask", value, (value.shape[-1],))
        return checks.mask(value, self.rows, self.device)

    def _broadcast(self, name: str, value: Tensor, last: tuple[int, ...]) -> Tensor:
        shape = (*self.shape, *last)
        fits = all(size in (1, wanted) for size, wanted in zip(value.shape[::-1], shape[::-1], strict=False))
        if value.ndim > len(shape) or not fits:
            raise ValueError(f"{name} has shape {tuple(value.shape)}; it must broadcast to {list(shape)}")
        return value.expand(shape).reshape(self.rows, *last)
