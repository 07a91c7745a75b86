"""Puts our sampler into a model runner that has loaded its model."""

from collections.abc import Callable
from typing import Any

from vllm.v1.worker.gpu.async_utils import AsyncOutput
from vllm.v1.worker.gpu.model_runner import GPUModelRunner
from vllm.v1.worker.gpu.sample.sampler import Sampler as StockSampler

from tokendraw.integrations.plugin import wrap
from tokendraw.integrations.vllm.drafter import share_noise
from tokendraw.integrations.vllm.failures import mark_failed_requests
from tokendraw.integrations.vllm.refusals import refusal
from tokendraw.integrations.vllm.sampler import Sampler


def attach(runner: Any) -> None:
    if not isinstance(runner, GPUModelRunner):
        raise refusal(f"the model runner {type(runner).__name__} has a sampler of its own")
    if runner.sampler is None:  # a pooling model, or an early stage of a pipeline
        return
    if type(runner.sampler) is not StockSampler:
        raise refusal(f"this model brings a sampler of its own, {type(runner.sampler).__name__}")

    sampler = runner.sampler = Sampler(runner.sampler, runner.vllm_config, runner.decode_query_len)
    if runner.rejection_sampler is not None:
        runner.rejection_sampler = sampler
        share_noise(runner.speculator)

    def add_and_admit(add_requests: Callable[..., Any], scheduled: Any) -> None:
        add_requests(scheduled)
        for request in scheduled.scheduled_new_reqs:  # a preempted request comes back as a new one
            sampler.admit(runner.req_states.req_id_to_index[request.req_id], request)

    wrap(runner, "add_requests", add_and_admit)
    wrap(AsyncOutput, "get_output", mark_failed_requests)
