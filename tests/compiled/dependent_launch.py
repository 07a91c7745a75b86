"""No kernel touches global memory before it has waited for the kernels before it, which may still be writing there.

Only Bazel runs this, on what it has compiled: the name lacks `test_`.
"""

import runpy
from pathlib import Path

import pytest

from tests.compiled.sass import WAIT, accesses_before_wait, ends_in_wait, kernels_in

ROOT = Path(__file__).parents[2]
ARCHITECTURES = runpy.run_path(ROOT / "kernel/architectures.bzl")["SUPPORTED_ARCHITECTURES"]
FIRST_WITH_DEPENDENT_LAUNCH = 90


def check(architecture, kernels):
    for name, instructions in kernels:
        if int(architecture) < FIRST_WITH_DEPENDENT_LAUNCH:  # the launcher never starts such code early
            assert not {WAIT, "PREEXIT"} & {instruction.opcode for instruction in instructions}, name
        elif "settle_kernel" in name:  # it may read early, for the reason given there, but must not end early
            assert ends_in_wait(instructions), name
        else:
            assert accesses_before_wait(instructions) == [], name
        # A load that calls its data constant may be moved by the next compiler, if not by this one.
        constant = [each for each in instructions if each.opcode == "LDG" and "CONSTANT" in each.modifiers]
        assert constant == [], name
        assert any(instruction.opcode == "LDG" for instruction in instructions) or "clear_kernel" in name


@pytest.fixture(scope="module")
def samples():
    return kernels_in(*ROOT.glob("kernel/sample_objects/**/*.o"))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_a_kernel_of_each_kind_on_every_architecture(samples, architecture):
    for kind in ("draw", "renorm", "clear", "accept", "commit", "install", "measure", "gradient"):
        assert any(f"{kind}_kernel" in name for name, _ in samples[architecture])
    check(architecture, samples[architecture])


def test_sm_120_is_read_both_as_built_and_as_made_from_hoppers_ptx(samples):
    assert sum("draw_kernel" in name for name, _ in samples["120"]) == 2


def test_every_kernel_on_the_architectures_of_this_build():
    built = kernels_in(ROOT / "kernel/cuda_extension/_C.so")
    assert built
    for architecture, kernels in built.items():
        assert sum("draw_kernel" in name for name, _ in kernels) == 3 * 2 * 3  # dtypes, alignments and levels
        check(architecture, kernels)
