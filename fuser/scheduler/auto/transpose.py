"""No reduction, but some arrays run across the others: those pass through tiles in shared memory."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import takewhile

from fuser.ir.integers import Symbol
from fuser.ir.tensor import TensorView
from fuser.lower.context import Example, Target
from fuser.scheduler.auto.access import vector_lanes, widest
from fuser.scheduler.auto.draft import Draft
from fuser.scheduler.auto.groups import extent
from fuser.scheduler.auto.loops import hints_at, inline, merge_run, power_of_two
from fuser.scheduler.auto.segment import Access, Segment, own_order, step_along, volume

THREADS = 128
EDGE_BYTES = 128  # a tile's row is one line of the cache, and covers each bank once
CPU_EDGE = 128  # rows long enough to stream, in a tile that the second cache holds
MOST_TILES = 8


@dataclass(frozen=True)
class Transpose:
    """A tile is `height` along the axes `down`, which the `crossing` accesses follow, and `width` along `across`."""

    height: int
    width: int
    lanes: int
    down: tuple[Symbol, ...] = field(repr=False)
    across: tuple[Symbol, ...] = field(repr=False)
    crossing: tuple[Access, ...] = field(repr=False)

    def schedule(self, segment: Segment) -> Draft:
        """[blocks, unroll, threads, lanes], where the last three walk a tile by rows, or by columns if crossing."""
        loads = [access.formula for access in self.crossing if access in segment.loads]
        draft = Draft(segment, shared=loads, staged=self.crossing)
        places = {axis: place for place, axis in enumerate(draft.axes, 1)}
        others = [axis for axis in draft.axes if axis not in self.down + self.across]

        def tile(reference: TensorView, by_columns: bool) -> None:
            reference.reorder([0, *(places[axis] for axis in (*others, *self.down, *self.across))])
            merge_run(reference, 0, len(others) + 1)
            merge_run(reference, 1, len(self.down))
            merge_run(reference, 2, len(self.across))
            reference.split(2, self.width).split(1, self.height).reorder({3: 2})
            merge_run(reference, 0, 3)
            reference.reorder([0, 2, 1] if by_columns else [0, 1, 2])
            reference.split(2, self.lanes).merge(1).split(1, THREADS)

        copies = list(draft.copies.values())
        crossing = {*copies, *(edge.producer for copy in copies for edge in copy.producer_edges())}
        crossing.update(draft.stores[access] for access in self.crossing if access in draft.stores)
        bindings = {0: "blockIdx.x", 2: "threadIdx.x"}
        draft.propagate(lambda t: tile(t, by_columns=True), bindings, (t for t in draft.tensors if t in crossing))
        draft.propagate(lambda t: tile(t, by_columns=False), bindings, (t for t in draft.tensors if t not in crossing))
        inline(draft, hints_at(draft.tensors, {1: "unroll", 3: "vectorize"}), apart=draft.loads)
        return draft


@dataclass(frozen=True)
class TransposeOnCores:
    """A square tile of `edge` is turned in blocks of `side` by `lanes`, each within registers."""

    edge: int
    side: int
    lanes: int
    down: Symbol = field(repr=False)
    crossing: tuple[Access, ...] = field(repr=False)

    def schedule(self, segment: Segment) -> Draft:
        """[cores, block row, row, block column, lanes], in another order for what crosses."""
        loads = [access.formula for access in self.crossing if access in segment.loads]
        draft = Draft(segment, shared=loads, staged=self.crossing)
        turned = list(draft.copies.values())
        crossing = [edge.producer for copy in turned for edge in copy.producer_edges()]
        crossing += [draft.stores[access] for access in self.crossing if access in draft.stores]

        def tile(reference: TensorView) -> None:
            reference.reorder({draft.axes.index(self.down) + 1: -2})
            reference.split(-2, self.side).split(-3, self.edge // self.side)
            reference.split(-1, self.lanes).split(-2, self.edge // self.lanes).reorder({-3: -5})
            merge_run(reference, 0, len(reference.loop) - 4)

        draft.propagate(tile, {0: "cores"})
        for tensor in turned:
            tensor.reorder([0, 3, 1, 2, 4])
        for tensor in crossing:
            tensor.reorder([0, 3, 1, 4, 2])
        hints = hints_at(draft.tensors, {4: "vectorize"}) | hints_at(turned + crossing, {3: "unroll"})
        inline(draft, hints, apart=())
        return draft


def choose(segment: Segment, example: Example, target: Target) -> Transpose | TransposeOnCores | None:
    """None unless an array that is as large as a tile runs along another axis than the last."""
    if len(segment.axes) < 2:
        return None
    last, accesses = segment.axes[-1], segment.loads + segment.stores
    orders = {
        access: order
        for access in accesses
        if access in segment.stores or not access.formula.operands
        if (order := own_order(access, segment.axes, example)) and last in order[:-1]
        if step_along(access.offset, order[-1], example) * access.buffer.dtype.itemsize < 32
    }
    if not orders:
        return None
    order = next(iter(orders.values()))
    crossing = tuple(access for access in orders if orders[access][-1] is order[-1])[:MOST_TILES]
    if target.is_cpu:
        side = min(max(target.vector_bytes // widest(crossing), 2), 8)
        edge = CPU_EDGE if sum(access.buffer.dtype.itemsize for access in crossing) <= 8 else CPU_EDGE // 2
        if example.at_most(extent(last), 4 * side - 1) or example.at_most(extent(order[-1]), 4 * side - 1):
            return None
        return TransposeOnCores(edge, side, 2 * side, order[-1], crossing)
    across = _tail(segment.axes, [order[-1]])
    down = _tail(order, across)
    edge = min(max(EDGE_BYTES // widest(crossing), 16), 64)
    height, width = example.ask(_tile_shape, volume(down), volume(across), edge)
    others = [access for access in accesses if access not in crossing]
    lanes = min(vector_lanes(crossing, down[-1], False, example), vector_lanes(others, last, False, example))
    lanes = lanes if height == width else 1  # no padding frees vectors in a narrow tile of bank conflicts
    return Transpose(height, width, lanes, down, across, crossing)


def _tail(axes: Sequence[Symbol], stop: Sequence[Symbol]) -> tuple[Symbol, ...]:
    return tuple(takewhile(lambda axis: axis not in stop, reversed(axes)))[::-1]


def _tile_shape(rows: int, columns: int, edge: int) -> tuple[int, int]:
    """Square, unless one side is so short that the other must make up the area."""
    narrow = edge if min(rows, columns) > edge // 4 else max(power_of_two(min(rows, columns)), 4)
    return (narrow, edge * edge // narrow) if rows < columns else (edge * edge // narrow, narrow)
