"""The device's half of decoding. It waits for the device only to grow; the runner reads results when it needs them."""

import secrets
from collections.abc import Sequence
from contextlib import nullcontext

import torch
import torch.distributed as dist
from torch import Tensor

from tokendraw_config import (
    DpSamplingRuntimeLimits,
    DpSamplingTopology,
    SamplingBackendConfig,
    SamplingParams,
    resolve_dp_sampling_runtime,
    resolve_dp_sampling_support,
)
from tokendraw_execution.context import Batch, ForwardContext, ForwardMode
from tokendraw_execution.cuda_graph import CudaGraphWrapper, Outputs
from tokendraw_execution.reference.attention import SlotAttention
from tokendraw_execution.reference.config import RunnerConfig
from tokendraw_execution.reference.drafters import LookupDrafter, ModelDrafter
from tokendraw_execution.reference.model import ExtensibleLM
from tokendraw_execution.reference.sequences import Sequences, run_from
from tokendraw_execution.reference.transfer import upload
from tokendraw_sampling import create_backend, process_group_manager
from tokendraw_sampling.distributed.agreement import agreement

# Growing costs a copy and a new capture of the graphs. A short prompt and the default 256 tokens fit without.
_FIRST_LENGTH = 512


class NoRoomError(RuntimeError):
    """The KV pool could not grow. It still serves the requests that fit."""


