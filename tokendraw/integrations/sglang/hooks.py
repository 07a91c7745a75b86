"""Where the plug-in meets SGLang. A hook gets the function that it wraps, and then that function's arguments."""

import sys
from collections.abc import Callable
from typing import Any

from sglang.srt.arg_groups.model_override_base import resolved_view
from sglang.srt.runtime_context import get_parallel, get_spec
from sglang.srt.sampling.sampling_batch_info import SamplingFacts
from torch import Tensor

from tokendraw.integrations.plugin import PluginError, greeting
from tokendraw.integrations.sglang import failures, start_up
from tokendraw.integrations.sglang.dflash import DFlash
from tokendraw.integrations.sglang.eagle import SharedNoise
from tokendraw.integrations.sglang.intake import Intake
from tokendraw.integrations.sglang.sampler import Sampler
from tokendraw.integrations.sglang.seams import Seams
from tokendraw.integrations.sglang.trees import accepted_path
from tokendraw_kernel import SamplingResult

_Original = Callable[..., Any]


def install() -> None:
    _Hooks().install()


class _Hooks:
    def __init__(self) -> None:
        self._seams = Seams()
        # Only a scheduler's process has these, and only for a model that generates. Pipeline stages other than the
        # last have no sampler.
        self._intake: Intake | None = None
        self._sampler: Sampler | None = None
        self._verified: SamplingResult | None = None  # from `_verify` until `_commit`

    def install(self) -> None:
        results = "managers.scheduler_components.batch_result_processor.SchedulerBatchResultProcessor"
        hooks: dict[str, Callable[..., Any]] = {
            "runtime_context.publish": self._check_server,
            "mem_cache.kv_cache_configurator.KVCacheConfigurator._profile_available_bytes": self._reserve_memory,
            "model_executor.model_runner.ModelRunner.init_sampling_pipeline": self._create_sampler,
            "managers.scheduler.Scheduler.get_init_info": self._greet,
            "managers.scheduler.Scheduler._finish_generate_request": self._take_request,
            "beam_search.coordinator.BeamCoordinator.validate_and_init": self._take_beams,
            "sampling.sampling_params_pool.SamplingParamsPool.write": self._admit,
            "sampling.sampling_params_pool._any_row_with_seed": self._hide_seeds,
            "sampling.penalties.PenaltyStatePool.alloc": self._count_for_reports,
            "sampling.sampling_pipeline.SamplingPipeline.sample": self._sample,
            "sampling.sampling_pipeline.VerifyStep._run_stages": self._verify,
            "speculative.eagle_utils.eagle_sample": self._accept_tree,
            "sampling.sampling_pipeline.VerifyStep.commit": self._commit,
            f"{results}.snapshot_auxiliary_output_starts": self._read_statuses,
        }
        for name, hook in hooks.items():
            self._seams.wrap(name, hook)
        # Each of the engine's ways around its sampling stages, such as a graph that accepts drafts, asks this first.
        if not isinstance(vars(SamplingFacts).get("edits_logits"), property):
            raise PluginError("cannot hook SamplingFacts.edits_logits; unset TOKENDRAW_PLUGIN")
        SamplingFacts.edits_logits = True

    # Start-up.

    def _check_server(self, original: _Original, server_args: Any, **keywords: Any) -> Any:
        """Every process publishes its arguments, after the plug-ins have loaded and before it does any work."""
        self._seams.check()
        context = original(server_args, **keywords)
        start_up.check_options(resolved_view(server_args))
        return context

    def _reserve_memory(self, original: _Original, configurator: Any, *arguments: Any) -> int:
        available: int = original(configurator, *arguments)
        if _is_generating_target(configurator) and _is_last_stage():
            return start_up.memory_left_for_cache(available, configurator)
        return available

    def _create_sampler(self, original: _Original, runner: Any) -> None:
        original(runner)
        if not _is_generating_target(runner):
            return
        start_up.check_model(runner.model_config)
        self._intake = Intake(runner.model_config)
        if _is_last_stage():
            self._sampler = Sampler(runner, self._intake)
            if get_spec().speculative_use_rejection_sampling:
                SharedNoise(self._sampler.backend, runner.sampling_params_pool.table).install(self._seams)
            if runner.spec_algorithm.is_dflash():
                DFlash(self._verified_result).install(self._seams)

    def _greet(self, original: _Original, scheduler: Any) -> Any:
        self._seams.check()
        start_up.check_drafter(scheduler.draft_worker)
        if self._intake is not None:
            grammars = scheduler.grammar_manager.grammar_backend
            self._intake.engine_keeps_budgets = getattr(grammars, "enable_token_filter", False)
        if scheduler.is_generation and _is_last_stage():
            if self._sampler is None:
                raise PluginError("this model's runner does not use SGLang's sampling pipeline; unset TOKENDRAW_PLUGIN")
            parallel = get_parallel()
            if parallel.tp_rank == 0 and not parallel.dp_rank:
                print(greeting("sglang"), file=sys.stderr, flush=True)  # the engine's log level would hide it
        return original(scheduler)

    # A request's arrival.

    def _take_request(self, original: _Original, scheduler: Any, req: Any) -> None:
        try:
            if self._intake is not None:
                self._intake.accept(req)
        except Exception as error:  # whatever a request holds, the scheduler must outlive it
            req.release_mm_inputs_on_abort()
            scheduler._reject_bad_request(req, f"tokendraw: {error}")
        else:
            original(scheduler, req)

    def _take_beams(self, original: _Original, coordinator: Any, req: Any, recv_req: Any) -> Any:
        """Returns the reason for a refusal, if there is one."""
        try:
            if self._intake is not None:
                self._intake.check_beams(req)
        except Exception as error:
            return f"tokendraw: {error}"
        return original(coordinator, req, recv_req)

    def _admit(self, original: _Original, pool: Any, reqs: list[Any]) -> None:
        for req in reqs:
            if (
                req.to_finish is not None
            ):  # the engine runs a stub of a request that it refused before we could check it
                req.custom_logit_processor = None
        original(pool, reqs)
        if self._sampler is not None:
            self._sampler.admit(reqs)

    def _hide_seeds(self, _original: _Original, *_: Any) -> bool:
        """The engine would gather seeds that nothing reads, or warn that speculation ignores them."""
        return False

    def _count_for_reports(self, original: _Original, pool: Any, reqs: list[Any]) -> None:
        """The engine's own penalties now serve only the logprobs and masks, so other requests do not pay for them."""
        original(pool, [req for req in reqs if req.return_logprob or req.return_sampling_mask])

    # A step.

    def _sample(
        self,
        _original: _Original,
        pipeline: Any,
        logits_output: Any,
        forward_batch: Any,
        *,
        observer: Any,
        graph_token_ids: None,
        uncommitted_output_ids: Any = None,
    ) -> Tensor:
        assert self._sampler is not None
        return self._sampler.sample(pipeline.sampler, logits_output, forward_batch, observer, uncommitted_output_ids)

    def _verify(
        self, _original: _Original, step: Any, logits: Tensor, *, grammar_mask: Any, uncommitted_output_ids: Any
    ) -> tuple[Tensor, Any]:
        assert self._sampler is not None
        self._verified = self._sampler.verify(step.batch, step.rows, logits, grammar_mask, uncommitted_output_ids)
        return logits, step.batch.sampling_info

    def _verified_result(self) -> SamplingResult:
        assert self._verified is not None, "the engine has skipped its sampling stages"
        return self._verified

    def _accept_tree(self, original: _Original, drafts: Any, batch: Any, *more: Any, **keywords: Any) -> Any:
        if batch.forward_mode.is_idle():
            return original(drafts, batch, *more, **keywords)
        return accepted_path(self._verified_result(), drafts.max_tree_depth)

    def _commit(self, original: _Original, step: Any, accept: Any, *, logits_output: Any) -> Any:
        """The backend has committed already. The engine's part is the logprobs."""
        if not step.batch.forward_mode.is_idle():
            failures.send_statuses(self._verified_result().status, logits_output)
            self._verified = None
        return original(step, accept, logits_output=logits_output)

    def _read_statuses(self, original: _Original, processor_class: Any, batch: Any, result: Any) -> Any:
        """Each of the engine's ways to process a result calls this once the tokens are on the host."""
        failures.abort_failed_requests(batch, result.logits_output)
        return original(processor_class, batch, result)


def _is_generating_target(owner: Any) -> bool:
    """`owner` is a model's runner, or what sizes its cache."""
    return bool(owner.model_config.is_generation and not owner.is_draft_worker)


def _is_last_stage() -> bool:
    parallel = get_parallel()
    return bool(parallel.pp_rank == parallel.pp_size - 1)
