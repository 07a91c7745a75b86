"""What the engines' plug-ins share: the switch, the check of versions, hooks, and a request's further settings.

An engine imports its plug-in in every process, asked for or not. So this imports nothing heavy.
"""

import functools
import importlib
import json
import os
import traceback
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields
from importlib import metadata
from typing import Any

from tokendraw import __version__
from tokendraw_config import SamplingParams
from tokendraw_config.sampling_params import DEFAULTS
from tokendraw_config.settings.body import Body
from tokendraw_config.settings.order import PENALTIES_OFF
from tokendraw_config.settings.translate import translate_settings

SECTION = "tokendraw"
# An engine itself derives the seeds of several completions, stops requests and returns reports.
ENGINES_OWN = frozenset({"seed", "stop_token_ids", "logprobs", "max_kept"})
_READ_BY_ENGINES = {"eos_token_id"}  # an argument of their processors for OCR, and to us a name of `stop_token_ids`

Hook = Callable[..., Any]  # gets the function that it wraps, and then that function's arguments


class PluginError(RuntimeError):
    """The engine must not start, since it would not sample as the user asked. The message says what to do."""

    def __init__(self, message: str) -> None:
        super().__init__(f"tokendraw: {message.removeprefix('tokendraw: ')}")  # unpickling passes it in again


def install(engine: str, tested: str) -> None:
    """Puts in the hooks of `engine`'s plug-in, if the user has asked for it."""
    if is_requested():
        check_version(engine, tested)
        importlib.import_module(f"{__package__}.{engine}.hooks").install()


def install_or_exit(engine: str, tested: str) -> None:
    """For an engine that would log a plug-in's `Exception`, and then sample without the plug-in."""
    try:
        install(engine, tested)
    except PluginError as error:
        raise SystemExit(str(error)) from error
    except Exception as error:
        traceback.print_exc()
        raise SystemExit(f"tokendraw: the plug-in cannot load ({error!r}); unset TOKENDRAW_PLUGIN") from error


def is_requested() -> bool:
    return _switch("TOKENDRAW_PLUGIN")


def check_version(engine: str, tested: str) -> None:
    """The seams are private, so only the release series that is tested, such as "0.35", is taken on trust."""
    version = metadata.version(engine)
    release = version.partition("+")[0]  # without the name of a build
    if not f"{release}.".startswith(f"{tested}.") and not _switch("TOKENDRAW_PLUGIN_ANY_VERSION"):
        raise PluginError(
            f"the plug-in is tested with {engine} {tested}, and this is {version}; install {engine}=={tested}.*, "
            "set TOKENDRAW_PLUGIN_ANY_VERSION=1 to try it anyway, or unset TOKENDRAW_PLUGIN"
        )


def greeting(engine: str) -> str:
    """The one line that a plug-in logs, once its hooks have taken hold."""
    return f"tokendraw: version {__version__} samples for {engine} {metadata.version(engine)}"


def wrap(owner: Any, name: str, hook: Hook) -> None:
    """Sends the calls of `owner.name` to `hook`. A repeat does nothing."""
    original = getattr(owner, name, None)
    if original is None:
        raise PluginError(f"this engine has no {getattr(owner, '__name__', type(owner).__name__)}.{name} to hook")
    if is_wrapped(owner, name, hook):
        return

    @functools.wraps(original)
    def wrapped(*arguments: Any, **keywords: Any) -> Any:
        return hook(original, *arguments, **keywords)

    vars(wrapped)["tokendraw_hook"] = hook
    setattr(owner, name, wrapped)


def is_wrapped(owner: Any, name: str, hook: Hook) -> bool:
    """Also if another plug-in has wrapped ours in turn, since `functools.wraps` copies the mark."""
    return getattr(getattr(owner, name), "tokendraw_hook", None) is hook


def extra_settings(own: Mapping[str, Any], extra: Mapping[str, Any] | None, tokenizer: Any = None) -> dict[str, Any]:
    """Our keywords for what `extra`, the engine's field for further arguments, sets. `own` has the engine's settings.

    The engine's other extensions use that field too, so keys that are not settings are left alone. If it has the key
    "tokendraw", only that is read. Its value may be JSON text, for APIs that take nothing nested.
    """
    if extra and SECTION in extra:
        extra = _section(extra[SECTION])
    elif extra:
        extra = {key: value for key, value in extra.items() if key not in _READ_BY_ENGINES}
    if not extra:
        return {}
    given = Body(extra)
    # A penalty window is checked only beside a penalty, and the translation leaves out whatever is at its default.
    penalties = {name: own[name] for name in PENALTIES_OFF if name in own and name not in given}
    translated = translate_settings({**extra, **penalties}, fields(SamplingParams), None, tokenizer)
    named = {name: value for name, value in translated.items() if (name, value) not in penalties.items()}
    return {name: DEFAULTS[name] for name in own if name in given} | named


def request_params(own: Mapping[str, Any], extra: Mapping[str, Any] | None, tokenizer: Any = None) -> SamplingParams:
    """Where both have a setting, `extra` wins."""
    further = extra_settings(own, extra, tokenizer)
    check_not_own(further, ENGINES_OWN)
    return SamplingParams(**{**own, **further})


def check_not_own(further: Mapping[str, Any], names: Collection[str]) -> None:
    """The engine acts on the settings in `names` outside the sampler too, and would not hear of a change to them."""
    if taken := ", ".join(name for name in further if name in names):
        raise ValueError(f"{taken} cannot be set through the extra arguments; use the engine's own fields")


def _section(value: Any) -> Mapping[str, Any] | None:
    try:
        section = json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the extra argument {SECTION!r} is not JSON: {error}") from None
    if section is not None and not isinstance(section, Mapping):
        raise ValueError(f"the extra argument {SECTION!r} must hold settings by name, got {type(section).__name__}")
    return section


def _switch(name: str) -> bool:
    value = os.environ.get(name, "")
    if value.lower() in ("1", "true", "yes", "on"):
        return True
    if value.lower() in ("", "0", "false", "no", "off"):
        return False
    raise PluginError(f"{name} is {value!r}; set it to 1 or 0")
