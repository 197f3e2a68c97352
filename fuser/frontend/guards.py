"""What a traced function computed from its sizes and numbers, and which of the outcomes it relied on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from fuser.errors import InputError, user_line
from fuser.ir.integers import Expr, Index, Symbol, Values
from fuser.runtime.arrays import describe
from fuser.runtime.foreign import is_foreign


class Step(NamedTuple):
    """`slots[target] = function(*operands)`. With a `line` it is a guard: the result must be the one traced."""

    target: int
    function: Callable[..., Any]
    operands: tuple[int, ...]
    line: str | None = None


def exactly(value: Any) -> Any:
    """A number in a form whose equality tells 0.0 from -0.0, and holds for NaN."""
    if isinstance(value, complex):
        return value.real.hex(), value.imag.hex()
    return value if isinstance(value, int) else value.hex() if isinstance(value, float) else value.tobytes()


def _shape(array: Any) -> Any:
    """DLPack promises no attributes."""
    return describe(array, "an argument").shape if is_foreign(array) and not hasattr(array, "shape") else array.shape


class Tape:
    """Numbered slots, each with its value in the call being traced and the way to find it in another.

    A slot holds a constant, a size, a number argument, or the result of a step on earlier slots.
    """

    def __init__(self) -> None:
        self.slots: list[Any] = []
        self.axes: dict[Symbol, tuple[int, int]] = {}  # the argument and the axis of each size
        self.known: dict[Symbol, int] = {}  # the value of each size in this call
        self.arguments: dict[int, int] = {}  # for each slot of a number argument, its place among the inputs
        self.sizes: dict[Expr, int] = {}  # the slot of each expression in sizes
        self.per_call: set[int] = set()  # the slots that depend on a number argument, not on shapes alone
        self._constants: dict[tuple[type, Any], int] = {}
        self._varying: set[int] = set()
        self._steps: dict[tuple[Any, ...], Step] = {}

    def constant(self, value: Any) -> int:
        key = type(value), exactly(value)
        if key not in self._constants:
            self._constants[key] = self._add(value, varying=False)
        return self._constants[key]

    def argument(self, place: int, value: Any) -> int:
        slot = self._add(value)
        self.arguments[slot] = place
        self.per_call.add(slot)
        return slot

    def size(self, size: Index) -> int:
        if isinstance(size, int):
            return self.constant(size)
        if size not in self.sizes:
            self.sizes[size] = self._add(Values(self.known)(size))
        return self.sizes[size]

    def compute(self, function: Callable[..., Any], *operands: int, line: str | None = None) -> int:
        key = function, operands, line is None
        if key not in self._steps:
            value = function(*(self.slots[slot] for slot in operands))
            target = self._add(value, varying=not self._varying.isdisjoint(operands))
            if not self.per_call.isdisjoint(operands):
                self.per_call.add(target)
            self._steps[key] = Step(target, function, operands, line)
        return self._steps[key].target

    def guard(self, function: Callable[..., Any], *operands: int) -> Any:
        """The function's value now. The trace will serve only calls in which it is the same."""
        return self.slots[self.compute(function, *operands, line=user_line())]

    def pin(self, slot: int) -> Any:
        """The slot's value. The trace will serve only calls in which it is exactly that."""
        self.guard(exactly, slot)
        return self.slots[slot]

    def is_fixed(self, slot: int) -> bool:
        """Whether it is a constant, or has been pinned."""
        return slot not in self._varying or (exactly, (slot,), False) in self._steps

    def finish(self, returned: Iterable[int]) -> Guards:
        """Keep the steps behind the guards, and behind the slots that the function returns."""
        needed, steps = set(returned), []
        for step in reversed(self._steps.values()):
            if step.target in self._varying and (step.line or step.target in needed):
                needed.update(step.operands)
                steps.append(step)
        return Guards(
            tuple(self.slots),
            self.axes,
            tuple((slot, size) for size, slot in self.sizes.items() if slot in needed),
            tuple((slot, place) for slot, place in self.arguments.items() if slot in needed),
            tuple(step for step in reversed(steps) if step.target not in self.per_call),
            tuple(step for step in reversed(steps) if step.target in self.per_call),
        )

    def _add(self, value: Any, varying: bool = True) -> int:
        if varying:
            self._varying.add(len(self.slots))
        self.slots.append(value)
        return len(self.slots) - 1


@dataclass(frozen=True)
class Guards:
    """A finished tape, in two halves: the one that needs only shapes is run once for each set of them."""

    traced: tuple[Any, ...]
    axes: dict[Symbol, tuple[int, int]]
    sizes: tuple[tuple[int, Expr], ...]
    arguments: tuple[tuple[int, int], ...]
    on_shapes: tuple[Step, ...]
    on_numbers: tuple[Step, ...]

    def values(self, arguments: Sequence[Any]) -> Values:
        return Values({size: _shape(arguments[place])[axis] for size, (place, axis) in self.axes.items()})

    def for_shapes(self, values: Values) -> list[Any] | Step:
        """The slots as far as the sizes fill them, or the step that failed."""
        slots = list(self.traced)
        for slot, size in self.sizes:
            slots[slot] = values(size)
        return self._run(self.on_shapes, slots)

    def for_numbers(self, slots: list[Any], arguments: Sequence[Any]) -> list[Any] | Step:
        """All the slots, or the step that failed."""
        if not self.arguments:
            return slots
        slots = slots.copy()
        for slot, place in self.arguments:
            slots[slot] = arguments[place]
        return self._run(self.on_numbers, slots)

    def check(self, arguments: Sequence[Any]) -> None:
        """Refuse arguments for which the function would have been traced again."""
        try:
            found = self.for_shapes(self.values(arguments))
        except (AttributeError, IndexError):
            return  # not arrays of the traced ranks, of which the runtime says more
        if isinstance(found, list):
            found = self.for_numbers(found, arguments)
        if isinstance(found, Step):
            raise InputError(
                f"the fusion was traced for other sizes or numbers, on which {found.line or 'its function'} relies; "
                "call .fusion() with these arguments"
            )

    def _run(self, steps: Sequence[Step], slots: list[Any]) -> list[Any] | Step:
        for step in steps:
            target, function, operands, line = step
            try:
                slots[target] = function(*[slots[slot] for slot in operands])
            except (ArithmeticError, TypeError, ValueError):
                return step  # tracing again raises it from the user's own line
            if line and slots[target] != self.traced[target]:
                return step
        return slots
