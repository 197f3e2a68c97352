"""What defines a tensor. Every operation is one of these few kinds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from fuser.ir.integers import Index, Symbol, index_symbol
from fuser.ir.simplify import Condition

if TYPE_CHECKING:
    from fuser.ir.tensor import TensorView

DType: TypeAlias = "np.dtype[Any]"


@dataclass(frozen=True)
class Constant:
    """A literal. It is held as bytes so that 0.0 and -0.0 differ, and NaN equals itself."""

    data: bytes
    dtype: DType

    @staticmethod
    def of(value: Any, dtype: DType) -> Constant:
        return Constant(np.array(value, dtype).tobytes(), np.dtype(dtype))

    @property
    def value(self) -> Any:
        return np.frombuffer(self.data, self.dtype)[0]


Operand: TypeAlias = "TensorView | Constant"


def coordinate(axis: int) -> Symbol:
    """Stands for a tensor's index along that root axis."""
    return index_symbol(f"#{axis}")


def looked_up(place: int) -> Symbol:
    """Stands for the value of a read's lookup."""
    return index_symbol(f"${place}")


@dataclass(frozen=True)
class Input:
    """An argument of the call: an array, or a number."""


@dataclass(frozen=True)
class Iota:
    """The value of an expression in sizes and the tensor's own coordinates."""

    value: Index


@dataclass(frozen=True)
class Elementwise:
    """A primitive of the operands, each first cast to its entry of `dtypes`. Tensor operands have the result's rank."""

    primitive: str
    operands: tuple[Operand, ...]
    dtypes: tuple[DType, ...]


@dataclass(frozen=True)
class Reduction:
    """Folds the operand, cast to the result's dtype, with a binary primitive along the root's reduction axes."""

    primitive: str
    operand: TensorView
    identity: Constant


@dataclass(frozen=True)
class Lookup:
    """An integer tensor, of the result's rank, whose values index an axis of length `extent`, from either end."""

    indices: TensorView
    extent: Index


@dataclass(frozen=True)
class Read:
    """The operand's element at `index`, or `fill` where the mask fails: every kind of data movement.

    `index` has one expression per axis of the operand, in the result's coordinates and its lookups. `pairs` lists
    the (operand axis, root axis) that are one and the same, which schedules can follow.
    """

    label: str
    operand: TensorView
    index: tuple[Index, ...]
    pairs: tuple[tuple[int, int], ...]
    mask: tuple[Condition, ...] = ()
    fill: Constant | None = None
    lookups: tuple[Lookup, ...] = ()


Operation: TypeAlias = Input | Iota | Elementwise | Reduction | Read


def operands(operation: Operation) -> tuple[Operand, ...]:
    match operation:
        case Elementwise():
            return operation.operands
        case Reduction():
            return (operation.operand,)
        case Read():
            return (operation.operand, *(lookup.indices for lookup in operation.lookups))
    return ()


def with_operands(operation: Operation, change: Callable[[TensorView], TensorView]) -> Operation:
    match operation:
        case Elementwise():
            changed = tuple(o if isinstance(o, Constant) else change(o) for o in operation.operands)
            return replace(operation, operands=changed)
        case Reduction():
            return replace(operation, operand=change(operation.operand))
        case Read():
            lookups = tuple(replace(lookup, indices=change(lookup.indices)) for lookup in operation.lookups)
            return replace(operation, operand=change(operation.operand), lookups=lookups)
    return operation


def paired_axes(operation: Operation, slot: int, rank: int) -> tuple[tuple[int, int], ...]:
    """The (visible axis, root axis) pairs between the operand in that slot and a result with `rank` root axes."""
    if isinstance(operation, Read) and slot == 0:
        return operation.pairs
    return tuple((axis, axis) for axis in range(rank))
