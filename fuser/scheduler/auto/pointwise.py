"""No reduction, and memory runs the same way for every array."""

from __future__ import annotations

from dataclasses import dataclass

from fuser.ir.tensor import TensorView
from fuser.lower.context import Example, Target
from fuser.scheduler.auto.access import vector_lanes
from fuser.scheduler.auto.draft import Draft
from fuser.scheduler.auto.loops import hints_at, inline, merge_run
from fuser.scheduler.auto.segment import Segment, volume

THREADS = 128
BYTES_IN_FLIGHT = 64  # per thread
LONG_FORMULA = 200  # beyond this, unrolling only lengthens the compile


@dataclass(frozen=True)
class Pointwise:
    lanes: int
    unroll: int
    threads: int = THREADS

    def schedule(self, segment: Segment) -> Draft:
        """[blocks, unroll, threads, lanes]"""

        def tile(reference: TensorView) -> None:
            reference.split(-1, self.lanes)
            merge_run(reference, 0, len(reference.loop) - 1)
            reference.split(0, self.threads).split(0, self.unroll)
            reference.parallelize(0, "blockIdx.x").parallelize(2, "threadIdx.x")

        draft = Draft(segment)
        draft.propagate(tile)
        inline(draft, hints_at(draft.tensors, {1: "unroll", 3: "vectorize"}), apart=draft.loads)
        return draft


def choose(segment: Segment, example: Example, target: Target) -> Pointwise:
    if not segment.axes:
        return Pointwise(1, 1, 1)
    lanes = vector_lanes(segment.loads + segment.stores, segment.axes[-1], len(segment.axes) == 1, example)
    loaded = lanes * sum(load.buffer.dtype.itemsize for load in segment.loads if len(load.axes) == len(segment.axes))
    unroll = min(max(BYTES_IN_FLIGHT // max(loaded, 1), 1), 4 if lanes > 1 else 8)
    enough = 2 * target.multiprocessors * THREADS * lanes * unroll
    small = len(segment.formulas) > LONG_FORMULA or (unroll > 1 and example.at_most(volume(segment.axes), enough))
    return Pointwise(lanes, 1 if small else unroll)
