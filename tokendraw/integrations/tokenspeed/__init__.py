"""The plug-in for TokenSpeed. The engine imports this file in every process, so it imports nothing heavy."""

from tokendraw.integrations import plugin


def register() -> None:
    """TokenSpeed's entry point. With TOKENDRAW_PLUGIN=1 it puts our backend in the place of the engine's."""
    # The engine's loader turns an `Exception` into a warning, and then samples without us.
    try:
        if plugin.is_requested():
            plugin.check_version("tokenspeed", "0.1.1")
            from tokendraw.integrations.tokenspeed import hooks

            hooks.install()
    except plugin.PluginError as error:
        raise SystemExit(str(error)) from error
    except Exception as error:
        raise SystemExit(f"tokendraw: the plug-in cannot load in this TokenSpeed: {error!r}") from error
