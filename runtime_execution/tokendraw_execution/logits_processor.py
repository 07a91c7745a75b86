"""From final hidden states to logits, laid out the way the sampler will share them among ranks."""

from dataclasses import dataclass
from typing import Any, NoReturn, Protocol, cast

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn import functional

from tokendraw_config import DpSamplingRuntimeConfig, LogitsLayoutPlan
from tokendraw_config.groups import Group
from tokendraw_execution.context import ForwardMode
from tokendraw_kernel import SamplingResult
from tokendraw_sampling import LogitsExchange, ScreenedHead, gather_vocab_shards
from tokendraw_sampling.distributed.agreement import agreement
from tokendraw_sampling.distributed.batch_dp import padded_rows
from tokendraw_sampling.distributed.process_groups import ranks_of


class LMHead(Protocol):
    """This rank's rows of the output matrix. A `bias` is used if there is one."""

    @property
    def weight(self) -> Tensor: ...


@dataclass(frozen=True)
class LogitsMetadata:
    """Says which rows of the hidden states need logits."""

    forward_mode: ForwardMode
    extend_seq_lens: Tensor | None = None  # prefill only: the lengths of the prompts packed into the rows


@dataclass
class LogitsProcessorOutput:
    """What a backend's `sample` and `verify` take. They fill in the last two fields.

    From a `ScreenedHead`, the logits may be deferred: an object that only a backend can read.
    """

    next_token_logits: Tensor
    logits_layout_plan: LogitsLayoutPlan | None = None  # if set, the logits are this rank's requests only
    sampling_result: SamplingResult | None = None
    next_token_logprobs: Tensor | None = None


