"""Wraps SGLang's functions, and checks later that the wrappers are still in force."""

import inspect
import pkgutil
from collections.abc import Callable
from typing import Any

from sglang.srt.plugins.hook_registry import HookRegistry, HookSource, HookType

from tokendraw.integrations.plugin import PluginError

_SOURCE = HookSource(plugin_name="tokendraw", dist_name="tokendraw")


class Seams:
    """The functions that the plug-in has wrapped in this process."""

    def __init__(self) -> None:
        self._wrappers: dict[str, object] = {}

    def wrap(self, name: str, hook: Callable[..., Any]) -> None:
        """Calls of `name`, which is under `sglang.srt`, go to `hook`, with the original function as first argument.

        The registry's public way would only log a failure. This one raises, and other plug-ins can still wrap ours.
        """
        target = f"sglang.srt.{name}"
        try:
            HookRegistry._apply_target(target, [(HookType.AROUND, hook, _SOURCE)])
        except (AttributeError, ImportError) as error:
            raise PluginError(f"cannot hook {target} ({error}); unset TOKENDRAW_PLUGIN") from error
        self._wrappers[target] = _function(target)

    def check(self) -> None:
        """Call once all plug-ins have loaded."""
        for target, wrapper in self._wrappers.items():
            # A replacement names what it replaced as if it wrapped it, so only the registry can tell the two apart.
            is_replaced = any(kind is HookType.REPLACE for kind, *_ in HookRegistry._hooks.get(target, ()))
            if is_replaced or not _leads_to(_function(target), wrapper):
                raise PluginError(
                    f"another plug-in has replaced {target}; leave it out of SGLANG_PLUGINS, or unset TOKENDRAW_PLUGIN"
                )


def _function(target: str) -> Any:
    found = pkgutil.resolve_name(target)
    return getattr(found, "__func__", found)  # a class method is bound anew at each look-up


def _leads_to(function: Callable[..., Any], wrapper: object) -> bool:
    return inspect.unwrap(function, stop=lambda inner: inner is wrapper) is wrapper
