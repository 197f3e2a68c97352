"""Arithmetic on sizes whose result is no size, such as `x.shape[-1] ** -0.5`."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NoReturn

from fuser.errors import DefinitionError
from fuser.ir.integers import Expr


def defer(primitive: str, *operands: object) -> Any:
    """What an operator returns for these operands."""
    numbers = all(isinstance(operand, int | float | complex | Expr | Quantity) for operand in operands)
    return Quantity(primitive, operands) if numbers else NotImplemented


def _operators(primitive: str) -> tuple[Callable[[Any, object], Any], Callable[[Any, object], Any]]:
    return lambda self, other: defer(primitive, self, other), lambda self, other: defer(primitive, other, self)


@dataclass(frozen=True)
class Quantity:
    """A size belongs to no fusion, so this waits until it meets a tensor. Then it promotes like a Python float."""

    primitive: str
    operands: tuple[object, ...]

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("divide")
    __pow__, __rpow__ = _operators("pow")

    def __neg__(self) -> Quantity:
        return Quantity("negative", (self,))

    def __float__(self) -> NoReturn:
        raise DefinitionError(
            f"{self} has no value until the call; use operators in place of math, as in `n ** 0.5`, "
            "// for a size, or declare the size as an int"
        )

    __int__ = __bool__ = __float__

    def __repr__(self) -> str:
        return f"{self.primitive}({', '.join(map(repr, self.operands))})"
