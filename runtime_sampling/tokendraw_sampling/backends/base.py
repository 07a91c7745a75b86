"""The backend: a pool of requests, and the step that draws their tokens and commits them."""

from collections.abc import Collection, Iterable
from typing import Any, ClassVar, cast

import torch
from torch import Tensor

from tokendraw_config import DpSamplingRuntimeConfig, LogitsLayoutPlan, SamplingBackendConfig, SamplingParams, checks
from tokendraw_config.sampling_params import check_params
from tokendraw_kernel import SamplingResult
from tokendraw_kernel.screening.stages import DeferredLogits
from tokendraw_sampling.batch import SamplingBatchInfo, Step, check_result, check_slots
from tokendraw_sampling.distributed.batch_dp import BatchDp
from tokendraw_sampling.distributed.tp_sync import TpSync
from tokendraw_sampling.eager import eager, uncompiled
from tokendraw_sampling.pool import RequestPool, settings_in_effect

USE_FUSED = 'use create_backend(config, name="fused")'


class SamplingBackend:
    """Draws tokens for the requests in a pool of slots. No method waits for the device.

    As it stands, this is the "fused" backend: one pass of our kernel, which honours every setting, with the same bits
    on the CPU and the GPU. A subclass changes how tokens are drawn by overriding `draw`, and inherits the argument
    checks, tensor parallelism and committing. It may also override `check_supported`, `admit`, `prepare_step` and
    `step`, and passes `history=False` to this constructor if it honours no penalty, bias or ban.

    Attributes:
        config: What it was made with.
        device: Where the pool lives, and where every tensor argument must be.
        seeds: Each slot's seed, int64, at a fixed address. For reading only.
        positions: The index in its sequence of each slot's next token, likewise.
        supported_settings: The fields of `SamplingParams` that `draw` honours, or None for all. Listing them, and not
            the others, keeps a subclass from silently dropping a setting that is added later.
    """

    supported_settings: ClassVar[Collection[str] | None] = None

    def __init__(self, config: SamplingBackendConfig, *, history: bool = True) -> None:
        self.config = config
        self._pool = RequestPool(config, history=history)
        self._state = self._pool.state
        self.seeds: Tensor = self._state.seeds
        self.positions: Tensor = self._state.positions
        self.device = self.seeds.device
        wants_logprobs = config.enable_output_logprobs or config.num_top_logprobs > 0 or config.report_on_request
        self._logprobs = config.num_top_logprobs if wants_logprobs else None
        self._tp_sync = TpSync(config, type(self).__name__)
        self._batch_dp = BatchDp(config, type(self).__name__)
        # With nothing to do between drawing and committing, the extension can take a usual step by itself.
        draws_as_fused = type(self).draw is SamplingBackend.draw and type(self)._draw is SamplingBackend._draw
        self._can_screen = draws_as_fused and type(self).step is SamplingBackend.step
        is_direct = draws_as_fused and not self._tp_sync.is_on
        self._shortcut = self._state.shortcut(config, self._logprobs) if is_direct else None

    @property
    def nbytes(self) -> int:
        """The pool's size on the device."""
        return self._state.nbytes

    def admit(
        self, slot: int, params: SamplingParams, prompt_ids: Iterable[int] = (), output_ids: Iterable[int] = ()
    ) -> int:
        """Give `slot` to a request and return its seed, or raise and change nothing.

        To resume a request, in any slot, admit it with that seed and its output so far.
        """
        self._check_supported(check_params(params))
        return self._pool.admit(slot, params, prompt_ids, output_ids)

    def check_supported(self, params: SamplingParams) -> None:
        """Raise a `ValueError` if `params` switches on a setting that this backend would not honour."""
        if self.supported_settings is None:
            return
        in_effect = settings_in_effect(params, self.config)
        if names := [name for name in in_effect if name not in self.supported_settings]:
            raise ValueError(f"{type(self).__name__} cannot honour {', '.join(names)}; {USE_FUSED}")

    def prepare_step(self, slots: Tensor) -> None:
        """Call before each step that has candidates, outside any CUDA graph, with the step's slots."""

    def step(
        self,
        logits: Tensor,
        slots: Tensor,
        *,
        candidates: Tensor | None = None,
        parents: Tensor | None = None,
        row_starts: Tensor | None = None,
        vocab_mask: Tensor | None = None,
        vocab_size: int | None = None,
        all_greedy: bool = False,
        plan: LogitsLayoutPlan | None = None,
        commit: bool = True,
    ) -> SamplingResult:
        """Draw a token for each request, or verify its drafts, and advance it by what it emits.

        Args:
            logits: A row for each request, or for each of its candidates.
            slots: Each request's slot, int32 or int64. The sink and -1 are padding, whose `accept_length` is 0.
            candidates: `[requests, n]`: the last committed token, then the drafts.
            parents: `[requests, n]`, if the candidates are a tree.
            row_starts: `[requests + 1]`, if the rows of chains of different lengths are packed.
            vocab_mask: int32 `[rows, words]`, a set bit for each allowed token.
            vocab_size: Treat columns from here on as padding, as well as those past the backend's vocabulary.
            all_greedy: Take every request's best token, whatever its temperature and filters.
            plan: Use Batch-DP. `logits` then holds this rank's rows, while the other arguments cover the whole batch.
            commit: If False, no position or history moves until a call of `commit`.
        """
        if not torch.compiler.is_compiling() and self._shortcut and plan is None and not self._batch_dp.compares_steps:
            drafts = (candidates, parents, row_starts)
            if result := self._shortcut(logits, slots, drafts, vocab_mask, vocab_size, all_greedy, commit):
                return result
        try:
            logits = self._readable(logits, plan)
            vocab_size = self.config.vocab_size if vocab_size is None else self._narrowed(vocab_size)
        except Exception as error:
            self._batch_dp.raise_on_every_rank(error)
        step = Step(logits, slots, vocab_mask, vocab_size, all_greedy, candidates, parents, row_starts)
        return self._run(step, plan, commit)

    def draw(self, step: Step) -> SamplingResult:
        """Sample or verify, without changing any state. Engines call `step`, which calls this.

        An override returns at least `tokens`, `status` and `accept_length`, as int32 tensors on the device.
        """
        return self._state.draw(
            step.logits,
            step.slots,
            step.candidates,
            parents=step.parents,
            row_starts=step.row_starts,
            vocab_mask=step.vocab_mask,
            vocab_size=step.vocab_size,
            greedy=step.greedy,
            filter_order=self.config.filter_order,
            logprobs=self._logprobs,
            logprobs_mode=self.config.logprobs_mode,
            max_kept=self.config.max_kept,
            report_on_request=self.config.report_on_request,
        )

    def sample(
        self, logits_output: Any, sampling_info: SamplingBatchInfo, *, commit: bool = True
    ) -> tuple[Tensor, Tensor]:
        """`step`, for an engine that keeps `next_token_logits`, and any `logits_layout_plan`, in an object.

        Returns the tokens and their counts (1, or 0 for padding). Sets `sampling_result` on `logits_output`, and
        `next_token_logprobs` if logprobs are on.
        """
        return self._step_on(logits_output, sampling_info, None, None, None, commit)

    def verify(
        self,
        logits_output: Any,
        sampling_info: SamplingBatchInfo,
        candidates: Tensor,
        *,
        parents: Tensor | None = None,
        row_starts: Tensor | None = None,
        commit: bool = True,
    ) -> tuple[Tensor, Tensor]:
        """Like `sample`, for `[requests, n]` candidates: the committed token, then the drafts.

        Returns n tokens per request, flat (the accepted drafts, one new token, then -1), and how many are real.
        """
        if candidates is None:
            self._batch_dp.raise_on_every_rank(
                TypeError("candidates must be an int32 or int64 tensor, got None; without drafts, call sample")
            )
        return self._step_on(logits_output, sampling_info, candidates, parents, row_starts, commit)

    def commit(self, slots: Tensor, tokens: Tensor, lengths: Tensor, status: Tensor | None = None) -> None:
        """After a step with `commit=False`, append each request's first `lengths` tokens to its sequence.

        A request whose `status` is not OK ends in a placeholder, which is left out. So to commit a token of your own
        in its place, any token, set that status to OK. Without `status`, a last token of 0 after a failed step is
        taken for the placeholder.
        """
        if torch.compiler.is_compiling():
            return uncompiled(self.commit)(slots, tokens, lengths, status)
        check_slots(slots, self.config, self.device)
        self._state.commit(slots, tokens, lengths, status)

    def configure_dp_sampling(self, runtime: DpSamplingRuntimeConfig) -> None:
        """Let steps carry a `plan`. Every rank of the group calls this, and all raise if they differ."""
        self._batch_dp.configure(runtime)

    def _run(self, step: Step, plan: LogitsLayoutPlan | None, commit: bool) -> SamplingResult:
        if torch.compiler.is_compiling():
            return uncompiled(self._run)(step, plan, commit)
        if plan is not None or self._batch_dp.compares_steps:
            result = self._batch_dp.run(step, plan, commit, self.device, self._draw)
        else:
            self._tp_sync.confirm_setup()  # first, or a rank with less capacity would raise alone
            step.check(self.config, self.device)
            result = self._draw(step)
        if plan is None:
            result = self._tp_sync(result)

        assert result.accept_length is not None
        if commit:
            self._state.commit(step.slots, result.tokens, result.accept_length, result.status)
        else:
            self._state.hold(step.slots, result.accept_length, result.status)
        return result

    def _step_on(
        self,
        logits_output: Any,
        info: SamplingBatchInfo,
        candidates: Tensor | None,
        parents: Tensor | None,
        row_starts: Tensor | None,
        commit: bool,
    ) -> tuple[Tensor, Tensor]:
        try:
            if info.device is not None:
                self._check_stated_device(torch.device(info.device))
            logits, plan = logits_output.next_token_logits, getattr(logits_output, "logits_layout_plan", None)
            slots, mask = info.req_pool_indices, info.vocab_mask
            vocab_size, greedy = info.vocab_size, info.is_all_greedy
        except Exception as error:
            self._batch_dp.raise_on_every_rank(error)
        result = self.step(
            self._readable(logits, plan),
            slots,
            candidates=candidates,
            parents=parents,
            row_starts=row_starts,
            vocab_mask=mask,
            vocab_size=vocab_size,
            all_greedy=greedy,
            plan=plan,
            commit=commit,
        )
        logits_output.sampling_result = result
        logprobs = result.raw_logprob if self.config.logprobs_mode == "raw" else result.logprob
        if logprobs is not None:
            logits_output.next_token_logprobs = logprobs.flatten()
        assert result.accept_length is not None
        return result.tokens.flatten(), result.accept_length

    def _readable(self, logits: Tensor | DeferredLogits, plan: LogitsLayoutPlan | None) -> Tensor:
        """For `step`. A screened head's logits stay deferred only if nothing but our own draw will look at them."""
        if not isinstance(logits, DeferredLogits):
            return logits
        is_unseen = self._can_screen and plan is None and not self._batch_dp.compares_steps
        return cast(Tensor, logits) if is_unseen else eager(logits.dense)()

    def _check_stated_device(self, stated: torch.device) -> None:
        if stated.type != self.device.type or stated.index not in (None, self.device.index or 0):
            raise ValueError(f"sampling_info.device must be the backend's device {self.device}, got {stated}")

    def _narrowed(self, vocab_size: int) -> int:
        try:
            return min(vocab_size, self.config.vocab_size)
        except TypeError:
            raise checks.refusal("vocab_size", vocab_size, "an integer", checks.WrongTypeError) from None

    # Subclasses written for version 0.1 override these two, so the public methods are reached through them.
    def _draw(self, step: Step) -> SamplingResult:
        result = self.draw(step)
        if type(self).draw is not SamplingBackend.draw:
            check_result(result, step, self.device, f"{type(self).__name__}.draw")
        return result

    def _check_supported(self, params: SamplingParams) -> None:
        self.check_supported(params)
