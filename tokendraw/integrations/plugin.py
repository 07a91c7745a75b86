"""What the engines' plug-ins share: the switch, the check of versions, and a request's further settings.

An engine imports its plug-in in every process, asked for or not. So this imports nothing heavy.
"""

import os
from collections.abc import Mapping
from dataclasses import fields
from importlib import metadata
from typing import Any

from tokendraw import __version__
from tokendraw_config import SamplingParams
from tokendraw_config.settings.body import Body
from tokendraw_config.settings.order import PENALTIES_OFF
from tokendraw_config.settings.translate import translate_settings


class PluginError(RuntimeError):
    """The engine must not start, since it would not sample as the user asked. The message says what to do."""

    def __init__(self, message: str) -> None:
        super().__init__(f"tokendraw: {message.removeprefix('tokendraw: ')}")  # unpickling passes it in again


def is_requested() -> bool:
    return _switch("TOKENDRAW_PLUGIN")


def check_version(package: str, tested: str) -> None:
    """The seams are private, so only the release series that is tested, such as "0.35", is taken on trust."""
    version = metadata.version(package)
    release = version.partition("+")[0]  # without the label of a build, such as cu130
    if not f"{release}.".startswith(f"{tested}.") and not _switch("TOKENDRAW_PLUGIN_ANY_VERSION"):
        raise PluginError(
            f"the plug-in is tested with {package} {tested}, and this is {version}; install {package}=={tested}.*, "
            "set TOKENDRAW_PLUGIN_ANY_VERSION=1 to try it anyway, or unset TOKENDRAW_PLUGIN"
        )


def greeting(package: str) -> str:
    """The one line that a plug-in logs, once its hooks have taken hold."""
    return f"tokendraw: version {__version__} samples for {package} {metadata.version(package)}"


def request_params(own: Mapping[str, Any], extra: Mapping[str, Any] | None, tokenizer: Any = None) -> SamplingParams:
    """`own` has the engine's settings as our keywords. `extra` is its field for further arguments, which win.

    Keys that are not settings are left alone, since the engine's other extensions use that field too.
    """
    if not extra:
        return SamplingParams(**own)
    given = Body(extra)
    # A penalty window is checked only beside a penalty, and the translation leaves out whatever is at its default.
    penalties = {name: own[name] for name in PENALTIES_OFF if name in own and name not in given}
    named = translate_settings({**extra, **penalties}, fields(SamplingParams), None, tokenizer)
    return SamplingParams(**{name: value for name, value in own.items() if name not in given} | named)


def _switch(name: str) -> bool:
    value = os.environ.get(name, "")
    if value.lower() in ("1", "true", "yes", "on"):
        return True
    if value.lower() in ("", "0", "false", "no", "off"):
        return False
    raise PluginError(f"{name} is {value!r}; set it to 1 or 0")
