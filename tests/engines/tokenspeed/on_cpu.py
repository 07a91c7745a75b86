"""Lets TokenSpeed import and run without an accelerator. Import this before any of its modules."""

import functools
import importlib.util
import os
import sys
from types import SimpleNamespace

import torch


def _import_kernels():
    """The package looks for a card as it is imported, unless one of its modules has been told the platform."""
    spec = importlib.util.find_spec("tokenspeed_kernel")
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    platform = importlib.import_module("tokenspeed_kernel.platform")
    platform.Platform.override(platform.PlatformInfo("cpu", platform.ArchVersion(0, 0), "cpu", 1, 2**30, 0.0, 1, 0, 0))
    driver = importlib.import_module("tokenspeed_triton").runtime.driver
    driver.set_active(SimpleNamespace(get_current_target=lambda: SimpleNamespace(backend="cpu")))
    spec.loader.exec_module(sys.modules[spec.name])


def _unpinned(make):
    @functools.wraps(make)
    def make_unpinned(*arguments, pin_memory=False, **keywords):
        return make(*arguments, **keywords)

    return make_unpinned


os.environ["TRITON_INTERPRET"] = "1"
_import_kernels()
for name in ("empty", "full", "tensor", "zeros"):
    setattr(torch, name, _unpinned(getattr(torch, name)))
torch.cuda.Event = torch.cpu.Event
torch.cpu.default_stream = torch.cpu.current_stream
