"""`tokendraw info`."""

import argparse
import platform
from importlib import metadata

import tokendraw

_PACKAGES = ("torch", "triton", "transformers", "xgrammar", "flashinfer-python")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It takes none."""


def run(args: argparse.Namespace) -> int:
    from tokendraw_kernel import _C, current_platform

    gpu = current_platform()
    facts = {"tokendraw": tokendraw.__version__, "python": platform.python_version()}
    facts |= {package: _version(package) for package in _PACKAGES}
    facts["build"] = gpu.build
    facts["simd"] = _C.instruction_set()
    if gpu.is_nvidia:
        facts |= {"device": f"cuda ({gpu.device_name})", "path": "CUDA kernel; native CPU code for CPU tensors"}
    else:
        facts |= {"device": f"cpu ({platform.machine()})", "path": f"native CPU code, since {gpu.problem}"}
    if gpu.warning:
        facts["warning"] = gpu.warning
    elif gpu.device_name and gpu.problem:
        facts["warning"] = f"the {gpu.device_name} cannot be used, for the reason above"
    for name, value in facts.items():
        print(f"{name:<19}{value}")
    return 0


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"
