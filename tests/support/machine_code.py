"""What a kernel compiles to: the instructions that a GPU would run, read without one."""

import functools
import re
import subprocess
import tempfile
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from fuser.runtime.devices.nvrtc import compile_cubin

# An address, perhaps a predicate, then the opcode with its modifiers.
_INSTRUCTION = re.compile(r"^\s*/\*[0-9a-f]+\*/\s+(?:@!?\w+\s+)?([A-Z][\w.]*)", re.MULTILINE)


@dataclass(frozen=True)
class MachineCode:
    """Counts are of instructions in the listing, not of how often each one runs."""

    sass: str = field(repr=False)
    registers: int
    spill_bytes: int
    stack_bytes: int
    opcodes: Counter  # with their modifiers, such as "LDG.E.128.CONSTANT"

    def count(self, mnemonic):
        """How many instructions have this opcode, or this opcode with more modifiers."""
        return sum(count for opcode, count in self.opcodes.items() if f"{opcode}.".startswith(f"{mnemonic}."))

    @property
    def load_widths(self):
        """How many global loads there are of each size in bytes."""
        return self._widths("LDG")

    @property
    def store_widths(self):
        """How many global stores there are of each size in bytes."""
        return self._widths("STG")

    @property
    def uses_local_memory(self):
        return bool(self.stack_bytes or self.count("LDL") or self.count("STL"))

    @property
    def divides_integers(self):
        """Whether an integer is divided by a run-time value; division by a constant is a multiplication.

        The hardware cannot divide: ptxas calls a routine, or takes the reciprocal of the divisor rounded up to a float.
        """
        rounds_up = any(re.fullmatch(r"U?I2FP?\..*RP", opcode) for opcode in self.opcodes)
        calls_routine = re.search(r"__cuda_sm\w+_(div|rem)_[su]\d+", self.sass)
        return bool(calls_routine or (rounds_up and self.count("MUFU.RCP")))

    def _widths(self, mnemonic):
        widths = Counter()
        for opcode, count in self.opcodes.items():
            if opcode.partition(".")[0] == mnemonic:
                bits = re.search(r"\.[SU]?(8|16|64|128|256)\b", opcode)
                widths[int(bits[1]) // 8 if bits else 4] += count
        return widths


@functools.cache
def machine_code(source, architecture="sm_90"):
    from cuda.pathfinder import find_nvidia_binary_utility

    nvdisasm = find_nvidia_binary_utility("nvdisasm")
    assert nvdisasm, 'nvdisasm is missing; run `pip install -e ".[dev]"`'
    cubin = compile_cubin(source, architecture)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.cubin")
        path.write_bytes(cubin.image)
        sass = subprocess.check_output([nvdisasm, "--print-code", path], text=True)
    opcodes = Counter(_INSTRUCTION.findall(sass))
    return MachineCode(sass, cubin.registers, cubin.spill_bytes, cubin.stack_bytes, opcodes)
