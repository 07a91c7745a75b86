from collections.abc import Callable, Mapping, Sequence
from types import ModuleType
from typing import Any

from torch import Tensor

from tokendraw_kernel._native.call import Call, Options
from tokendraw_kernel.results import SamplingResult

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
    overlap: bool,
    workspace: Tensor | None,
) -> int: ...
def commit(
    pool: Pool, slots: Tensor, lengths: Tensor, tokens: Tensor | None, status: Tensor | None, columns: int
) -> None: ...
def force_cluster(cluster: int) -> int: ...
def unchecked_settings(settings: dict[str, Any], logits: Tensor, requests: int) -> list[str]: ...
def renorm_workspace_bytes(rows: int, vocab: int) -> int: ...

# csrc/python/bind_seeds.h

def next_seed_beside(logits: Tensor) -> int | None: ...
def capture_id_beside(logits: Tensor) -> int | None: ...

# csrc/python/bind_plain_calls.h

def plain_draw(
    task: str, allocator: ModuleType, new_seeds: Callable[..., object]
) -> Callable[..., SamplingResult | None]: ...
def plain_step(
    allocator: ModuleType,
    memory: object,  # a `SlotMemory`, whose module imports this one
    options: Options,
    report_on_request: bool,
    max_requests: int,
) -> Callable[..., SamplingResult | None]: ...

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

class TokenIds:
    @staticmethod
    def of_plain(ids: object, vocab: int) -> TokenIds | None: ...
    def __len__(self) -> int: ...

class SlotImage:
    def __init__(self, pool: Pool, settings: dict[str, Any]) -> None: ...
    def order_bytes(self, on_gpu: bool) -> int: ...
    def staged_bytes(self) -> int: ...
    def stage(self, buffer: Tensor) -> None: ...
    def install(
        self, slot: int, columns: list[Tensor], values: list[bytes], staged: Tensor | None, order: Tensor | None
    ) -> None: ...

# csrc/python/bind_training.h

MAX_ROW_AXES: int
LISTED: int
ROW_PEAKS: int
ROW_MASSES: int
KEPT_MASS: int

def measure(logits: Tensor, inputs: object, measures: object, phase: str, threads: int) -> None: ...
def differentiate(
    logits: Tensor,
    inputs: object,
    measures: object,
    logprob_gradient: Tensor,
    entropy_gradient: Tensor | None,
    scale: float,
    inverse_cap: float,
    out: Tensor,
    scratch: Tensor,
    threads: int,
) -> None: ...

# csrc/python/bind_screening.h

CHUNK: int
GAP_SHRINK: float
HIGH_UNIT: int
LEAST_STEP: float
MOST_COLUMNS_IN_INT32: int

def round_states(hidden: Tensor, copy: object, work: object, threads: int) -> None: ...
def bound_on_cpu(copy: object, work: object, vocab: int, threads: int) -> None: ...
def settle(
    call: object,
    settings: Mapping[str, Tensor | float],
    outputs: dict[str, Tensor],
    weight: Tensor,
    bias: Tensor | None,
    copy: object,
    work: object,
    threads: int,
) -> None: ...
def dense_logits(states: Tensor, weight: Tensor, bias: Tensor | None, out: Tensor, threads: int) -> None: ...
def settling_bytes(vocab: int, has_slots: bool) -> int: ...

# csrc/python/bind_internals.h

def noise(chunk_bits: int, token_word: int, place: int) -> float: ...
def philox(seed: int, position: int, index: int, purpose: int) -> tuple[int, int, int, int]: ...
def instruction_sets() -> list[str]: ...
def use_instruction_set(name: str) -> None: ...
def plan_launches(**job_and_gpu: int) -> list[dict[str, int]]: ...
