"""The edits that vLLM's own code makes before our step: custom logits processors, and some thinking budgets."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from vllm.v1.worker.gpu.sample.bad_words import BadWordsState
from vllm.v1.worker.gpu.sample.logit_bias import LogitBiasState
from vllm.v1.worker.gpu.sample.logits_processor.interface import LogitsContext
from vllm.v1.worker.gpu.sample.penalties import PenaltiesState

_SERVED_BY_US = (BadWordsState, LogitBiasState, PenaltiesState)


class EngineProcessors:
    def __init__(self, stock: Any, *, thinking: bool) -> None:
        self._custom = [each for each in stock.logits_processors if type(each) not in _SERVED_BY_US]
        self._budgets = [stock.thinking_budget_state] if thinking and stock.thinking_budget_state.enabled else []
        self._is_edited = np.zeros(stock.req_states.max_num_reqs, dtype=bool)

    def add_request(self, slot: int, params: Any, *, is_warm_up: bool) -> None:
        answers = [each.add_request(slot, params) for each in self._custom + self._budgets]  # all must hear of it
        # vLLM leaves room for the memory that its warm-up takes, so that must include the copy which they edit.
        self._is_edited[slot] = bool(answers) if is_warm_up else any(answers)

    def apply_staged_writes(self) -> None:
        for each in self._custom + self._budgets:
            each.apply_staged_writes()

    def edits(self, slot: int) -> bool:
        return bool(self._is_edited[slot])

    def apply_to(self, batch: Any) -> bool:
        return bool(self._is_edited[batch.idx_mapping_np].any())

    def __call__(self, logits: Tensor, batch: Any, input_ids: Tensor, positions: Tensor) -> Tensor:
        """A float32 copy, in which the rows of other requests keep their values."""
        context = LogitsContext(
            expanded_idx_mapping=batch.expanded_idx_mapping,
            idx_mapping=batch.idx_mapping,
            idx_mapping_np=batch.idx_mapping_np,
            expanded_local_pos=batch.expanded_local_pos,
            input_ids=input_ids,
            pos=positions,
            seq_lens_upper_bound_np=batch.seq_lens_cpu_upper_bound.numpy(),
        )
        edited = logits.to(torch.float32, copy=True)
        for processor in self._custom:
            edited = processor.apply(edited, context)
        for budget in self._budgets:
            budget.apply(edited, context)
        # In vLLM +inf forces a token. To us it means a broken row, as it still does if the model gave it.
        return edited.masked_fill_(edited.isposinf() & ~logits.isposinf(), torch.finfo(torch.float32).max)
