"""Carry one tensor's bindings to the others."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from fuser.ir.domain import LAUNCHED, IterDomain
from fuser.ir.tensor import TensorView, schedulable


def parallelize_like(reference: TensorView) -> None:
    """Copy the reference's block, thread and core bindings to the axes of other tensors that match its own."""
    spread_bindings([schedulable(reference, "parallelize_like")])


def spread_bindings(references: Sequence[TensorView]) -> None:
    """`parallelize_like` for several references whose bindings agree, in one pass over their fusion."""
    fusion, given = references[0].fusion, set(references)
    owner = {axis: tensor for tensor in fusion.tensors for axis in tensor.loop}
    matches: dict[IterDomain, list[IterDomain]] = {}
    for tensor in fusion.tensors:
        for edge in tensor.producer_edges():
            first: dict[int, IterDomain] = {}
            for axis, label in edge.match().label.items():
                if label is not None and (other := first.setdefault(label, axis)) is not axis:
                    matches.setdefault(axis, []).append(other)
                    matches.setdefault(other, []).append(axis)

    # Unbound loops spread too. In `x[:, None] - x` both axes match through `x`, and each keeps what is nearer to it.
    # They win the tie at `x`, all of which every block needs.
    loops = sorted((axis for tensor in references for axis in tensor.loop), key=lambda a: a.parallel in LAUNCHED)
    bound = {axis: axis.parallel for axis in loops}
    queue = deque(bound)
    while queue:
        axis = queue.popleft()
        for other in matches.get(axis, ()):
            if other not in bound:
                bound[other] = bound[axis]
                queue.append(other)

    # Nearest first, and after a tensor's other bindings: in `y + y.T` two of its axes match, and one must yield.
    changed = [axis for axis, how in bound.items() if how in LAUNCHED and axis in owner and owner[axis] not in given]
    for axis in changed:
        axis.parallel = "serial"
    for axis in changed:
        if owner[axis].rival(axis, bound[axis]) is None:
            axis.parallel = bound[axis]
    fusion.mark_scheduled()
