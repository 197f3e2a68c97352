"""The place of an element along an axis, as an index expression and as a tensor."""

from __future__ import annotations

from fuser.ir.domain import Domain, axis_of
from fuser.ir.dtypes import INT64
from fuser.ir.fusion import Fusion
from fuser.ir.integers import Index
from fuser.ir.operations import Iota, coordinate
from fuser.ir.tensor import TensorView


def coordinate_in(axis: int, extent: Index) -> Index:
    """The index along an axis of this extent. A broadcast axis has no coordinate."""
    return 0 if extent == 1 else coordinate(axis)


def positions(fusion: Fusion, size: Index, axis: int, rank: int) -> TensorView:
    """0, 1, 2, ... along one axis of so many, and broadcast along the others."""
    domain = Domain.of(axis_of(size if other == axis else 1) for other in range(rank))
    return fusion.define(Iota(coordinate_in(axis, size)), domain, INT64)
