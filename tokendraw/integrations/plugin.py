"""What the engines' plug-ins share: the switch, the check of versions, and a request's further settings.

An engine imports its plug-in in every process, asked for or not. So this imports nothing heavy.
"""

import json
import os
from collections.abc import Mapping
from dataclasses import fields
from importlib import metadata
from typing import Any

from tokendraw import __version__
from tokendraw_config import SamplingParams
from tokendraw_config.settings.translate import translate_settings

SECTION = "tokendraw"


class PluginError(RuntimeError):
    """The engine must not start, since it would not sample as the user asked. The message says what to do."""

    def __init__(self, message: str) -> None:
        super().__init__(f"tokendraw: {message.removeprefix('tokendraw: ')}")  # unpickling passes it in again


def is_requested() -> bool:
    return _switch("TOKENDRAW_PLUGIN")


def check_version(package: str, tested: str) -> None:
    """The seams are private, so only the release series that is tested, such as "0.35", is taken on trust."""
    version = metadata.version(package)
    if not f"{version}.".startswith(f"{tested}.") and not _switch("TOKENDRAW_PLUGIN_ANY_VERSION"):
        raise PluginError(
            f"the plug-in is tested with {package} {tested}, and this is {version}; install {package}=={tested}.*, "
            "set TOKENDRAW_PLUGIN_ANY_VERSION=1 to try it anyway, or unset TOKENDRAW_PLUGIN"
        )


def greeting(package: str) -> str:
    """The one line that a plug-in logs, once its hooks have taken hold."""
    return f"tokendraw: version {__version__} samples for {package} {metadata.version(package)}"


def extra_settings(extra: Mapping[str, Any] | None, tokenizer: Any = None) -> dict[str, Any]:
    """Our keywords, from the engine's field for further arguments.

    The engine's other extensions use that field too, so keys that are not settings are left alone. If it has the key
    "tokendraw", only that is read. Its value may be JSON text, for APIs that take nothing nested.
    """
    if extra and SECTION in extra:
        extra = extra[SECTION]
        try:
            extra = json.loads(extra) if isinstance(extra, str) else extra
        except (ValueError, RecursionError) as error:
            raise ValueError(f"the extra argument {SECTION!r} is not JSON: {error}") from None
    return translate_settings(extra, fields(SamplingParams), None, tokenizer) if extra else {}


def request_params(own: Mapping[str, Any], extra: Mapping[str, Any] | None, tokenizer: Any = None) -> SamplingParams:
    """`own` has the engine's settings as our keywords. Those in `extra`, its field for further arguments, win."""
    return SamplingParams(**{**own, **extra_settings(extra, tokenizer)})


def _switch(name: str) -> bool:
    value = os.environ.get(name, "")
    if value.lower() in ("1", "true", "yes", "on"):
        return True
    if value.lower() in ("", "0", "false", "no", "off"):
        return False
    raise PluginError(f"{name} is {value!r}; set it to 1 or 0")
