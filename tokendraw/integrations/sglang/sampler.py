"""A backend in the place of SGLang's sampler. A request's slot is its row of the engine's request pool."""

from collections.abc import Iterable
from typing import Any

from sglang.srt.layers.dp_attention import is_dp_attention_enabled
from sglang.srt.layers.sampler import SYNC_TOKEN_IDS_ACROSS_TP
from sglang.srt.runtime_context import get_parallel
from sglang.srt.sampling.custom_logit_processor import first_row_only_batch_indices
from sglang.srt.sampling.grammar_mask import build_grammar_mask
from sglang.srt.utils.async_probe import maybe_detect_nan
from torch import Tensor

from tokendraw.integrations.sglang import reports
from tokendraw.integrations.sglang.failures import send_statuses
from tokendraw.integrations.sglang.intake import Admission, Intake
from tokendraw.integrations.sglang.processors import prepare_logits
from tokendraw.integrations.sglang.start_up import backend_config
from tokendraw.integrations.sglang.trees import parents_of
from tokendraw_kernel import SamplingResult, Status
from tokendraw_sampling import create_backend
from tokendraw_sampling.distributed.packing import pack, unpack


class Sampler:
    """Draws for the target model. No method waits for the device."""

    def __init__(self, runner: Any, intake: Intake) -> None:
        pool = runner.req_to_token_pool.req_to_token
        self.backend = create_backend(backend_config(runner.model_config, len(pool), pool.device))
        self._intake = intake
        self._waiting: dict[int, Admission] = {}
        parallel = get_parallel()
        self._group = parallel.attn_tp_group if is_dp_attention_enabled() else parallel.tp_group
        self._is_pipelined: bool = parallel.pp_size > 1
        self._unknown_token: int = runner.model_config.token_id_vocab_size

    def admit(self, reqs: Iterable[Any]) -> None:
        """The engine admits a request again for each chunk of its prompt and after a retraction.

        It does so on the scheduler's stream, while a step on the model's stream may yet commit to the same slot. So
        the slot is written by the next step.
        """
        for req in reqs:
            self._waiting[req.kv.req_pool_idx] = self._intake.admission(req)

    def sample(self, engine_sampler: Any, output: Any, batch: Any, observer: Any, uncommitted_ids: Any) -> Tensor:
        """A step without drafts. Returns its tokens, and leaves everything else in `output`."""
        logits, info = output.next_token_logits, batch.sampling_info
        maybe_detect_nan(logits, "the model's logits")
        is_observed = observer is not None and observer.is_active(info)
        observed = observer.before_grammar(logits, info) if is_observed else None
        mask = build_grammar_mask(info.grammars, vocab_size=info.vocab_size, device=info.device)
        bitmask = prepare_logits(logits, info, mask, 1, uncommitted_ids)

        slots = batch.req_pool_indices
        if slots.shape[0] != logits.shape[0]:  # beams and padding follow the requests
            slots = slots[: logits.shape[0]]
        result = self._step(logits, slots, SYNC_TOKEN_IDS_ACROSS_TP or info.facts.grammar, vocab_mask=bitmask)
        tokens = result.tokens

        wants_masks = info.sampling_mask_batch_indices is not None
        if batch.return_logprob or wants_masks:
            reports.edit_as_engine(logits, info, mask)
        if batch.return_logprob:
            reports.report_logprobs(engine_sampler, output, batch, tokens)
        if wants_masks:
            reports.report_sampling_masks(engine_sampler, output, info, tokens)
        if info.penalties is not None:
            info.penalties.commit(tokens)
        if observed is not None:
            output.auxiliary_device_output = observer.after_sample(observed, tokens)
        if self._is_pipelined:
            # Only tokens reach the other stages. Each ends a request on an unknown one, before any would embed it.
            return tokens.masked_fill(result.status != Status.OK, self._unknown_token)
        send_statuses(result.status, output)
        return tokens

    def verify(self, batch: Any, rows: Any, logits: Tensor, mask: Any, uncommitted_ids: Any) -> SamplingResult:
        """A step with the drafts in `rows`. It leaves `logits` as the engine's code for logprobs expects them."""
        info, candidates, parents = batch.sampling_info, rows.draft_tokens, None
        bitmask = prepare_logits(logits, info, mask, rows.width, uncommitted_ids)
        if not rows.is_block and batch.spec_info.tree_topk != 1:
            parents = parents_of(rows.next_child, rows.next_sibling)
            candidates = candidates.masked_fill(parents < 0, -1)  # a drafter's NaN scores can leave a node unlinked
        if info.facts.custom_logit_processor and (unaware := first_row_only_batch_indices(info)) is not None:
            candidates = candidates.index_fill(0, unaware, -1)  # their processors cannot see drafts
        drafts = {"candidates": candidates, "parents": parents}
        result = self._step(logits, batch.req_pool_indices, True, vocab_mask=bitmask, **drafts)
        if batch.return_logprob:
            reports.edit_as_engine(logits, info, mask, rows)
        return result

    def _step(self, logits: Tensor, slots: Tensor, follows_first_rank: bool, **keywords: Any) -> SamplingResult:
        """Ranks with equal logits draw alike. The callers have them take one rank's tokens where the engine would."""
        while self._waiting:
            slot, admission = self._waiting.popitem()
            self.backend.admit(slot, *admission)
        is_alone = not follows_first_rank or self._group.world_size == 1
        result = self.backend.step(logits, slots, vocab_size=logits.shape[1], commit=is_alone, **keywords)
        if is_alone:
            return result
        result = unpack(self._group.broadcast(pack(result), src=0), like=result)
        assert result.accept_length is not None
        self.backend.commit(slots, result.tokens, result.accept_length, result.status)
        return result
