from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from tokendraw_kernel._native.call import Call

# csrc/python/bind_jobs.h

MAX_CLUSTER: int
RESULT_FIELDS: tuple[dict[str, Any], ...]

def run_on_cpu(
    call: Call, settings: Mapping[str, Tensor | float], outputs: dict[str, Tensor], threads: int
) -> None: ...
def run_on_gpu(
    call: Call,
    settings: Mapping[str, Tensor | float],
    outputs: dict[str, Tensor],
    device: int,
    stream: int,
    cluster: int,
    overlap: bool,
    workspace: Tensor | None,
) -> int: ...
def commit(
    pool: Pool, slots: Tensor, lengths: Tensor, tokens: Tensor | None, status: Tensor | None, columns: int, stream: int
) -> None: ...
def unchecked_settings(settings: dict[str, Any], logits: Tensor, requests: int) -> list[str]: ...
def renorm_workspace_bytes(rows: int, vocab: int) -> int: ...

# csrc/python/bind_build.h

class CudaBuild:
    def __init__(self, toolkit: int, machine_code: Sequence[int], ptx: Sequence[int]) -> None: ...
    @property
    def toolkit(self) -> str: ...
    @property
    def machine_code(self) -> list[int]: ...
    @property
    def ptx(self) -> list[int]: ...
    def has_machine_code_for(self, card: int) -> bool: ...
    def driver_problem(self, driver: int) -> str: ...
    def card_problem(self, driver: int, card: int) -> str: ...
    @staticmethod
    def remedy(card: int) -> str: ...

def cuda_build() -> CudaBuild | None: ...
def cuda_problem(device: int) -> str: ...
def instruction_set() -> str: ...

# csrc/python/bind_slots.h

class Pool:
    def __init__(
        self,
        *,
        slots: int,
        vocab: int,
        max_history: int,
        max_columns: int,
        positions: Tensor,
        rules: Tensor,
        entries: Tensor,
        hints: Tensor,
        biases: Tensor,
    ) -> None: ...

def table_widths(vocab: int) -> dict[str, int]: ...

# csrc/python/bind_admission.h

NO_RULES: bytes

def encode_order(pool: Pool, settings: dict[str, Any], on_gpu: bool) -> tuple[bytes, int, int] | None: ...
def encode_slot(
    pool: Pool, settings: dict[str, Any], order_address: int
) -> tuple[dict[str, bytes], dict[str, int]]: ...

# csrc/python/bind_internals.h

def noise(chunk_bits: int, token_word: int, place: int) -> float: ...
def philox(seed: int, position: int, index: int, purpose: int) -> tuple[int, int, int, int]: ...
def instruction_sets() -> list[str]: ...
def use_instruction_set(name: str) -> None: ...
def plan_launches(**job_and_gpu: int) -> list[dict[str, int]]: ...
