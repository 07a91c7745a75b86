"""The plug-in for SGLang, which calls `register` in each of its processes."""

import traceback

from tokendraw.integrations import plugin

_TESTED_VERSION = "1.0"


def register() -> None:
    # SGLang logs a plug-in's `Exception` and carries on without the plug-in. It lets `SystemExit` through.
    try:
        if plugin.is_requested():
            plugin.check_version("sglang", _TESTED_VERSION)
            from tokendraw.integrations.sglang.hooks import install

            install()
    except plugin.PluginError as error:
        raise SystemExit(str(error)) from error
    except Exception as error:
        traceback.print_exc()
        raise SystemExit(f"tokendraw: the plug-in cannot load ({error!r}); unset TOKENDRAW_PLUGIN") from error
