"""Reductions whose results feed only work on the kept axes: inner, outer and full."""

from __future__ import annotations

from dataclasses import dataclass, replace

from fuser.ir.integers import Index
from fuser.lower.context import WARP, Example, Target
from fuser.scheduler.auto.access import SECTOR_BYTES, cost, cpu_lanes, vector_lanes, widest
from fuser.scheduler.auto.groups import extent
from fuser.scheduler.auto.loops import ceil_div, power_of_four, power_of_two
from fuser.scheduler.auto.segment import Segment, volume
from fuser.scheduler.auto.tiling import Tiling, TilingOnCores

BLOCKS_PER_MULTIPROCESSOR = 4  # enough loads in flight to cover the latency of memory
SMALL = 1 << 18  # elements that take no longer than to pass results between blocks or kernels would
FEWEST_TERMS = 32  # behind a block's partial result, so that those add little traffic
SHORT_REDUCTION = 8  # this few terms are left to one thread
STRIP_BYTES = 16 * 1024  # of a CPU's accumulators, which the first cache holds
TASK_ELEMENTS = 32 * 1024  # enough for a core to repay handing in a partial result
STREAMS = 4  # a core fetches several runs of memory faster than one
LONGEST_BATCH = 128  # terms in one running float32 total


@dataclass(frozen=True)
class Shape:
    """What the heuristics know. `last` is the extent of the axis that memory runs along."""

    kept: int
    reduced: int
    last: int
    inner: int
    lanes: int
    itemsize: int
    multiprocessors: int

    def blocks(self, tiling: Tiling) -> int:
        vectors = self.kept if self.inner else ceil_div(self.kept, self.lanes)
        return ceil_div(vectors, (tiling.across or ceil_div(self.last, self.lanes)) * tiling.rows)

    def batches(self, tiling: Tiling) -> int:
        """How many times a block's threads load, if it has the reduced axes to itself."""
        return ceil_div(self.reduced, tiling.along * tiling.unroll * (self.lanes if self.inner else 1))


def describe(segment: Segment, example: Example, target: Target) -> tuple[Index, ...]:
    """The fields of `Shape`, as sizes to ask about."""
    last = segment.axes[-1]
    inner, accesses = last in segment.reduced, segment.accesses
    alone = len(segment.reduced if inner else segment.kept) == 1
    lanes = vector_lanes(accesses, last, alone, example)
    sizes = volume(segment.kept), volume(segment.reduced), extent(last)
    return *sizes, inner, lanes, widest(accesses), target.multiprocessors


def choose(segment: Segment, example: Example, target: Target) -> Tiling | TilingOnCores:
    if target.is_cpu:
        return _share_among_cores(segment, example, target)
    return example.ask(_tiling, *describe(segment, example, target))


def _tiling(*fields: int) -> Tiling:
    shape = Shape(*fields)
    tiling = along_rows(shape, 256) if shape.inner else down_columns(shape, WARP, 256)
    sizes = shape.blocks(tiling), shape.batches(tiling), shape.kept, shape.reduced
    return replace(tiling, chunk=chunk_of_batches(*sizes, shape.multiprocessors))


