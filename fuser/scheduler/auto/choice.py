"""Which scheduler takes a segment."""

from __future__ import annotations

from typing import Protocol

from fuser.lower.context import Example, Target
from fuser.scheduler.auto import crossed, normalization, pointwise, reduction, short_rows, transpose
from fuser.scheduler.auto.access import widest
from fuser.scheduler.auto.draft import Draft
from fuser.scheduler.auto.groups import Group, extent
from fuser.scheduler.auto.segment import Segment
from fuser.scheduler.auto.segmenter import Segmenter
from fuser.scheduler.auto.tiling import Tiling


class Parameters(Protocol):
    def schedule(self, segment: Segment) -> Draft: ...


def choose(segment: Segment, example: Example, target: Target) -> tuple[str, Parameters] | None:
    """The scheduler's name and its parameters, or None for a normalization that is better cut."""
    if not segment.reduced:
        tiles = transpose.choose(segment, example, target)
        return ("transpose", tiles) if tiles else ("pointwise", pointwise.choose(segment, example, target))
    rows = short_rows.choose(segment, example, target)
    if not segment.is_normalization:
        return "reduction", rows or crossed.choose(segment, example, target) or reduction.choose(
            segment, example, target
        )
    tiling = rows or normalization.choose(segment, example, target)
    return None if tiling is None else ("normalization", tiling)


def best_segment(segmenter: Segmenter, group: Group, example: Example, target: Target) -> Segment:
    """A view that merges axes, as in `x.T.reshape(-1)`, hides a transpose until they are apart again."""
    if group.reduced is None and (finer := segmenter.divided(group, group.axes)) is not group:
        segment = segmenter.segment(finer)
        # A warp that takes turns among so few runs of memory still uses a sector of each.
        interleaved = example.at_most(extent(segment.axes[-1]), widest(segment.accesses))
        if not interleaved and transpose.choose(segment, example, target):
            return segment
    return segmenter.segment(group)


def holds_rows(segment: Segment, example: Example, target: Target) -> bool:
    """Whether its rows wait on chip so cheaply that running statistics would gain nothing."""
    match choose(segment, example, target):
        case _, short_rows.ShortRows():
            return True
        case _, Tiling(keep="local", along=along):
            # A longer row leaves room for one block, whose loads and arithmetic would take turns.
            return along <= 256 or bool(segment.swept_stores)
    return False
