"""The plug-in for SGLang, which calls `register` in each of its processes."""

from tokendraw.integrations import plugin


def register() -> None:
    plugin.install_or_exit("sglang", tested="1.0")
