"""The reader of machine code, on listings whose answer is known."""

import pytest

from tests.compiled.sass import accesses_before_wait, ends_in_wait, parse

LOAD = "LDG.E.128 R4, desc[UR10][R4.64]"


def assembled(program):
    return parse("".join(f"        /*{16 * place:04x}*/   {text} ;\n" for place, text in enumerate(program)))


@pytest.mark.parametrize(
    ("program", "addresses"),
    [
        (["ACQBULK", LOAD, "EXIT"], []),
        ([f"@!P0 {LOAD}", "ACQBULK", "EXIT"], [0x0]),
        (["@P0 ACQBULK", LOAD, "EXIT"], [0x10]),
        (["@P0 BRA 0x20", "ACQBULK", LOAD, "EXIT"], [0x20]),
        (["BRA.U !UP0, 0x30", "ACQBULK", LOAD, "ACQBULK", LOAD, "EXIT"], []),
        (["BRA.U !UP0, 0x20", LOAD, "ACQBULK", "EXIT"], [0x10]),
        (["BRA 0x30", LOAD, "EXIT", "ACQBULK", "BRA 0x10"], []),
        (["LDS R0, [R1]", "CCTL.E.PF2 [R8]", "@P0 EXIT", "STG.E desc[UR4][R2.64], R0", "EXIT"], [0x30]),
    ],
)
def test_an_access_counts_if_any_path_reaches_it_before_a_wait(program, addresses):
    assert [instruction.address for instruction in accesses_before_wait(assembled(program))] == addresses


@pytest.mark.parametrize(
    ("program", "waits"),
    [
        ([LOAD, "@P0 BRA 0x20", "ACQBULK", "EXIT"], True),
        ([LOAD, "@P0 BRA 0x30", "ACQBULK", "EXIT"], False),
        ([LOAD, "@P0 EXIT", "ACQBULK", "EXIT"], False),
        ([LOAD, "@P0 ACQBULK", "EXIT"], False),
    ],
)
def test_a_kernel_ends_in_a_wait_only_if_no_exit_can_skip_it(program, waits):
    assert ends_in_wait(assembled(program)) == waits
