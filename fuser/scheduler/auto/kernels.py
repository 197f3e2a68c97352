"""From an unscheduled fusion to its kernels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Protocol

from fuser.errors import ScheduleError
from fuser.ir.fusion import Fusion
from fuser.lower.context import Example, Interface, Target
from fuser.lower.kernel import Kernel
from fuser.lower.pipeline import lower
from fuser.scheduler.auto import normalization, pointwise, reduction, transpose
from fuser.scheduler.auto.cleanup import clean, refine_views
from fuser.scheduler.auto.draft import Draft
from fuser.scheduler.auto.groups import Group
from fuser.scheduler.auto.segment import Segment
from fuser.scheduler.auto.segmenter import Segmenter
from fuser.scheduler.auto.statistics import find_centred, fold_running
from fuser.scheduler.auto.tiling import Tiling


class Parameters(Protocol):
    def schedule(self, segment: Segment) -> Draft: ...


@dataclass(frozen=True)
class Scheduled:
    """`operations` names the user's tensors that the kernel computes."""

    scheduler: str
    parameters: str
    operations: tuple[str, ...]
    kernel: Kernel


def schedule_automatically(
    fusion: Fusion, interface: Interface, free_slot: int, example: Example, target: Target
) -> list[Scheduled]:
    """The kernels, in the order in which they run. Arrays between them get the slots from `free_slot` on."""
    private = fusion.copy()
    twins = zip(fusion.tensors, private.tensors, strict=True)
    interface = Interface(
        {new: interface.inputs[old] for old, new in twins if old in interface.inputs}, interface.outputs
    )

    def segmented() -> Segmenter:
        clean(private)
        return Segmenter(private, interface, free_slot, example, lambda s: _choose(s, example, target) is not None)

    refine_views(private, example)
    segmenter = segmented()
    if centred := [] if target.is_cpu else find_centred(private):
        fast = {
            m.anchor
            for g in segmenter.groups()
            if _in_registers(segmenter, g, example, target)
            for m in g.members.values()
        }
        slow = [found for found in centred if found.total not in fast]
        for found in slow:
            fold_running(private, found)
        segmenter = segmented() if slow else segmenter

    kernels: list[Scheduled] = []
    pending = segmenter.groups()[::-1]
    while pending:
        group = pending.pop()
        try:
            kernels.append(_build(segmenter.segment(group), len(kernels), example, target))
        except ScheduleError:  # a limit of the chip, which no single anchor can reach
            if len(group.members) == 1:
                raise
            pending += segmenter.apart(group)[::-1]
    return kernels


def _choose(segment: Segment, example: Example, target: Target) -> tuple[str, Parameters] | None:
    if not segment.reduced:
        tiles = transpose.choose(segment, example, target)
        return ("transpose", tiles) if tiles else ("pointwise", pointwise.choose(segment, example, target))
    if not segment.is_normalization:
        return "reduction", reduction.choose(segment, example, target)
    tiling = normalization.choose(segment, example, target)
    return None if tiling is None else ("normalization", tiling)


def _in_registers(segmenter: Segmenter, group: Group, example: Example, target: Target) -> bool:
    chosen = _choose(segmenter.segment(group), example, target) if group.reduced else None
    return chosen is not None and isinstance(chosen[1], Tiling) and chosen[1].keep == "local"


def _build(segment: Segment, number: int, example: Example, target: Target) -> Scheduled:
    chosen = _choose(segment, example, target)
    if chosen is None:
        raise ScheduleError("no scheduler takes this segment")
    name, parameters = chosen
    draft = parameters.schedule(segment)
    kernel = lower(f"{name}_{number}", draft.fusion, draft.interface, example, target)
    computed = (formula.origin.name for formula in segment.formulas if formula.operands and not formula.array)
    return Scheduled(name, repr(parameters), tuple(dict.fromkeys(computed)), kernel)
