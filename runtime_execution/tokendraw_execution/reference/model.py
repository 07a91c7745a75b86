"""A transformers model taken apart into embeddings, backbone and LM head."""

import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from tokendraw_config.groups import Group
from tokendraw_execution.context import Batch, ForwardContext, ForwardMode
from tokendraw_execution.logits_processor import LMHead, LogitsMetadata, LogitsProcessor, LogitsProcessorOutput
from tokendraw_execution.reference.attention import KVPool, transformers_attention
from tokendraw_execution.reference.extras import require
from tokendraw_sampling import ScreenedHead, process_group_manager
from tokendraw_sampling.distributed.batch_dp import padded_rows
from tokendraw_sampling.distributed.process_groups import ranks_of

# Plain causal attention, and no branch on a tensor's value in the forward pass.
MODEL_TYPES = ("cohere", "gemma", "gpt2", "granite", "llama", "mistral", "olmo2", "phi3", "qwen2", "qwen3", "smollm3")

_ATTENTION_NAME = "tokendraw"
# All but cuDNN's, which builds a plan for every new prompt length.
_ATTENTION_KERNELS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
# That choice is a flag of the whole process. A pass that overlapped another would save its settings as the caller's.
_PASS_LOCK = threading.RLock()

_CALIBRATION_TOKENS = 64  # enough to find the columns that are always large

Transform = Callable[[Tensor, Batch], Tensor]


def check_supported(config: Any) -> None:
    """Refuses a transformers config that the runner would decode wrongly."""
    if config.model_type not in MODEL_TYPES:
        raise ValueError(f"model type {config.model_type!r} is not supported; these are: {', '.join(MODEL_TYPES)}")
    rope_type = (getattr(config, "rope_parameters", None) or {}).get("rope_type", "")
    if "dynamic" in rope_type or rope_type == "longrope":
        raise ValueError(f"rope type {rope_type!r} is not supported: its frequencies depend on the whole batch")
    if not getattr(config, "is_causal", True) or getattr(config, "use_bidirectional_attention", False):
        raise ValueError("bidirectional attention is not supported")


def context_length(config: Any) -> int:
    """The longest sequence we decode. Inside a sliding window, attention is the plain causal kind."""
    return int(min(config.max_position_embeddings, getattr(config, "sliding_window", None) or math.inf))


@dataclass(frozen=True)
class _HeadShard:
    weight: Tensor
    bias: Tensor | None


class CausalLM(torch.nn.Module):
    """Runs a transformers model on a KV pool. The backbone is replicated over `tp_group` and the head is sharded."""

    def __init__(self, model: Any, tp_group: Group | None = None) -> None:
        super().__init__()
        check_supported(model.config)
        head = model.get_output_embeddings()
        if head is None:
            raise ValueError(f"{type(model).__name__} has no LM head; load it with AutoModelForCausalLM")
        require("transformers", "transformers").AttentionInterface.register(_ATTENTION_NAME, transformers_attention)
        self.config = model.config
        self.backbone = model.base_model
        self.context_length = context_length(self.config)
        ranks = ranks_of(tp_group)
        self.tp_group = tp_group if len(ranks) > 1 else None
        self.lm_head: LMHead = head
        self.logits_processor = LogitsProcessor(self.config)
        if self.tp_group:
            process_group_manager.init_process_group(self.tp_group)
            rank, size = ranks.index(dist.get_rank()), len(ranks)
            del self.lm_head  # torch will not replace a submodule by a plain object
            bias = getattr(head, "bias", None)
            self.lm_head = _HeadShard(
                _shard(head.weight, rank, size), None if bias is None else _shard(bias, rank, size)
            )
            self.logits_processor = LogitsProcessor(self.config, tp_rank=rank, tp_size=size, tp_group=self.tp_group)

    @property
    def device(self) -> torch.device:
        return self.lm_head.weight.device

    def new_kv_pool(self, slots: int, length: int) -> KVPool:
        return KVPool(self.config, slots, length, self.backbone.dtype, self.device)

    @torch.no_grad()
    def new_screened_head(self) -> ScreenedHead:
        """Calibrated on ids from all over the vocabulary."""
        count = min(_CALIBRATION_TOKENS, self.context_length)
        ids = torch.arange(count, device=self.device) * self.config.vocab_size // count
        with _evaluating(self.backbone):
            states = self.backbone(input_ids=ids[None], use_cache=False, return_dict=True).last_hidden_state
        calibration = states if states.isfinite().all() else None
        return ScreenedHead(self.lm_head.weight, getattr(self.lm_head, "bias", None), calibration=calibration)

    def embed(self, input_ids: Tensor) -> Tensor:
        # A draft may be -1 or come from a wider vocabulary. It is never accepted, so any embedding will do.
        table = self.backbone.get_input_embeddings()
        with _evaluating(table):  # a trainer may have hooked noise onto it
            embeddings: Tensor = table(input_ids.clamp(0, self.config.vocab_size - 1))
        return embeddings

    def forward(self, ctx: ForwardContext, batch: Batch, embeddings: Tensor) -> Tensor:
        """The final hidden states, `[bs, n, hidden]`."""
        ctx.attn_backend.prepare(ctx, batch)
        with self._set_up_for_one_pass():
            output = self.backbone(
                inputs_embeds=embeddings,
                position_ids=batch.positions.clamp(max=self.context_length - 1),  # drafts may run past the end
                use_cache=False,
                return_dict=True,
                slot_attention=ctx.attn_backend,
            )
        hidden_states: Tensor = output.last_hidden_state
        return hidden_states

    @contextmanager
    def _set_up_for_one_pass(self) -> Iterator[None]:
        """Our attention, our choice of kernels and no dropout. The caller may be training the model between passes."""
        with _PASS_LOCK, sdpa_kernel(_ATTENTION_KERNELS), _evaluating(self.backbone):
            usual_attention = self.config._attn_implementation
            try:
                self.config._attn_implementation = _ATTENTION_NAME
                yield
            finally:
                self.config._attn_implementation = usual_attention


