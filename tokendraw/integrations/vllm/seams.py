"""How the plug-in attaches itself to vLLM's private methods, and to its log."""

import functools
from collections.abc import Callable
from typing import Any

from vllm.logger import init_logger

from tokendraw.integrations.plugin import PluginError

logger = init_logger("vllm.tokendraw")  # vLLM shows only the loggers under its own


def wrap(owner: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Sends the calls of `owner.name` to `wrapper`, with the original as the first argument. Repeats do nothing."""
    original = getattr(owner, name, None)
    if original is None:
        raise PluginError(f"this vLLM has no {getattr(owner, '__name__', type(owner).__name__)}.{name} to attach to")
    if getattr(original, "tokendraw_wrapper", None) is wrapper:
        return

    @functools.wraps(original)
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        return wrapper(original, *args, **kwargs)

    vars(wrapped)["tokendraw_wrapper"] = wrapper
    setattr(owner, name, wrapped)
