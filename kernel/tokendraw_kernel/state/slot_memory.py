"""The tensors of a request pool. The extension says how wide they are, and writes a request into them."""

import operator
import struct
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from tokendraw_config.sampling_params import COMMON_SETTINGS, NOISE_SETTINGS, RowSetting
from tokendraw_kernel import _C

_INT32_MAX = 2**31 - 1
_NO_RULES = torch.frombuffer(bytearray(_C.NO_RULES), dtype=torch.uint8)


def _dtype(setting: RowSetting) -> torch.dtype:
    """A seed and a position need 64 bits. Any other integer counts tokens of the vocabulary."""
    return torch.float32 if setting.is_float else torch.int64 if setting.name in NOISE_SETTINGS else torch.int32


def _encode(setting: RowSetting, value: float) -> bytes:
    if setting.is_float:
        return struct.pack("f", value)
    return (
        struct.pack("Q", value % 2**64) if setting.name in NOISE_SETTINGS else struct.pack("i", min(value, _INT32_MAX))
    )


class SlotMemory:
    """Settings and rules for `slots` requests and the sink and, with `history`, the requests' per-token tables.

    A request whose settings need its history in order gets a further tensor of its own, which its rules point at.
    """

    def __init__(
        self, slots: int, vocab: int, device: torch.device | str, history: bool, max_history: int, max_columns: int
    ) -> None:
        self.settings = {
            name: torch.full((slots + 1,), setting.default, dtype=_dtype(setting), device=device)
            for name, setting in COMMON_SETTINGS.items()
        }
        self.device = self.settings["seed"].device
        if self.device.type not in ("cpu", "cuda"):
            raise ValueError(f"device is {self.device}; it must be the CPU or a CUDA device")
        self._rules = self._upload(self._buffer(len(_C.NO_RULES)).copy_(_NO_RULES)).repeat(slots + 1, 1)
        self._tables = {
            name: self._rules.new_zeros(slots if history else 0, width, dtype=torch.int32)
            for name, width in _C.table_widths(vocab).items()
        }
        self._orders: dict[int, Tensor] = {}
        self.pool = _C.Pool(
            slots=slots,
            vocab=vocab,
            max_history=max_history,
            max_columns=max_columns,
            positions=self.settings["position"],
            rules=self._rules,
            **self._tables,
        )

    @property
    def nbytes(self) -> int:
        tensors = (*self.settings.values(), self._rules, *self._tables.values(), *self._orders.values())
        return sum(tensor.nbytes for tensor in tensors)

    def write(self, slot: int, columns: Mapping[str, float], admission: dict[str, Any]) -> None:
        """Overwrites `slot` in stream order, with the common settings and with what `check_admission` returned."""
        slot, on_gpu = operator.index(slot), self._rules.is_cuda
        values = [_encode(row, columns[name]) for name, row in COMMON_SETTINGS.items()]
        image = _C.SlotImage(self.pool, admission)
        staged = order = None
        if size := image.staged_bytes():
            image.stage(buffer := self._buffer(size))
            staged = self._upload(buffer)
        if size := image.order_bytes(on_gpu):
            order = self._rules.new_zeros(size)
        image.install(slot, list(self.settings.values()), values, staged, order)
        self._replace_order(slot, order)

    def _replace_order(self, slot: int, order: Tensor | None) -> None:
        old = self._orders.pop(slot, None)
        if old is not None and old.is_cuda:  # steps that read it may be queued on another stream than it was made on
            old.record_stream(torch.cuda.current_stream(self.device))
        if order is not None:
            self._orders[slot] = order

    def _buffer(self, size: int) -> Tensor:
        """Bytes on the host, from which `_upload` need not wait for the device."""
        return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=self.device.type == "cuda")

    def _upload(self, buffer: Tensor) -> Tensor:
        """torch keeps a pinned buffer alive until the copy has run."""
        return buffer.to(self.device, non_blocking=True)
