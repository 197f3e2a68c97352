"""What a scheduler is given: one kernel's formulas over its axes, with their accesses and passes."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property

from fuser.ir.integers import (
    Index,
    Symbol,
)
from fuser.lower.kernel import Buffer
from fuser.scheduler.auto.formulas import Fetch, Fold, Formula

LONG_FORMULA = 200  # instructions; beyond this, more copies of it only lengthen the compile


@dataclass(frozen=True, eq=False)
class Access:
    """A load of the formula, or a store of it. `axes` are those along which it is repeated."""

    formula: Formula
    buffer: Buffer
    offset: Index
    axes: frozenset[Symbol]


@dataclass(frozen=True)
class Segment:
    axes: tuple[Symbol, ...]  # the one that memory runs along is last
    reduced: tuple[Symbol, ...]
    formulas: list[Formula]  # operands first
    stores: list[Access]

    @property
    def kept(self) -> tuple[Symbol, ...]:
        return tuple(axis for axis in self.axes if axis not in self.reduced)

    @cached_property
    def loads(self) -> list[Access]:
        return loads_in(self.formulas)

    @property
    def accesses(self) -> list[Access]:
        return self.loads + self.stores

    @property
    def swept_stores(self) -> list[Access]:
        return [store for store in self.stores if not store.axes.isdisjoint(self.reduced)]

    @property
    def cost(self) -> int:
        return sum(formula.cost for formula in self.formulas)

    @property
    def is_long(self) -> bool:
        return self.cost > LONG_FORMULA

    @cached_property
    def ready(self) -> dict[Formula, int]:
        """The first pass over the reduced axes in which each formula can be had: for a fold, the one after its own."""
        ready: dict[Formula, int] = {}
        for formula in self.formulas:
            ready[formula] = max((ready[o] for o in formula.operands), default=0) + isinstance(formula.rule, Fold)
        return ready

    def is_swept(self, formula: Formula) -> bool:
        return not formula.axes.isdisjoint(self.reduced)

    def swept_except(self, held: Collection[Formula]) -> set[Formula]:
        return {formula for formula in self.formulas if self.is_swept(formula) and formula not in held}

    def passes(self, repeated: Collection[Formula] = (), late: Collection[Access] = ()) -> dict[Formula, set[int]]:
        """The passes that need each formula. One that is not `repeated` is computed in the first of them alone."""
        needed: dict[Formula, set[int]] = {formula: set() for formula in self.formulas}
        for store in self.stores:
            needed[store.formula].add(self.stored_in(store, late))
        for formula in reversed(self.formulas):
            own = needed[formula] if formula in repeated else {self.computed_in(formula, needed[formula])}
            for operand in formula.operands:
                needed[operand] |= own
        return needed

    def stored_in(self, store: Access, late: Collection[Access]) -> int:
        """The first pass that can make the store, or if it is `late` one that follows all others."""
        return max(self.ready.values()) + 1 if store in late else self.ready[store.formula]

    def computed_in(self, formula: Formula, passes: Collection[int]) -> int:
        return self.ready[formula] - 1 if isinstance(formula.rule, Fold) else min(passes)

    @cached_property
    def is_normalization(self) -> bool:
        """Whether it runs along the reduced axes again once a reduction is done."""
        again = [f.operands[0] for f in self.formulas if isinstance(f.rule, Fold)]
        again += [store.formula for store in self.swept_stores]
        return bool(self.reduced) and any(self.ready[formula] for formula in again)

    def held(self) -> list[list[Formula]]:
        """For each pass, the formulas of which it leaves a whole row for later ones."""
        swept = {f: passes for f, passes in self.passes().items() if self.is_swept(f)}
        count = max(self.ready.values())
        return [[f for f, passes in swept.items() if min(passes) <= done < max(passes)] for done in range(count)]


def loads_in(formulas: Iterable[Formula]) -> list[Access]:
    return [
        Access(formula, formula.rule.array.buffer, formula.rule.offset, formula.axes)
        for formula in formulas
        if isinstance(formula.rule, Fetch) and formula.rule.array
    ]
