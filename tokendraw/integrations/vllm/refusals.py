"""The options of vLLM with which the plug-in does not start."""

from collections.abc import Iterator
from typing import Any

from vllm.platforms import current_platform
from vllm.v1.core.sched.scheduler import Scheduler

from tokendraw.integrations.plugin import PluginError
from tokendraw_config.limits import MAX_DRAFT_TOKENS


def check_config(config: Any) -> None:
    if config.model_config.runner_type != "pooling" and (reasons := list(_reasons(config))):
        raise refusal("; ".join(reasons))


def refusal(reason: str) -> PluginError:
    return PluginError(f"{reason}. Change that, or unset TOKENDRAW_PLUGIN")


def _reasons(config: Any) -> Iterator[str]:
    model, speculation = config.model_config, config.speculative_config
    if not (current_platform.is_cuda() or current_platform.is_cpu()):
        yield f"there are no kernels for the platform {current_platform.device_name}"
    if config.watermark_config is not None:
        yield "--watermark-config needs vLLM's own noise"
    if model.use_fp64_gumbel:
        yield "--use-fp64-gumbel needs vLLM's own noise"
    if model.enable_trace_replay:
        yield "--enable-trace-replay replaces tokens after they have been drawn and counted"
    if model.logprobs_mode == "processed_logits":
        yield "--logprobs-mode processed_logits asks for values that the fused kernel never writes out"
    if config.parallel_config.enable_batch_sharded_sampling:
        yield "--enable-batch-sharded-sampling moves requests between ranks, each of which needs their history"
    if not issubclass(config.scheduler_config.get_scheduler_cls(), Scheduler):
        yield "--scheduler-cls must extend vLLM's Scheduler, through which failed requests are ended"
    if speculation is not None and (method := speculation.rejection_sample_method) != "standard":
        yield f"rejection_sample_method={method!r} would make a seed's tokens depend on the drafts"
    if config.num_speculative_tokens >= MAX_DRAFT_TOKENS:
        yield f"num_speculative_tokens must be under {MAX_DRAFT_TOKENS}"
