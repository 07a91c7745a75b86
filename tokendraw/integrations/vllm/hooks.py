"""Where the plug-in enters vLLM. A process gets every hook, and uses those of its own role."""

from collections.abc import Callable
from typing import Any

from vllm.exceptions import VLLMValidationError
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine.core import EngineCore
from vllm.v1.engine.input_processor import InputProcessor
from vllm.v1.worker.worker_base import WorkerWrapperBase

from tokendraw.integrations.plugin import PluginError, greeting, wrap
from tokendraw.integrations.vllm.failures import end_failed_requests
from tokendraw.integrations.vllm.log import logger
from tokendraw.integrations.vllm.refusals import check_config
from tokendraw.integrations.vllm.settings import RequestReader

_ROLL_CALL = "samples_with_tokendraw"  # a method that a worker gains once our sampler is in place


def install() -> None:
    wrap(InputProcessor, "process_inputs", _check_request)
    wrap(EngineCore, "_initialize_kv_caches", _check_workers)
    wrap(Scheduler, "update_from_output", end_failed_requests)
    wrap(WorkerWrapperBase, "init_device", _follow_worker)


def _check_request(process_inputs: Callable[..., Any], processor: Any, *args: Any, **kwargs: Any) -> Any:
    """In the front end, which has the tokenizer and can refuse a request with a reason."""
    request = process_inputs(processor, *args, **kwargs)
    if request.sampling_params is not None:
        try:
            RequestReader(processor.vllm_config).prepare(request.sampling_params, processor.tokenizer)
        except (TypeError, ValueError) as error:
            raise VLLMValidationError(f"tokendraw: {error}") from None
    return request


def _check_workers(initialize_kv_caches: Callable[..., Any], core: Any, *args: Any, **kwargs: Any) -> Any:
    """In the engine core, once the workers have loaded the model and before they first run it."""
    try:
        core.collective_rpc(_ROLL_CALL)
    except Exception as error:
        raise PluginError(
            "a worker does not have the plug-in; install tokendraw and set TOKENDRAW_PLUGIN=1 on every node"
        ) from error
    logger.info(greeting("vllm"))
    return initialize_kv_caches(core, *args, **kwargs)


def _follow_worker(init_device: Callable[..., Any], wrapper: Any) -> None:
    """The model runner can be imported only once its platform has been set up, and has no sampler until it loads."""
    worker = wrapper.worker
    check_config(worker.vllm_config)
    init_device(wrapper)

    def load_and_attach(load_model: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        from tokendraw.integrations.vllm.runner import attach

        # Around the worker's method and not the runner's, whose allocations are dropped when the engine sleeps.
        load_model(*args, **kwargs)
        attach(worker.model_runner)
        setattr(worker, _ROLL_CALL, lambda: True)

    wrap(worker, "load_model", load_and_attach)
