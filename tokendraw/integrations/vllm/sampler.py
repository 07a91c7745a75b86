"""The sampler that stands in for both of vLLM's: the plain one, and the one that verifies drafts."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import torch
import vllm
from torch import Tensor
from vllm.v1.worker.gpu.input_batch import get_num_sampled_and_rejected
from vllm.v1.worker.gpu.metrics.logits import get_num_nans
from vllm.v1.worker.gpu.sample.output import SamplerOutput
from vllm.v1.worker.gpu.spec_decode.rejection_sampler import gather_draft_sampled

from tokendraw.integrations.vllm.log import logger
from tokendraw.integrations.vllm.processors import EngineProcessors
from tokendraw.integrations.vllm.reports import Reports, sampling_masks
from tokendraw.integrations.vllm.settings import RequestReader
from tokendraw_config import SamplingBackendConfig, SamplingParams
from tokendraw_config.limits import MAX_KEPT, MAX_TOP_LOGPROBS
from tokendraw_sampling import create_backend

_FAILS_AT_ONCE = SamplingParams(allowed_token_ids=[0], banned_token_ids=[0])
_WARM_UP = vllm.SamplingParams.for_sampler_warmup()


@dataclass(slots=True)
class _Output(SamplerOutput):
    status: Tensor | None = None  # on its way to the host


class Sampler:
    """A backend whose slots are the model runner's. `stock`, vLLM's own sampler, lends the parts that we hand back."""

    enable_adaptive_verification = False  # vLLM's warm-up clears it; we always take the rows' counts from the device

    def __init__(self, stock: Any, config: Any, columns: int) -> None:
        model, requests = config.model_config, stock.req_states
        self._stock, self._columns, self._vocab = stock, columns, requests.vocab_size
        self._reader = RequestReader(config)
        self._processors = EngineProcessors(stock, thinking=not self._reader.thinking_markers)
        self._reports = Reports(stock)
        self._backend = create_backend(
            SamplingBackendConfig(
                vocab_size=self._vocab + 1,  # the last id stands for any in a prompt that has no logit
                max_bs=requests.max_num_reqs,
                max_req_pool_size=requests.max_num_reqs,
                device=requests.device,
                max_draft_tokens_per_req=columns,
                max_history=model.max_model_len + columns,
                filter_order="min_p_first",
                report_on_request=True,
                # vLLM's warm-up asks for logprobs whatever the limit, and a limit of -1 is none.
                num_top_logprobs=MAX_TOP_LOGPROBS,
                logprobs_mode="processed" if model.logprobs_mode == "processed_logprobs" else "raw",
                max_kept=MAX_KEPT if model.return_sampling_mask else None,
            )
        )
        # The runner reads these. Our slots count the tokens, so it need not keep a table as large again.
        self.sampling_states, self.penalties_state = stock.sampling_states, stock.penalties_state
        self.penalties_state.output_bin_counts = None

    def add_request(self, slot: int, params: Any) -> None:
        """The runner's call, which brings no tokens. `admit` follows it."""
        if params.seed is not None and params.seed >= 2**63:  # the same bits, as vLLM's int64 can hold them
            params = copy.copy(params)
            params.seed -= 2**64
        self.sampling_states.add_request(slot, params)
        self._stock.logprob_token_ids_state.add_request(slot, params)
        self._processors.add_request(slot, params, is_warm_up=params == _WARM_UP)

    def apply_staged_writes(self) -> None:
        self.sampling_states.apply_staged_writes()
        self._stock.logprob_token_ids_state.apply_staged_writes()
        self._processors.apply_staged_writes()

    def admit(self, slot: int, request: Any) -> None:
        try:
            # vLLM has filled in a missing seed, alike on all ranks, and gives that one to the drafter.
            params = replace(self._reader.read(request.sampling_params), seed=int(self.sampling_states.seeds.np[slot]))
            if self._processors.edits(slot) and self._backend.config.logprobs_mode == "raw":
                params = replace(params, logprobs=None)  # the step will not see this request's raw logits
            if request.sampling_params == _WARM_UP:  # whose bad words would give every slot memory for a whole history
                params = replace(params, banned_sequences=())
            self._admit(slot, params, request.prefill_token_ids, request.prompt_len)
        # A bad setting comes from a front end without the plug-in.
        except (TypeError, ValueError, torch.OutOfMemoryError) as error:
            logger.error("Request %s cannot be sampled: %s", request.req_id, error)
            self._backend.admit(slot, params := _FAILS_AT_ONCE)
        self._reports.add_request(slot, asks=request.sampling_params.num_logprobs is not None, count=params.logprobs)

    def _admit(self, slot: int, params: SamplingParams, ids: list[int], prompt_length: int) -> None:
        try:
            self._backend.admit(slot, params, ids[:prompt_length], ids[prompt_length:])
        except ValueError:  # perhaps an image's placeholder; looking for those first would slow every admission
            ids = [token if 0 <= token < self._vocab else self._vocab for token in ids]
            self._backend.admit(slot, params, ids[:prompt_length], ids[prompt_length:])

    def __call__(self, logits: Tensor, batch: Any, _draft_logits: Any = None) -> _Output:
        """The runner has already put -inf where a grammar forbids a token."""
        prefill_lengths = self._stock.req_states.prefill_len.gpu
        slots = batch.idx_mapping
        if batch.has_prefill:  # a chunk that does not finish its prompt has a row too, which is padding to us
            slots = slots.masked_fill(batch.seq_lens[: batch.num_reqs] < prefill_lengths[slots], -1)

        rows = candidates = row_starts = None
        if batch.num_draft_tokens:
            rows, row_starts = self._rows(batch, len(logits)), batch.cu_num_logits
            candidates = self._inputs(batch)[0][rows]
        edited = logits
        if self._processors.apply_to(batch):
            edited = self._processors(logits, batch, *self._inputs(batch))
        vocab = min(self._vocab, logits.shape[1])
        result = self._backend.step(edited, slots, candidates=candidates, row_starts=row_starts, vocab_size=vocab)

        tokens, emitted, status = result.tokens.view(batch.num_reqs, -1).long(), result.accept_length, result.status
        assert emitted is not None
        if candidates is None:
            rejected = torch.zeros_like(emitted)
        else:
            _, rejected = get_num_sampled_and_rejected(
                emitted, batch.seq_lens, row_starts, batch.idx_mapping, prefill_lengths
            )
        reported = edited if self._backend.config.logprobs_mode == "processed" else logits
        masks = None
        if self._stock.return_sampling_mask:
            masks, status = sampling_masks(result, self._vocab)
        return _Output(
            sampled_token_ids=tokens,
            logprobs_tensors=self._reports.logprobs(result, tokens, reported, rows, batch),
            num_nans=get_num_nans(logits) if self._stock.compute_nans else None,
            num_sampled=emitted,
            num_rejected=rejected,
            sampling_mask_tensors=masks,
            status=status.to("cpu", non_blocking=True),
        )

    def _rows(self, batch: Any, count: int) -> Tensor:
        """`[requests, columns]`: each candidate's row of logits. Past a request's own rows it does not matter which."""
        columns = torch.arange(self._columns, device=batch.cu_num_logits.device)
        rows: Tensor = batch.cu_num_logits[:-1, None] + columns
        return rows.clamp_(max=count - 1)

    def _inputs(self, batch: Any) -> tuple[Tensor, Tensor]:
        """The token that led to each row of logits, or -1 for a draft that is only a filler, and its position."""
        inputs: tuple[Tensor, Tensor] = gather_draft_sampled(
            batch.input_ids,
            batch.positions,
            batch.logits_indices,
            batch.expanded_idx_mapping,
            batch.expanded_local_pos,
            self._stock.req_states.prefill_len.gpu,
        )
        return inputs