class Decoder:
    """A model, its KV pool, a sampling backend and perhaps a drafter, all indexed by the same slots.

    The pool starts small and doubles, up to `max_length`, so that memory follows the longest request so far.
    """

    def __init__(self, model: ExtensibleLM, config: RunnerConfig, draft_model: ExtensibleLM | None = None) -> None:
        self.device = model.base_lm.device
        _check_set_up(model, config, draft_model)
        self.max_length = min(config.max_length, model.base_lm.context_length)
        num_drafts = config.draft_tokens if draft_model is not None or config.draft_lookup else 0
        self.width = 1 + num_drafts
        self._model = model
        self._head = model.base_lm.new_screened_head() if config.screen_head else None
        self.backend = create_backend(self._backend_config(config), name=config.backend)
        if config.dp_sampling:
            self._share_sampling_among_ranks()

        self.reserved = min(_FIRST_LENGTH, self.max_length)
        capacity = self._capacity_for(self.reserved)
        self._sequences = Sequences(self.backend.positions, capacity)
        self._kv_pool = model.base_lm.new_kv_pool(config.max_batch_size, capacity)
        self._attention = SlotAttention(self._kv_pool)
        self.graphs = CudaGraphWrapper(
            self._step, self.backend.config, max_tokens_per_req=self.width, disable=not config.cuda_graphs
        )
        self._capture()

        self._drafter: ModelDrafter | LookupDrafter | None = None
        if draft_model is not None:
            self._drafter = ModelDrafter(draft_model, self.backend, self._sequences, num_drafts, config.cuda_graphs)
        elif config.draft_lookup:
            self._drafter = LookupDrafter(self._sequences, num_drafts)

    def reserve(self, length: int) -> None:
        """Makes room to step a request of which the host has seen `length` tokens, or raises `NoRoomError`."""
        if length <= self.reserved:
            return
        for graphs in self._all_graphs():  # they hold the addresses that are about to be freed
            graphs.close()
        with torch.inference_mode(False):  # so that a later step may write to the buffers outside inference mode
            try:
                self._grow(min(1 << (length - 1).bit_length(), self.max_length))
            finally:
                self._capture()
                if isinstance(self._drafter, ModelDrafter):
                    self._drafter.capture()

    @torch.no_grad()
    def prefill(self, slot: int, params: SamplingParams, prompt_ids: Sequence[int], mask: Tensor | None) -> Outputs:
        """Runs the prompt of a request that the backend has admitted, and draws its first token."""
        self.reserve(len(prompt_ids))
        positions = torch.arange(len(prompt_ids), device=self.device)[None]
        batch = Batch(upload([slot], self.device), upload(prompt_ids, self.device)[None], positions, mask)
        self._sequences.write(batch.slots, positions[:, 0], batch.input_ids)
        self._kv_pool.clear(slot)
        if isinstance(self._drafter, ModelDrafter):
            self._drafter.prefill(slot, params, batch)
        return self._run(ForwardMode.EXTEND, batch)

    @torch.no_grad()
    def propose(self, slots: Tensor) -> Batch:
        """The next decode step's input: each request's last token, then its drafts."""
        input_ids, positions = self._sequences.tail(slots, 1)
        if self._drafter is None:
            return Batch(slots, input_ids, positions)
        candidates = torch.cat([input_ids, self._drafter.propose(slots)], dim=1)
        return Batch(slots, candidates, run_from(positions[:, 0], self.width))

    def decode(self, batch: Batch) -> Outputs:
        return self._run(ForwardMode.DECODE, batch)

    def refresh_head(self, *, only_if_stale: bool = False) -> None:
        if self._head is None:
            return
        own = self._model.lm_head  # whose tensors may have been replaced
        self._head.weight, self._head.bias = own.weight, getattr(own, "bias", None)
        if self._head.is_stale or not only_if_stale:
            self._head.refresh()

    def close(self) -> None:
        """Frees the graphs for good. Later steps run eagerly."""
        for graphs in self._all_graphs():
            graphs.close()
            graphs.disable = True

    def _all_graphs(self) -> list[CudaGraphWrapper]:
        return [self.graphs, self._drafter.graphs] if isinstance(self._drafter, ModelDrafter) else [self.graphs]

    def _grow(self, length: int) -> None:
        capacity, tp_group = self._capacity_for(length), self._model.base_lm.tp_group
        try:
            with agreement(tp_group) if tp_group else nullcontext():  # all ranks must end the same requests
                self._sequences.grow(capacity)
                self._kv_pool.grow(capacity)
                if isinstance(self._drafter, ModelDrafter):
                    self._drafter.grow(capacity)
        except Exception as error:  # out of memory, which has no one type across devices
            raise NoRoomError(f"the KV pool could not grow to {length} tokens a slot: {error!r}") from error
        self.reserved = length

    def _capture(self) -> None:
        self.graphs.capture(self._attention.context(ForwardMode.DECODE, 1, self.width))

    def _capacity_for(self, length: int) -> int:
        """A step writes up to a width of tokens, and may be queued behind one whose tokens the host has not seen."""
        return length + 2 * self.width

    def _run(self, mode: ForwardMode, batch: Batch) -> Outputs:
        self.refresh_head(only_if_stale=True)  # a graph would not notice
        self.backend.prepare_step(batch.slots)
        return self.graphs(self._attention.context(mode, *batch.input_ids.shape), batch)

    def _step(self, ctx: ForwardContext, batch: Batch) -> Outputs:
        """What one graph holds: the forward pass, the logits processor, the draw and the commit."""
        # A subclass's `forward` need not take a head.
        output = self._model(ctx, batch, self._head) if self._head else self._model(ctx, batch)
        first = self.backend.positions[batch.slots]
        candidates = batch.input_ids if ctx.forward_mode is ForwardMode.DECODE and self.width > 1 else None
        result = self.backend.step(
            self.backend._readable(output.next_token_logits, output.logits_layout_plan),
            batch.slots,
            candidates=candidates,
            vocab_mask=batch.vocab_mask,
            plan=output.logits_layout_plan,
        )
        tokens, lengths = result.tokens.reshape(ctx.bs, -1), result.accept_length
        assert lengths is not None
        self._sequences.write(batch.slots, first, tokens)

        drafted = torch.zeros_like(lengths) if candidates is None else (candidates[:, 1:] >= 0).sum(dim=1)
        outputs = {"tokens": tokens, "length": lengths, "status": result.status, "drafted": drafted}
        logprobs = result.raw_logprob if self.backend.config.logprobs_mode == "raw" else result.logprob
        if logprobs is not None:
            outputs["logprobs"] = logprobs.reshape(tokens.shape)
        if result.top_ids is not None and result.top_logprobs is not None:
            outputs["top_ids"] = result.top_ids.reshape(*tokens.shape, -1)
            outputs["top_logprobs"] = result.top_logprobs.reshape(*tokens.shape, -1)
        if (max_kept := self.backend.config.max_kept) is not None:
            if result.kept_ids is None or result.kept_count is None:
                raise ValueError(f"{type(self.backend).__name__} cannot honour max_kept: it returns no kept sets")
            outputs["kept_ids"] = result.kept_ids.reshape(*tokens.shape, max_kept)
            outputs["kept_count"] = result.kept_count.reshape(tokens.shape)
        return outputs

    def _backend_config(self, config: RunnerConfig) -> SamplingBackendConfig:
        tp_group = self._model.base_lm.tp_group
        random_seed = torch.tensor(secrets.randbits(63), device=self.device)
        if tp_group:  # requests that bring no seed must get the same one on every rank
            dist.broadcast(random_seed, group=process_group_manager.get_process_group(tp_group), group_src=0)
        return SamplingBackendConfig(
            vocab_size=self._model.logits_processor.vocab_size,
            max_bs=config.max_batch_size,
            max_req_pool_size=config.max_batch_size,
            max_draft_tokens_per_req=self.width,
            max_history=self.max_length,  # a row past it may fail, but its request has ended by then
            device=self.device,
            enable_output_logprobs=config.logprobs is not None,
            num_top_logprobs=config.logprobs or 0,
            logprobs_mode=config.logprobs_mode,
            max_kept=config.max_kept,
            random_seed=int(random_seed),
            tp_group=tp_group,
        )

    def _share_sampling_among_ranks(self) -> None:
        processor, config = self._model.logits_processor, self.backend.config
        topology = DpSamplingTopology(
            tp_rank=processor.tp_rank, tp_size=processor.tp_size, tp_group=processor.tp_group, skip_all_gather=False
        )
        # Batch-DP needs a fixed number of tokens per request. Without a drafter that number is 1.
        support = resolve_dp_sampling_support(
            requested=True, drafter_available=True, backend_supports_verify=True, topology=topology
        )
        limits = DpSamplingRuntimeLimits(
            runtime_vocab_size=config.vocab_size,
            max_num_seqs=config.max_bs,
            data_parallel_size=1,
            num_tokens_per_req=self.width,
            configured_min_bs=1,
            device=self.device,
        )
        runtime = resolve_dp_sampling_runtime(
            support=support, lm_head_rows=len(self._model.lm_head.weight), topology=topology, limits=limits
        )
        self.backend.configure_dp_sampling(runtime)
        processor.configure_dp_logits_layout(runtime)


def _check_set_up(model: ExtensibleLM, config: RunnerConfig, draft_model: ExtensibleLM | None) -> None:
    for name, given in (("model", model), ("draft_model", draft_model)):
        if given is not None and given.logits_processor.dp_sampling_enabled:
            raise ValueError(f"{name} belongs to a runner with dp_sampling; wrap it in a new ExtensibleLM")
    if config.dp_sampling and model.base_lm.tp_group is None:
        raise ValueError("dp_sampling needs an LM head sharded over two or more ranks, as under torchrun")
    if config.screen_head and model.base_lm.tp_group is not None:
        raise ValueError("screen_head needs the whole LM head on one rank, and this one is sharded")
    if draft_model is None:
        return
    if config.draft_lookup:
        raise ValueError("choose one drafter: a draft model or prompt lookup")
    if draft_model is model and config.dp_sampling:
        raise ValueError("with dp_sampling, draft_model needs an ExtensibleLM of its own")
    if draft_model.base_lm.device != model.base_lm.device:
        raise ValueError(f"draft_model is on {draft_model.base_lm.device}, but the model is on {model.base_lm.device}")
