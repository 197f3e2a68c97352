"""Make one loop, with one binding, of the axes that inlining has shared."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass

from fuser.errors import ScheduleError
from fuser.ir.domain import LAUNCHED, IterDomain
from fuser.ir.fusion import Fusion
from fuser.ir.tensor import TensorView

# Where the axes of one loop disagree, the later binding wins; two launched dimensions are an error.
_STRENGTH = {"serial": 0, "unroll": 1, "vectorize": 2} | dict.fromkeys(LAUNCHED, 3)


@dataclass(eq=False)
class _Loop:
    """`binder` is the tensor whose axis gave the binding."""

    axes: list[IterDomain]
    tensors: set[TensorView]
    binding: str
    binder: TensorView


def unite_loops(fusion: Fusion) -> dict[IterDomain, IterDomain]:
    """Give all the axes of each shared loop one binding, and return a representative for each.

    A tensor that leaves a loop unbound stops short of it, if its consumers cannot run it as one.
    """
    loops = {axis: _Loop([axis], {tensor}, axis.parallel, tensor) for tensor in fusion.tensors for axis in tensor.loop}
    theirs: dict[IterDomain, list[IterDomain]] = {}
    for tensor in reversed(fusion.tensors):
        for position, axis in enumerate(tensor.loop[: tensor.inline_position]):
            outer = dict.fromkeys(loops[other] for other in theirs.get(axis, ()))
            if axis.parallel not in LAUNCHED and _are_rivals(outer):
                tensor.inline_position = position
                break
            for loop in outer:
                _join(loops[axis], loop, loops)
        for edge in tensor.producer_edges():
            if position := edge.producer.inline_position:
                for ours, place in zip(edge.producer.loop, edge.match().shared_loops(position), strict=False):
                    theirs.setdefault(ours, []).append(tensor.loop[place])
    for axis, loop in loops.items():
        axis.parallel = loop.binding
    return {axis: loop.axes[0] for axis, loop in loops.items()}


def _are_rivals(loops: Collection[_Loop]) -> bool:
    """Whether, as one, they would have two launched dimensions, or give one to two loops of a tensor."""
    launched = [loop for loop in loops if loop.binding in LAUNCHED]
    if len({loop.binding for loop in launched}) > 1:
        return True
    return any(one is not other and not one.tensors.isdisjoint(other.tensors) for one in launched for other in loops)


def _join(one: _Loop, other: _Loop, loops: dict[IterDomain, _Loop]) -> None:
    if one.binding != other.binding and one.binding in LAUNCHED and other.binding in LAUNCHED:
        raise ScheduleError(
            f"{one.binder.mention} binds a loop to {one.binding} and {other.binder.mention} binds it to "
            f"{other.binding}; inlining made these one loop, so give both the same binding, or inline less"
        )
    if one is not other:
        stronger = max(one, other, key=lambda loop: _STRENGTH[loop.binding])
        small, large = sorted((one, other), key=lambda loop: len(loop.axes))
        large.binding, large.binder = stronger.binding, stronger.binder
        large.axes += small.axes
        large.tensors |= small.tensors
        loops.update(dict.fromkeys(small.axes, large))
