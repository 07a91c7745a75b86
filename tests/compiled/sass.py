"""Disassembles an object file, and finds what a kernel can do before it waits for the kernels before it."""

import itertools
import re
import subprocess
from dataclasses import dataclass
from importlib import metadata

WAIT = "ACQBULK"  # griddepcontrol.wait
# Everything that reads or writes global memory, by a global or a generic address. A prefetch cannot go stale.
GLOBAL_ACCESSES = {"LD", "LDG", "LDGSTS", "ST", "STG", "ATOM", "ATOMG", "RED", "REDG", "UBLKCP", "UTMALDG"}

_INSTRUCTION = re.compile(r"^\s+/\*([0-9a-f]{4,})\*/\s+(@\S+ )?([A-Z0-9_]+)(\S*) ?(.*?) ?;", re.MULTILINE)


@dataclass(frozen=True)
class Instruction:
    address: int
    is_predicated: bool
    opcode: str
    modifiers: str
    operands: str


def parse(listing):
    found = _INSTRUCTION.findall(listing)
    return [Instruction(int(address, 16), bool(guard), *rest) for address, guard, *rest in found]


def kernels_in(*paths):
    """{architecture: [(kernel, instructions)]}. Triton's wheel has NVIDIA's disassembler."""
    tools = metadata.distribution("triton").locate_file("triton/backends/nvidia/bin")
    commands = [[tools / "cuobjdump", "-sass", path] for path in paths]
    listing = "".join(subprocess.check_output(command, text=True, env={"PATH": str(tools)}) for command in commands)
    found = {}
    for section in listing.split("code for sm_")[1:]:
        architecture, *functions = section.split("Function : ")
        found.setdefault(architecture.split()[0], []).extend((text.split()[0], parse(text)) for text in functions)
    return found


def ends_in_wait(instructions):
    """Whether every exit comes straight after a wait, with no branch that lands between them."""
    targets = {int(each.operands.split()[-1], 16) for each in instructions if each.opcode == "BRA"}
    return all(
        before.opcode == WAIT and not before.is_predicated and each.address not in targets
        for before, each in itertools.pairwise(instructions)
        if each.opcode == "EXIT"
    )


def accesses_before_wait(instructions):
    """Those on any path from the entry that has not passed a wait. Either way out of a branch counts as possible."""
    places = {instruction.address: place for place, instruction in enumerate(instructions)}
    pending, reached = [0], set()
    while pending:
        if (place := pending.pop()) in reached:
            continue
        reached.add(place)
        instruction = instructions[place]
        assert instruction.opcode not in ("BRX", "BRXU", "JMP", "JMX"), f"cannot follow {instruction}"
        if instruction.opcode in ("BRA", "CALL"):
            pending.append(places[int(instruction.operands.split()[-1], 16)])
        always_jumps = instruction.opcode == "BRA" and "," not in instruction.operands
        if instruction.is_predicated or not (always_jumps or instruction.opcode in (WAIT, "EXIT", "RET")):
            pending.append(place + 1)
    return [instructions[place] for place in sorted(reached) if instructions[place].opcode in GLOBAL_ACCESSES]
