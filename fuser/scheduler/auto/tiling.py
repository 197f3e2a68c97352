"""The loops of a reduction or normalization, inner or outer."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from fuser.ir.integers import Symbol
from fuser.ir.tensor import TensorView
from fuser.scheduler.auto.draft import Draft
from fuser.scheduler.auto.formulas import Formula
from fuser.scheduler.auto.loops import hints_at, inline, merge_run, stay_outside
from fuser.scheduler.auto.segment import Segment
from fuser.scheduler.staging import rfactor

_ROWS, _ACROSS, _SERIAL, _SPLITS, _UNROLL, _ALONG, _LANES = range(1, 8)


@dataclass(frozen=True)
class Tiling:
    """A block has `across` threads over the kept axes and `along` over the reduced ones.

    With a `chunk`, several blocks share the reduced axes, each loading that many times.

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
    chunk: int = 0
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
            reference.split(kept, self.along).split(kept, self.unroll).split(kept, self.chunk or 1)
            if self.chunk:
                reference.reorder({kept: kept + 1})
            merge_run(reference, 0, kept if self.across else kept - 1)
            if self.across:
                reference.split(0, self.across)
            reference.split(0, self.rows)

        shared = segment.held()[0] if self.keep == "shared" else []
        draft = Draft(segment, () if self.keep == "local" else segment.swept_except(shared), shared)
        draft.propagate(tile, {0: "blockIdx.x", _SPLITS: "blockIdx.y", _ACROSS: across, _ALONG: along})
        stay_outside(draft, _SERIAL)
        places = {_ROWS if self.rows > 1 else _UNROLL: "unroll", _LANES: "vectorize"}
        hints = hints_at(draft.tensors, places)
        if self.keep != "local" and self.unroll > 1:  # each batch of loads is folded first, which keeps long sums short
            moved = [_UNROLL, _LANES] if self.inner else [_UNROLL]
            hints |= hints_at([rfactor(reduction, moved) for reduction in draft.reductions], places)
        inline(draft, hints, apart=draft.loads)
        return draft


@dataclass(frozen=True)
class TilingOnCores:
    """The lanes run along `axis`. If that is kept, a core takes a `strip` of vectors down the reduced axes, or one
    of that many equal `strips`.

    `batch` terms are folded on their own first. With a `chunk`, cores share the first reduced axis, that many batches
    or rows each, and otherwise the kept axes. `streams` rows or batches are read side by side.
    Of the formulas that several passes of a normalization need, only the `held` ones are computed just once.
    """

    lanes: int
    batch: int
    strip: int
    chunk: int
    axis: Symbol = field(repr=False)
    strips: int = 0
    streams: int = 1
    held: tuple[Formula, ...] = field(default=(), repr=False)

    def schedule(self, segment: Segment) -> Draft:
        """[kept, reduced..., batch, lanes] along rows, and [kept, reduced..., strip, batch, lanes] down columns."""
        draft = Draft(segment, segment.swept_except(self.held))
        inner, kept = self.axis in segment.reduced, len(segment.kept) + 1
        batched = self.batch > 1

        def tile(reference: TensorView) -> None:
            reference.reorder({draft.axes.index(self.axis) + 1: -1}).split(-1, self.lanes)
            if inner and batched:
                reference.split(-2, self.batch)
            elif not inner:
                reference.split(-2, self.strips or self.strip, inner=not self.strips).reorder({-3: kept - 1})
                reference.split(-3, self.batch).reorder({-3: -2})
            merge_run(reference, 0, kept)
            if self.streams > 1:
                reference.split(-3, self.streams).reorder({-3: -2})
            if self.chunk:
                reference.split(1, self.chunk).reorder({1: 0})

        draft.propagate(tile, {0: "cores"})
        stay_outside(draft, 2 if self.chunk else 1)
        places = {-1: "vectorize"} if inner and self.streams == 1 else {-1: "vectorize", -2: "unroll"}
        hints = hints_at(draft.tensors, places)
        for reduction in draft.reductions:
            if inner or batched:
                hints |= hints_at([rfactor(reduction, [-3 if self.streams > 1 else -2])], places)
            serial = [
                p
                for p, axis in enumerate(reduction.loop[:-1])
                if axis.kind == "reduction" and axis.parallel == "serial"
            ]
            if inner and serial:  # each lane keeps its own total to the end
                hints |= hints_at([rfactor(reduction, serial)], places)
        inline(draft, hints, apart=())
        return draft
