"""Python runs this first in each of the engine's processes, before SGLang imports its kernels."""

import sys

from tests.engines.sglang import cpu_kernels

sys.modules["sgl_kernel"] = sys.modules["sgl_kernel.speculative"] = cpu_kernels