@contextmanager
def _evaluating(root: torch.nn.Module) -> Iterator[None]:
    """Evaluation mode, after which each submodule has the mode that it had."""
    with _PASS_LOCK:
        in_training = [module for module in root.modules() if module.training]
        try:
            for module in in_training:
                module.training = False
            yield
        finally:
            for module in in_training:
                module.training = True


def _shard(whole: Tensor, rank: int, size: int) -> Tensor:
    rows = math.ceil(len(whole) / size)
    return padded_rows(whole.detach(), slice(rank * rows, (rank + 1) * rows), fill=0)


class ExtensibleLM(torch.nn.Module):
    """A transformers causal LM as the runner sees it, with its LM head sharded if `tp_group` has several ranks.

    Each transform takes a `[bs, n, hidden]` tensor and the `Batch`, and returns a tensor of that shape. Transforms
    are captured in CUDA graphs, so they must not sync or branch on a tensor's value.
    """

    def __init__(
        self,
        model: Any,
        *,
        tp_group: Group | None = None,
        transform_embeddings: Transform | None = None,
        transform_hidden_states: Transform | None = None,
    ) -> None:
        super().__init__()
        self.base_lm = CausalLM(model, tp_group)
        self.transform_embeddings = transform_embeddings
        self.transform_hidden_states = transform_hidden_states

    @property
    def logits_processor(self) -> LogitsProcessor:
        return self.base_lm.logits_processor

    @property
    def lm_head(self) -> LMHead:
        return self.base_lm.lm_head

    def forward(self, ctx: ForwardContext, batch: Batch, lm_head: LMHead | None = None) -> LogitsProcessorOutput:
        """`lm_head` takes the place of the model's own."""
        embeddings = self.base_lm.embed(batch.input_ids)
        if self.transform_embeddings is not None:
            embeddings = self.transform_embeddings(embeddings, batch)
        hidden_states = self.base_lm(ctx, batch, embeddings)
        if self.transform_hidden_states is not None:
            hidden_states = self.transform_hidden_states(hidden_states, batch)

        prefill = ctx.forward_mode is ForwardMode.EXTEND
        lengths = torch.full_like(batch.slots, batch.input_ids.shape[1]) if prefill else None
        head, metadata = self.lm_head if lm_head is None else lm_head, LogitsMetadata(ctx.forward_mode, lengths)
        output: LogitsProcessorOutput = self.logits_processor(hidden_states.flatten(0, 1), head, metadata)
        return output
