"""The plug-in for TokenSpeed, which calls `register` in each of its processes."""

from tokendraw.integrations import plugin


def register() -> None:
    plugin.install_or_exit("tokenspeed", tested="0.1.1")
