"""The decode loop: admit, draft, verify, read back."""

from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from tokendraw_config import SamplingParams, checks
from tokendraw_config.sampling_params import check_params
from tokendraw_execution.cuda_graph import Outputs
from tokendraw_execution.grammar_masks import fill_grammar_masks
from tokendraw_execution.reference.config import RunnerConfig
from tokendraw_execution.reference.decoder import Decoder, NoRoomError
from tokendraw_execution.reference.grammar import JsonGrammar
from tokendraw_execution.reference.model import ExtensibleLM
from tokendraw_execution.reference.reports import granted_reports
from tokendraw_execution.reference.request import Completion, Request, check_prompt
from tokendraw_execution.reference.transfer import Download, upload


class Runner:
    """Decodes requests of token ids in one batch, admitting waiting ones as slots free up.

    On a GPU the host reads each step's tokens while the next step runs, so the device never waits for it. Only a
    grammar, whose masks depend on those tokens, puts the two back in turn. Ranks that share an LM head must make
    the same calls.
    """

    def __init__(
        self, model: ExtensibleLM, config: RunnerConfig | None = None, *, draft_model: ExtensibleLM | None = None
    ) -> None:
        self.config = config or RunnerConfig()
        with torch.inference_mode(False):  # so that a later step may write to its buffers outside inference mode
            self._decoder = Decoder(model, self.config, draft_model)
        self._device = self._decoder.device
        self._vocab_size = self._decoder.backend.config.vocab_size
        self._run_ahead = self._device.type == "cuda"
        self._free_slots = deque(range(self.config.max_batch_size))
        self._waiting: deque[Request] = deque()
        self._running: dict[Request, int] = {}  # to its slot
        self._unread: deque[tuple[list[Request], Download]] = deque()

    @property
    def busy(self) -> bool:
        """Whether any request is unfinished."""
        return bool(self._waiting or self._running)

    def refresh_head(self) -> None:
        """With `screen_head`, call this after a write to the head that torch does not count, as through `.data`."""
        self._decoder.refresh_head()

    def submit(
        self,
        prompt_ids: Iterable[int],
        params: SamplingParams | None = None,
        *,
        max_tokens: int = 256,
        grammar: JsonGrammar | None = None,
        stop_when: Callable[[int], bool] | None = None,
    ) -> Completion:
        """Queues a request. `step` and `run` fill in the completion that this returns.

        `stop_when` is given each output token that is not a stop token, and makes it the last by returning true.
        """
        prompt, limit = list(checks.integers("prompt_ids", prompt_ids)), self._decoder.max_length
        max_tokens = checks.integer("max_tokens", max_tokens, 1)
        check_prompt(prompt, limit, self._vocab_size)
        params = SamplingParams() if params is None else check_params(params)
        reports = granted_reports(params, self.config)
        matcher = None if grammar is None else grammar.new_matcher()
        request = Request(Completion(prompt), params, reports, min(max_tokens, limit - len(prompt)), matcher, stop_when)
        self._waiting.append(request)
        return request.completion

    def run(self) -> None:
        """Steps until every request has finished."""
        while self.busy:
            self.step()

    def step(self) -> None:
        """Prefills the waiting requests that fit, then decodes every running one.

        If the model raises, so does this, and the runner stays usable: a request whose prefill raised has ended with
        that error, and the others go on at the next call. If the KV pool cannot grow, the requests that need the room
        end with an error and nothing is raised.
        """
        while self._waiting and self._free_slots:
            self._admit_next()
        constrained = any(request.matcher is not None for request in self._running)
        ahead = self._run_ahead and not constrained
        if not ahead:
            self._read_results(leave=0)
        self._make_room()
        if self._running:
            requests = list(self._running)
            batch = self._decoder.propose(upload(list(self._running.values()), self._device))
            if constrained:
                batch = replace(batch, vocab_mask=self._masks(requests, batch.input_ids[:, 1:].tolist()))
            self._send_to_host(requests, self._decoder.decode(batch))
        self._read_results(leave=1 if ahead else 0)

    def close(self) -> None:
        """Frees the CUDA graphs, which must happen before their process group is destroyed."""
        self._decoder.close()

    def _make_room(self) -> None:
        try:
            self._decoder.reserve(max((request.length for request in self._running), default=0))
        except NoRoomError as error:
            self._read_results(leave=0)  # a step in flight may yet finish them
            for request in list(self._running):
                if request.length > self._decoder.reserved:
                    request.completion.fail(str(error))
                    self._free_slots.append(self._running.pop(request))

    def _admit_next(self) -> None:
        """The request leaves the queue only once it is running or has ended, so an interrupt loses nothing."""
        request = self._waiting[0]
        try:
            self._admit(request)
        except NoRoomError as error:
            request.completion.fail(str(error))
        except Exception as error:
            request.completion.fail(f"the prefill raised {error!r}")
            raise
        finally:
            if request in self._running or request.completion.finish_reason:
                self._waiting.popleft()

    def _admit(self, request: Request) -> None:
        completion, slot = request.completion, self._free_slots[0]
        try:
            completion.seed = self._decoder.backend.admit(slot, request.params, prompt_ids=completion.prompt_ids)
        except ValueError as refusal:
            completion.fail(str(refusal))
            return
        mask = None if request.matcher is None else self._masks([request], [[]])
        self._send_to_host([request], self._decoder.prefill(slot, request.params, completion.prompt_ids, mask))
        self._running[request] = self._free_slots.popleft()

    def _masks(self, requests: list[Request], drafts: Sequence[Sequence[int]]) -> Tensor:
        matchers = [request.matcher for request in requests]
        return upload(fill_grammar_masks(matchers, drafts, self._vocab_size), self._device)

    def _send_to_host(self, requests: list[Request], outputs: Outputs) -> None:
        self._unread.append((requests, Download(outputs, self._device)))

    def _read_results(self, leave: int) -> None:
        while len(self._unread) > leave:
            requests, download = self._unread.popleft()
            for request, row in zip(requests, download.rows(), strict=True):
                if request not in self._running:  # it had ended before this step's results were read
                    continue
                request.record(row)
                if request.completion.finish_reason:
                    self._free_slots.append(self._running.pop(request))
