"""The four private functions of TokenSpeed that the plug-in wraps. Each hook takes the original first."""

import logging
from collections.abc import Callable
from typing import Any

from tokenspeed.runtime.engine.event_loop import EventLoop
from tokenspeed.runtime.engine.request_handler import RequestHandler
from tokenspeed.runtime.engine.request_types import FINISH_ABORT
from tokenspeed.runtime.execution.model_executor import ModelExecutor
from tokenspeed.runtime.sampling import registry

from tokendraw.integrations import plugin
from tokendraw.integrations.tokenspeed.backend import TokendrawBackend
from tokendraw.integrations.tokenspeed.failures import FailureGuard
from tokendraw.integrations.tokenspeed.requests import Row, read_request, rows_of

_logger = logging.getLogger(__name__)

_BACKEND_NAME = "tokendraw"
# Server arguments, and why each is refused.
_REFUSED = {
    "dp_sampling": "the backend needs every row of logits on every rank",
    "enable_speculative_sampling": "it asks for the ratio test, under which a seed's tokens depend on the drafts",
}


def _choose_backend(_original: Callable[..., str], server_args: Any) -> str:
    """The command line takes no new name, and its default has been filled in before any plug-in loads."""
    for name, reason in _REFUSED.items():
        if getattr(server_args, name):
            flag = "--" + name.replace("_", "-")
            raise plugin.PluginError(f"{flag} is not supported: {reason}; drop it, or unset TOKENDRAW_PLUGIN")
    return _BACKEND_NAME


def _start_executor(original: Callable[..., None], executor: Any, *arguments: Any, **keywords: Any) -> None:
    original(executor, *arguments, **keywords)
    if not isinstance(backend := executor.sampling_backend, TokendrawBackend):
        raise plugin.PluginError(f"TokenSpeed chose {type(backend).__name__}; is another plug-in choosing for it?")
    for owner, name, hook in _HOOKS:
        if not plugin.is_wrapped(owner, name, hook):
            raise plugin.PluginError(f"something has replaced our hook on {owner.__name__}.{name}")
    executor.nan_guard = FailureGuard(executor.nan_guard, backend.statuses)
    if executor.config.global_rank == 0:
        _logger.info(plugin.greeting("tokenspeed"))


def _receive_request(original: Callable[..., Any], handler: Any, recv_req: Any) -> Any:
    spec, state, bootstrap = original(handler, recv_req)
    if not state.finished:
        try:
            if recv_req.custom_logit_processor is not None:
                raise ValueError("TokenSpeed never runs a custom_logit_processor, and neither does its plug-in")
            state.tokendraw_request = read_request(state, handler.vocab_size)
        except Exception as error:  # Nothing above this would catch it, and the server would stop.
            state.finished_reason = FINISH_ABORT(f"Invalid request: {error}")
    return spec, state, bootstrap


def _gather_rows(_original: Callable[..., Any], loop: Any, forward_op: Any) -> list[Row]:
    """The engine hands this list, unread, to the backend's `prepare_step`."""
    states = loop.output_processor.rid_to_state
    return rows_of(forward_op, [states[request_id].tokendraw_request for request_id in forward_op.request_ids])


_HOOKS: list[tuple[Any, str, plugin.Hook]] = [
    (registry, "_resolve_backend_name", _choose_backend),
    (ModelExecutor, "__init__", _start_executor),
    (RequestHandler, "handle_generate_request", _receive_request),
    (EventLoop, "_gather_sampling_params", _gather_rows),
]


def install() -> None:
    registry.register_backend(_BACKEND_NAME, TokendrawBackend)
    for owner, name, hook in _HOOKS:
        plugin.wrap(owner, name, hook)
