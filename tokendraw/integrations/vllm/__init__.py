"""The plug-in for vLLM, which calls `register` in its front end, its engine core and each worker."""

from tokendraw.integrations import plugin


def register() -> None:
    plugin.install("vllm", tested="0.35")
