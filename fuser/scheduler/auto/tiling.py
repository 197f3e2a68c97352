"""The loops of a reduction or normalization, inner or outer."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from fuser.ir.tensor import TensorView
from fuser.scheduler.auto.draft import Draft
from fuser.scheduler.auto.loops import hints_at, inline, merge_run
from fuser.scheduler.auto.segment import Segment
from fuser.scheduler.staging import rfactor

_ROWS, _ACROSS, _SPLITS, _UNROLL, _ALONG, _LANES = 1, 2, 4, 5, 6, 7


@dataclass(frozen=True)
class Tiling:
    """A block has `across` threads over the kept axes and `along` over the reduced ones; `splits` blocks share those.

    Memory, the lanes and threadIdx.x run along a reduced axis if `inner`, else along a kept one. `across` is 0 where
    the threads are just the last kept axis. A thread loads `rows` times `unroll` vectors before it uses one.
    `keep` says where a row waits between the passes of a normalization; in "global" memory it is read again.
    """

    inner: bool
    lanes: int
    across: int
    along: int
    unroll: int
    rows: int = 1
    splits: int = 1
    keep: Literal["local", "shared", "global"] = "global"

    def schedule(self, segment: Segment) -> Draft:
        """[blocks, rows, across, serial, splits, unroll, along, lanes]"""
        kept, reduced = len(segment.kept) + 1, len(segment.reduced)
        across, along = ("threadIdx.y", "threadIdx.x") if self.inner else ("threadIdx.x", "threadIdx.y")

        def tile(reference: TensorView) -> None:
            last = -1 if self.inner else kept - 1
            reference.split(last, self.lanes)
            if not self.inner:
                reference.reorder({kept: -1})
            merge_run(reference, kept, reduced)
            reference.split(kept, self.along).split(kept, self.unroll).split(kept, self.splits)
            merge_run(reference, 0, kept if self.across else kept - 1)
            if self.across:
                reference.split(0, self.across)
            reference.split(0, self.rows)
            reference.parallelize(0, "blockIdx.x").parallelize(_SPLITS, "blockIdx.y")
            reference.parallelize(_ACROSS, across).parallelize(_ALONG, along)

        draft = Draft(segment, self.keep != "local", segment.held()[0] if self.keep == "shared" else ())
        draft.propagate(tile)
        places = {_ROWS if self.rows > 1 else _UNROLL: "unroll", _LANES: "vectorize"}
        hints = hints_at(draft.tensors, places)
        if self.keep != "local" and self.unroll > 1:  # each batch of loads is folded first, which keeps long sums short
            moved = [_UNROLL, _LANES] if self.inner else [_UNROLL]
            hints |= hints_at([rfactor(reduction, moved) for reduction in draft.reductions], places)
        inline(draft, hints, apart=draft.loads)
        return draft
