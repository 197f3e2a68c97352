"""What a call costs: time on a real device, exact counts on the emulator."""

from __future__ import annotations

import statistics
import time
from dataclasses import dataclass
from typing import Any

from fuser.ir.fusion import Fusion
from fuser.runtime import signature
from fuser.runtime.arrays import is_array
from fuser.runtime.devices.choice import check_name, emulator
from fuser.runtime.devices.cuda import Cuda
from fuser.runtime.program import Inputs, Program, planner_of

ROUNDS, CALLS = 5, 4


@dataclass(frozen=True)
class Timing:
    """`bandwidth` is the bytes of the inputs and outputs, per second."""

    seconds: float
    bandwidth: float


def profile(fusion: Fusion, inputs: Inputs, *, device: str | None = None) -> Any:
    """Run the fusion. The emulator counts its memory traffic; another device gives `.seconds` and `.bandwidth`."""
    arguments = signature.in_order(fusion, inputs)
    check_name(device)
    chosen, call, ready = Program(planner_of(fusion), device)._prepare(arguments)
    if chosen is emulator(counting=False):
        from fuser.runtime.devices.emulator import Counts

        _, call, ready = Program(planner_of(fusion), emulator(counting=True))._prepare(arguments)
        return sum((counts for counts in call(ready) if isinstance(counts, Counts)), Counts())

    def timed() -> float:
        start = time.perf_counter()
        for _ in range(CALLS):
            call(ready)
        if isinstance(chosen, Cuda):
            chosen.synchronize()
        return (time.perf_counter() - start) / CALLS

    with chosen.active():
        seconds = statistics.median([timed() for _ in range(ROUNDS + 1)][1:])
    return Timing(seconds, sum(array.nbytes for array in ready if is_array(array)) / seconds)
