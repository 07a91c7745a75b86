"""Builds a variant of the extension, without CUDA, for the tests that need one of their own."""

import os
import subprocess
import sys
import sysconfig
from importlib.util import find_spec
from pathlib import Path

import pybind11

KERNEL = Path(__file__).parents[1] / "kernel"


def build_for_cpu(folder, flags):
    """Returns `folder`/_C.so. Headers, and a `tokendraw_config`, in `folder` come before the checkout's."""
    environment = os.environ | {"PYTHONPATH": f"{folder}{os.pathsep}{os.environ['PYTHONPATH']}"}
    subprocess.run([sys.executable, KERNEL / "write_definitions.py", folder], env=environment, check=True)
    csrc, library = KERNEL / "csrc", folder / "_C.so"
    dlpack = Path(find_spec("torch").origin).parent / "include"
    includes = [f"-I{path}" for path in (folder, csrc, pybind11.get_include(), sysconfig.get_path("include"), dlpack)]
    sources = [*csrc.glob("python/*.cc"), *csrc.glob("cpu/**/*.cc")]
    command = ["g++", f"@{csrc / 'cxx.flags'}", *flags, "-shared", "-DTOKENDRAW_CPU_ONLY", *includes, *sources]
    subprocess.run([*command, "-o", library], check=True)
    return library
