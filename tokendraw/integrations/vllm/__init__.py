"""The plug-in for vLLM, which calls `register` in its front end, its engine core and each worker."""

from tokendraw.integrations import plugin

TESTED_VERSION = "0.35"


def register() -> None:
    if plugin.is_requested():
        plugin.check_version("vllm", TESTED_VERSION)
        from tokendraw.integrations.vllm.hooks import install

        install()
