"""The steps that the schedulers have in common."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from fuser.ir.domain import IterDomain
from fuser.ir.tensor import TensorView
from fuser.scheduler.auto.draft import Draft
from fuser.scheduler.inlining import inline_most

Hints = dict[IterDomain, str]


def merge_run(tensor: TensorView, first: int, count: int) -> None:
    for _ in range(count - 1):
        tensor.merge(first)


def hints_at(tensors: Iterable[TensorView], places: Mapping[int, str]) -> Hints:
    return {tensor.loop[place]: how for tensor in tensors for place, how in places.items()}


def stay_outside(draft: Draft, place: int) -> None:
    """Keep work on the kept axes out of the loop over the reduced ones: inlining stops at an unrolled loop."""
    for tensor in draft.unswept:
        tensor.parallelize(place, "unroll")


def inline(draft: Draft, hints: Hints, apart: Iterable[TensorView]) -> None:
    """Inline everything as deep as it goes, and give each loop its hint.

    The tensors `apart` get theirs first, which keeps them out of those loops: all their loads are then in flight
    before the first is used.
    """
    _bind(apart, hints)
    inline_most(draft.fusion)
    _bind(draft.tensors, hints)


def _bind(tensors: Iterable[TensorView], hints: Hints) -> None:
    for tensor in tensors:
        for place, axis in enumerate(tensor.loop):
            if axis in hints:
                tensor.parallelize(place, hints[axis])
