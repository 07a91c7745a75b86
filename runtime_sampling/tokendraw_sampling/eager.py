"""Keeps code that passes addresses out of `torch.compile`, which may free a tensor whose address is still in use."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

_Method = TypeVar("_Method", bound=Callable[..., object])


def uncompiled(method: _Method) -> _Method:
    """Call it only while compiling, since it imports the compiler."""
    return cast(_Method, torch.compiler.disable(method))


def eager(method: _Method) -> _Method:
    """A decorator that does so, for a method that can afford one more call."""

    @functools.wraps(method)
    def call(*arguments: Any, **keywords: Any) -> object:
        return (uncompiled(method) if torch.compiler.is_compiling() else method)(*arguments, **keywords)

    return cast(_Method, call)
