"""A sampling backend of TokenSpeed's, on the slots and `step` of one of ours. Nothing here waits for the device."""

import logging
from collections.abc import Sequence
from typing import Any

import torch
from tokenspeed.runtime.sampling.backends.base import SamplingBackend as EngineBackend
from tokenspeed.runtime.sampling.tree_verify import accepted_path_rows
from tokenspeed.runtime.sampling.utils import gather_token_logprobs
from torch import Tensor

from tokendraw.integrations.tokenspeed.requests import Request, Row
from tokendraw_config import SamplingBackendConfig
from tokendraw_sampling import SamplingBackend

_logger = logging.getLogger(__name__)

_PADDING = -1
_NO_SUCH_SLOT = -2  # A step gives it `BAD_SETTING`.


class TokendrawBackend(EngineBackend):
    """`statuses` has the `Status` of each request in the last step, at a fixed address."""

    supports_tree_verify = True

    def __init__(self, config: Any) -> None:
        super().__init__(config)
        slots = config.max_req_pool_size + 1  # the engine's limit is inclusive
        self._backend = SamplingBackend(
            SamplingBackendConfig(
                vocab_size=config.vocab_size,
                max_bs=config.max_bs,
                max_req_pool_size=slots,
                device=config.device,
                max_draft_tokens_per_req=config.max_draft_tokens_per_req,
                tp_group=self._tp_pg,  # None for one rank, or with --disable-sampling-tp-sync
            )
        )
        self._owners: list[Request | None] = [None] * slots
        self._rows_without_drafts: list[int] = []
        with torch.inference_mode(False), torch.device(config.device):
            # What each of the engine's slots is to our step. It pads graphs and warms up with slots that it never
            # gives to a request, so those stay padding.
            self._slots = torch.full((slots,), _PADDING, dtype=torch.int32)
            self.statuses = torch.zeros(config.max_bs, dtype=torch.int32)
            # At their first step the ranks make a group and compare configs. Now they are all here, on one thread.
            self._backend.step(torch.zeros(1, config.vocab_size), self._slots[:1])

    def prepare_step(
        self,
        request_ids: Sequence[str],
        request_pool_indices: Sequence[int],
        sampling_params_list: Sequence[Row],
        num_tokens_per_req: int = 1,
    ) -> None:
        """Outside any graph, admits the requests that begin or resume. A hook has put rows in their settings' place."""
        self._rows_without_drafts = []
        for index, (slot, row) in enumerate(zip(request_pool_indices, sampling_params_list, strict=True)):
            if row.is_unfinished:
                self._assign(slot, None, _PADDING)
            elif row.is_prefill or self._owners[slot] is not row.request or row.request.slot != slot:
                self._admit(slot, row, request_ids[index])
            if row.has_given_input and num_tokens_per_req > 1:
                self._rows_without_drafts.append(index)

    def prepare_capture(self, bs: int, num_tokens_per_req: int = 1) -> None:
        self._rows_without_drafts = []

    def sample(self, logits_output: Any, sampling_info: Any) -> tuple[Tensor, Tensor]:
        return self._step(logits_output, sampling_info, None, None)

    def verify(self, logits_output: Any, sampling_info: Any, candidates: Tensor, *, tree: Any) -> tuple[Tensor, Tensor]:
        if candidates.shape[1] == 1:  # every decode without a drafter
            return self.sample(logits_output, sampling_info)
        # Outside a graph the engine may keep just one token of these rows, whatever we accept and commit. So they
        # accept no draft. A graph's replay runs neither that code nor this.
        if self._rows_without_drafts:
            candidates = candidates.clone()
            for index in self._rows_without_drafts:
                candidates[index - sampling_info.batch_row_offset, 1:].fill_(-1)
        return self._step(logits_output, sampling_info, candidates, None if tree is None else tree.parents)

    def _admit(self, slot: int, row: Row, request_id: str) -> None:
        request = row.request
        request.slot = slot
        try:
            self._backend.admit(slot, request.params, request.prompt_ids, request.output_ids[: row.outputs])
        except (ValueError, torch.OutOfMemoryError) as error:  # The settings have passed, but a history may not fit.
            _logger.warning("tokendraw cannot admit request %s, which will end with an error: %s", request_id, error)
            self._assign(slot, request, _NO_SUCH_SLOT)
        else:
            self._assign(slot, request, slot)

    def _assign(self, slot: int, owner: Request | None, ours: int) -> None:
        self._owners[slot] = owner
        self._slots[slot].fill_(ours)

    def _step(
        self, output: Any, batch: Any, candidates: Tensor | None, parents: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        slots = self._slots.index_select(0, batch.req_pool_indices)
        result = self._backend.step(
            output.next_token_logits, slots, candidates=candidates, parents=parents, vocab_mask=batch.vocab_mask
        )
        assert result.accept_length is not None
        requests, cells = len(slots), result.tokens.numel()

        # The engine's drafters embed every cell, and index by the length less one. So a cell after a rejection needs
        # an id, and padding a length. The buffers are the engine's, and outlive a graph's replay.
        tokens = torch.clamp(result.tokens.flatten(), min=0, out=self._predict_buf[:cells])
        lengths = torch.clamp(result.accept_length, min=1, out=self._accept_length_buf[:requests])
        self.statuses.narrow(0, batch.batch_row_offset, requests).copy_(result.status)
        path = None
        if parents is not None:
            path = self.accepted_path(*parents.shape).copy_(result.accept_index)
            path[:, 0].zero_()  # padding too begins at the root
        if self.config.enable_output_logprobs:
            output.next_token_logprobs = self._logprobs(output.next_token_logits, batch, tokens, path)
        return tokens, lengths

    def _logprobs(self, logits: Tensor, batch: Any, tokens: Tensor, path: Tensor | None) -> Tensor:
        """By the engine's code, which counts the grammar's mask and matches its prompt logprobs bit for bit."""
        if batch.vocab_mask is not None:
            batch.apply_vocab_mask(logits=logits, vocab_mask=batch.vocab_mask)
        if path is not None:
            logits = logits.index_select(0, accepted_path_rows(path))
        logprobs: Tensor = gather_token_logprobs(logits, tokens, logprob_order=self.config.logprob_order)
        return logprobs
