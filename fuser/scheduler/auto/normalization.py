"""Reductions whose results are used along the reduced axes again, so that one block must have all of a row."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from fuser.lower.context import WARP, Example, Target, round_up
from fuser.scheduler.auto.loops import ceil_div
from fuser.scheduler.auto.reduction import SMALL, Shape, along_rows, describe, down_columns
from fuser.scheduler.auto.segment import Segment
from fuser.scheduler.auto.tiling import Tiling

# A thread's registers for its part of a row: up to 256 threads, few enough for several blocks on a multiprocessor.
ROW_BYTES = {256: 128, 512: 256}
SECTOR_BYTES = 32


def choose(segment: Segment, example: Example, target: Target) -> Tiling | None:
    """None where so few blocks would leave the chip idle that separate kernels are faster."""
    held = [sum(formula.dtype.itemsize for formula in formulas) for formulas in segment.held()]
    sizes = max(held), held[0], target.shared_bytes, len(segment.reduced)
    return example.ask(_tiling, *sizes, *describe(segment, example, target))


def _tiling(most_held: int, first_held: int, shared_bytes: int, reduced_axes: int, *fields: int) -> Tiling | None:
    shape = Shape(*fields)

    def per_thread(tiling: Tiling) -> int:
        return round_up(shape.batches(tiling)) * tiling.unroll * tiling.rows * tiling.lanes

    def threads(tiling: Tiling) -> int:
        return tiling.along * (tiling.across or round_up(ceil_div(shape.last, shape.lanes)))

    def worthwhile(tiling: Tiling) -> bool:
        one_row = shape.inner and reduced_axes == 1
        fills = shape.blocks(tiling) >= shape.multiprocessors
        return fills or (shape.reduced if one_row else shape.kept * shape.reduced) <= SMALL

    for most, row_bytes in ROW_BYTES.items():
        for tiling in _candidates(shape, most):
            if threads(tiling) <= 512 and per_thread(tiling) * most_held <= row_bytes and worthwhile(tiling):
                return replace(tiling, keep="local")
    for tiling in _candidates(shape, 512):
        exact = shape.batches(tiling) * tiling.unroll * tiling.rows * tiling.lanes
        partials = 2048 if shape.inner else 32 * 1024  # room for the threads' own
        if first_held and exact * threads(tiling) * first_held + partials <= shared_bytes and worthwhile(tiling):
            return replace(tiling, keep="shared")
    tiling = next(_candidates(shape, 512))
    return tiling if worthwhile(tiling) else None


def _candidates(shape: Shape, threads: int) -> Iterator[Tiling]:
    """For columns, ever narrower strips of them, which hold less and make more blocks, down to one sector."""
    if shape.inner:
        yield along_rows(shape, threads)
        return
    narrowest = max(SECTOR_BYTES // (shape.lanes * shape.itemsize), 1) if shape.lanes > 1 else WARP
    for across in (WARP, WARP // 4, WARP // 16):
        if across >= narrowest:
            yield down_columns(shape, across, threads)