class LogitsProcessor(torch.nn.Module):
    """Applies an LM head that is sharded by vocabulary over `tp_group`, or replicated if `skip_all_gather`.

    `config` gives `vocab_size` and, where the model has them, `logit_scale` (a factor), `logits_scaling` (a divisor)
    and `final_logit_softcapping`. Shards have equal rows; columns past `vocab_size` are cut off.
    """

    def __init__(
        self,
        config: Any,
        *,
        skip_all_gather: bool = False,
        tp_rank: int = 0,
        tp_size: int = 1,
        tp_group: Group | None = None,
    ) -> None:
        super().__init__()
        if not 0 <= tp_rank < tp_size:
            raise ValueError(f"tp_rank is {tp_rank}; it must be at least 0 and below tp_size, {tp_size}")
        self.sharded = tp_size > 1 and not skip_all_gather
        self.tp_group: Group = tp_group if isinstance(tp_group, dist.ProcessGroup) else ranks_of(tp_group)
        if self.sharded and len(ranks_of(tp_group)) != tp_size:
            raise ValueError(f"tp_group is {tp_group}; a head sharded {tp_size} ways needs {tp_size} ranks")
        self.tp_rank = tp_rank
        self.tp_size = tp_size
        self.vocab_size: int = config.vocab_size
        self.scale: float = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        self.soft_cap: float | None = getattr(config, "final_logit_softcapping", None)
        self._runtime = DpSamplingRuntimeConfig()
        self._exchange: LogitsExchange | None = None

    @property
    def dp_sampling_enabled(self) -> bool:
        return self._runtime.enabled

    @property
    def dp_num_tokens_per_req(self) -> int:
        return self._runtime.num_tokens_per_req

    def configure_dp_logits_layout(self, runtime: DpSamplingRuntimeConfig) -> None:
        """Turns Batch-DP on or off. Give the backend's `configure_dp_sampling` the same `runtime`."""
        if runtime.enabled and (topology := runtime.topology):
            theirs = (topology.tp_rank, topology.tp_size, topology.tp_size > 1 and not topology.skip_all_gather)
            if theirs != (ours := (self.tp_rank, self.tp_size, self.sharded)):
                raise ValueError(f"the runtime's (tp_rank, tp_size, sharded head) is {theirs}, but ours is {ours}")
        self._exchange = LogitsExchange(runtime) if runtime.enabled and self.sharded else None
        self._runtime = runtime

    def forward(self, hidden_states: Tensor, lm_head: LMHead, metadata: LogitsMetadata) -> LogitsProcessorOutput:
        """`hidden_states` is `[tokens, hidden]`. Decoding needs logits for every row, a prefill for its last."""
        try:
            if metadata.forward_mode is ForwardMode.EXTEND and metadata.extend_seq_lens is None:
                raise ValueError("extend_seq_lens is None; a prefill needs its prompts' lengths")
            plan = self._resolve_logits_layout_plan(hidden_states, metadata)
        except Exception as error:
            self._raise_on_every_rank(error)
        if isinstance(lm_head, ScreenedHead) and self._can_screen(lm_head):
            states = self._wanted_rows(hidden_states, lm_head, metadata, plan)
            deferred = lm_head._defer(states if self.scale == 1 else states.float() * self.scale)
            return LogitsProcessorOutput(cast(Tensor, deferred.cut_to(self.vocab_size)))
        return LogitsProcessorOutput(self._get_logits(hidden_states, lm_head, metadata, plan=plan), plan)

    def _can_screen(self, lm_head: ScreenedHead) -> bool:
        """A scale moves to the hidden states, which leaves out a bias."""
        is_linear = not self.soft_cap and (self.scale == 1 or lm_head.bias is None)
        return is_linear and not self.sharded and not self.dp_sampling_enabled

    def _resolve_logits_layout_plan(self, hidden_states: Tensor, metadata: LogitsMetadata) -> LogitsLayoutPlan | None:
        if not self.dp_sampling_enabled or metadata.forward_mode is not ForwardMode.DECODE:
            return None
        rows, n = len(hidden_states), self.dp_num_tokens_per_req
        if rows % n:
            raise ValueError(f"hidden_states has {rows} rows; Batch-DP is configured for {n} per request")
        if rows // n < (self._runtime.min_bs or 1):
            return None
        return LogitsLayoutPlan.for_batch(effective_bs=rows // n, tp_size=self.tp_size, num_tokens_per_req=n)

    def _get_logits(
        self, hidden_states: Tensor, lm_head: LMHead, metadata: LogitsMetadata, plan: LogitsLayoutPlan | None = None
    ) -> Tensor:
        try:
            logits = self._apply_head(self._wanted_rows(hidden_states, lm_head, metadata, plan), lm_head)
        except Exception as error:
            self._raise_on_every_rank(error)
        if self._exchange is not None:
            logits = self._exchange(logits, plan)
        elif self.sharded:
            logits = gather_vocab_shards(logits, self.tp_group)
        return logits[:, : self.vocab_size]

    def _raise_on_every_rank(self, error: Exception) -> NoReturn:
        """Under Batch-DP the other ranks raise too, in their exchange or their step, instead of waiting there."""
        topology = self._runtime.topology
        with agreement(topology.tp_group if self._runtime.enabled and topology and topology.tp_group else ()):
            raise error

    def _wanted_rows(
        self, hidden_states: Tensor, lm_head: LMHead, metadata: LogitsMetadata, plan: LogitsLayoutPlan | None
    ) -> Tensor:
        columns = len(lm_head.weight) * (self.tp_size if self.sharded else 1)
        if columns < self.vocab_size:
            raise ValueError(f"the LM head gives {columns} logits in all; the vocabulary has {self.vocab_size}")
        if metadata.forward_mode is ForwardMode.EXTEND and metadata.extend_seq_lens is not None:
            hidden_states = hidden_states[metadata.extend_seq_lens.cumsum(0) - 1]
        if plan is not None and not self.sharded:
            hidden_states = padded_rows(hidden_states, plan.rows_of(self.tp_rank), fill=0)
        return hidden_states

    def _apply_head(self, hidden_states: Tensor, lm_head: LMHead) -> Tensor:
        if isinstance(lm_head, ScreenedHead):
            logits = lm_head.logits(hidden_states)
        else:
            bias = getattr(lm_head, "bias", None)
            logits = functional.linear(hidden_states.to(lm_head.weight.dtype), lm_head.weight, bias)
        if self.scale != 1:
            logits = logits * self.scale
        if self.soft_cap:
            logits = torch.tanh(logits / self.soft_cap) * self.soft_cap
        return logits