def chunk_of_batches(blocks: int, batches: int, kept: int, reduced: int, multiprocessors: int) -> int:
    """The batches for one block, or 0 if the `blocks` over the kept axes are enough."""
    if kept * reduced <= SMALL or (batches < 16 and blocks >= multiprocessors):
        return 0
    wanted = ceil_div(BLOCKS_PER_MULTIPROCESSOR * multiprocessors, blocks)
    chunk = power_of_four(max(batches // (2 * wanted), ceil_div(FEWEST_TERMS * batches, reduced)))
    return chunk if wanted > 1 and chunk < batches else 0


def along_rows(shape: Shape, most_threads: int) -> Tiling:
    """Threads along the row. A row that is shorter than a warp shares one with others, and gets unrolled with them."""
    unroll = 4 if shape.lanes > 1 else 8
    vectors = ceil_div(shape.reduced, shape.lanes)
    # A quarter of a warp covers whole sectors only if the rows begin on one.
    fewest = WARP // 4 if shape.lanes > 1 and shape.reduced * shape.itemsize % SECTOR_BYTES == 0 else WARP
    if vectors <= (WARP // 4 if shape.lanes > 1 else WARP):
        along = (2 if vectors <= 2 else 8) if shape.lanes > 1 else max(power_of_two(vectors), 4)
        return Tiling(True, shape.lanes, 128 // along, along, unroll=1, rows=unroll // 2)
    enough = (threads for threads in (WARP // 4, WARP, 128, 256) if threads >= fewest and threads * unroll >= vectors)
    along = next(enough, most_threads)
    if shape.lanes > 4 and 2 * vectors <= along * unroll == WARP:  # as 128 halves would leave every other load idle
        along //= 2
    return Tiling(True, shape.lanes, max(128 // along, 1), along, unroll)


def down_columns(shape: Shape, across: int, threads: int) -> Tiling:
    """Threads along the kept axis, where memory runs, and the rest of the block down the reduced ones."""
    unroll = 4 if shape.lanes > 1 else 8
    if shape.reduced <= SHORT_REDUCTION:
        return Tiling(False, shape.lanes, 128, 1, unroll)
    vectors = ceil_div(shape.last, shape.lanes)
    if shape.lanes > 1 and shape.kept == shape.last:
        # A block of unknown size gets the registers and shared memory of the largest, which vectors cannot afford.
        across = next((narrow for narrow in (2, 8, 16) if vectors <= narrow <= across), across)
    elif vectors < across:  # a warp then runs on from one row into the next
        return Tiling(False, shape.lanes, 0, threads // (2 if vectors <= 2 else 8 if vectors <= 8 else WARP), unroll)
    return Tiling(False, shape.lanes, across, threads // across, unroll)


def on_cores(segment: Segment, example: Example, target: Target, strip_bytes: int) -> TilingOnCores:
    """Each core has whole rows, or whole strips of columns."""
    axis, lanes = cpu_lanes(segment, example, target)
    if axis in segment.reduced:
        short = example.at_most(extent(axis), LONGEST_BATCH * lanes)
        return TilingOnCores(lanes, 1 if short else LONGEST_BATCH, 0, 0, axis)
    if axis is not segment.axes[-1]:  # what lies between two lanes must still be in the cache for its own turn
        strip_bytes //= 16
    if example.at_most(volume(segment.reduced), SHORT_REDUCTION):  # as many streams as a processor follows
        return TilingOnCores(lanes, 1, 1, 0, axis)
    strip = max(strip_bytes // (lanes * widest(segment.accesses)), 1)
    return TilingOnCores(lanes, 1 if example.at_most(extent(segment.reduced[-1]), 15) else STREAMS, strip, 0, axis)


def _share_among_cores(segment: Segment, example: Example, target: Target) -> TilingOnCores:
    tiling, alone = on_cores(segment, example, target, STRIP_BYTES), len(segment.reduced) == 1
    inner = tiling.axis in segment.reduced
    waits_for_memory = inner and alone and len(segment.loads) == 1 and cost(segment) <= STREAMS
    if waits_for_memory and not example.at_most(extent(tiling.axis), 1023):
        tiling = (
            tiling
            if example.at_most(volume(segment.axes), 4 * SMALL)
            else replace(tiling, lanes=tiling.lanes // 2, streams=STREAMS)
        )
    step = tiling.batch * (tiling.lanes * tiling.streams if inner else 1) if alone else 1
    sizes = volume(segment.kept), volume(segment.reduced), extent(segment.reduced[0]), extent(tiling.axis)
    width = 0 if inner else tiling.strip * tiling.lanes
    if not inner and tiling.strip > 1:
        tiling = replace(tiling, strips=example.ask(_strips, extent(tiling.axis), width))
    return replace(tiling, chunk=example.ask(_chunk, *sizes, step, width, target.multiprocessors))


def _strips(columns: int, width: int) -> int:
    return power_of_two(ceil_div(columns, width))


def _chunk(kept: int, reduced: int, first: int, along: int, step: int, strip: int, cores: int) -> int:
    """The steps along the first reduced axis for one core, or 0 if the kept axes alone have enough for all."""
    tasks = kept // along * ceil_div(along, strip) if strip and along else kept
    if tasks >= cores or kept * reduced <= 2 * TASK_ELEMENTS:
        return 0
    terms = reduced // first * step
    chunk = power_of_four(max(ceil_div(TASK_ELEMENTS, kept * terms), ceil_div(4 * FEWEST_TERMS, terms)))
    chunk = min(chunk, LONGEST_BATCH // 2) if strip else chunk
    return chunk if ceil_div(first, chunk * step) > tasks else 0
