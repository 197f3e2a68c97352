"""Turn the loop tree into kernel statements."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from fuser.ir.domain import THREADS, IterDomain
from fuser.ir.integers import Index, Symbol, index_symbol, product, symbols
from fuser.ir.operations import Constant, DType, Elementwise, Iota, Read, Reduction, coordinate, looked_up, operands
from fuser.ir.simplify import Condition, Facts, check, flatten, substitute
from fuser.lower.buffers import Allocation, Allocator, check_reach, idle_dimensions
from fuser.lower.combine import Batch, combine_threads
from fuser.lower.context import Example, Interface, Target
from fuser.lower.indexing import Guards, Walk, walk_back, walk_forward
from fuser.lower.kernel import (
    Apply,
    Block,
    Buffer,
    CheckedIndex,
    Element,
    For,
    IndexValue,
    LastBlock,
    Masked,
    Mode,
    Statement,
    Store,
    Value,
    cast,
    dtype_of,
    guarded,
)
from fuser.lower.launch import Launch
from fuser.lower.prepare import GRID, Prepared
from fuser.lower.specialize import SizeForms
from fuser.lower.tree import Computation, Loop, Tree

# One running float32 total drifts with its length, so a longer serial sum accumulates in float64.
LONGEST_FLOAT32_SUM = 128
LARGEST_BATCH = 8


class Writer:
    """Holds what the statements of one kernel share: loop variables, buffers, and the flags of checked indices."""

    def __init__(
        self,
        prepared: Prepared,
        tree: Tree,
        launch: Launch,
        interface: Interface,
        forms: SizeForms,
        example: Example,
        target: Target,
    ) -> None:
        self._prepared, self._tree, self._launch, self._interface = prepared, tree, launch, interface
        self._forms, self._example = forms, example
        self._names = (f"i{number}" for number in itertools.count())
        self._variables: dict[Loop, Symbol] = {}
        self._before: dict[Loop, list[Statement]] = {}
        self._after: dict[Loop, list[Statement]] = {}
        self.flags = Buffer("bad_index", np.dtype("int32"), "zeroed", 0)
        self.complaints: list[str] = []
        self._cast_scalars: dict[tuple[Buffer, DType], Buffer] = {}
        self._stores: dict[object, list[int]] = {}
        for place, output in enumerate(prepared.fusion.outputs):
            self._stores.setdefault(output, []).append(place)

        allocator = Allocator(launch, example, target)
        self._results = {c: allocator.result(c, c.tensor in prepared.partials) for c in tree.computations if c.uses}
        self._accumulators = {
            c: self._allocate_accumulator(c, allocator)
            for c in tree.computations
            if isinstance(c.tensor.operation, Reduction)
        }
        self._bounds = allocator.bounds

    def write(self) -> Block:
        body: Block = ()
        for phase in sorted(self._tree.phases, key=lambda phase: (len(phase), sorted(phase))):
            block = self._body(self._tree.phases[phase])
            if phase:
                others = [dimension for dimension in GRID if dimension not in phase]
                counters = Buffer("arrivals", np.dtype("uint32"), "zeroed", self._launch.size(others))
                block = (LastBlock(Element(counters, self._launch.flat(others)), self._launch.size(phase), block),)
            body += block
        return body

    def _body(self, loop: Loop) -> Block:
        body: list[Statement] = []
        for item in reversed(loop.items):
            if isinstance(item, Loop):
                self._variables[item] = index_symbol(next(self._names), self._bounds.get(item.extent, item.extent))
                inner = self._nest([item], self._body(item))
                body += [*self._before.get(item, ()), *inner, *self._after.get(item, ())]
            else:
                body += self._compute(item)
        return tuple(body)

    def _nest(self, loops: Sequence[Loop], body: Block) -> Block:
        for loop in reversed(loops):
            variable = self._variables[loop]
            extent = variable.extent or 0
            hint: Mode = "vectorize" if loop.binding == "vectorize" else "unroll"
            mode: Mode = hint if loop.binding != "serial" and isinstance(extent, int) else "serial"
            body = (For(variable, extent, mode, body),) if body and extent != 0 else ()
        return body

    def _compute(self, computation: Computation) -> Block:
        loop_index: dict[IterDomain, Index] = dict.fromkeys(computation.domain.loop, 0)
        loop_index.update((axis, self._variables[loop]) for axis, loop in computation.loops.items())
        loop_index.update((axis, self._launch.index(d)) for d, axis in computation.launched.items())
        walk = walk_back(computation.domain, loop_index)
        if False in walk.guards:
            return ()
        operation = computation.tensor.operation
        if isinstance(operation, Reduction):
            return self._reduce(computation, operation, walk)
        checks, value = self._value(computation, walk)
        return self._deliver(computation, walk, value, checks)

    def _value(self, computation: Computation, walk: Walk) -> tuple[Block, Value]:
        tensor = computation.tensor
        root = walk.of(computation.domain.root)
        known = {coordinate(axis): index for axis, index in enumerate(root)}
        match tensor.operation:
            case Iota(value):
                return (), IndexValue(substitute(self._forms(value), known, walk.facts), tensor.dtype)
            case Elementwise(primitive, given, dtypes):
                values = (self._operand(computation, slot, root, walk, walk.facts) for slot in range(len(given)))
                return (), Apply(primitive, tuple(map(self._cast, values, dtypes)), tensor.dtype)
            case Read() as read:
                return self._read(computation, read, walk, known)
        raise AssertionError(tensor)

    def _read(
        self, computation: Computation, read: Read, walk: Walk, known: dict[Symbol, Index]
    ) -> tuple[Block, Value]:
        tensor, facts = computation.tensor, walk.facts
        nothing = read.fill or Constant.of(0, tensor.dtype)
        extents = [self._forms.extent(lookup.extent) for lookup in read.lookups]
        found = [index_symbol(next(self._names), extent) for extent in extents]
        known = known | {looked_up(place): symbol for place, symbol in enumerate(found)}
        mask: Guards = [extent != 0 for extent in extents]
        for condition in read.mask:
            index = substitute(self._forms(condition.index), known, facts)
            mask.append(check(Condition(index, self._forms(condition.bound), condition.below), facts))
            facts += tuple(last for last in mask[-1:] if isinstance(last, Condition))

        checks: list[Statement] = []
        wanted = [c for c in mask[len(found) :] if isinstance(c, bool) or symbols(c.index).isdisjoint(found)]
        for place, (lookup, symbol) in enumerate(zip(read.lookups, found, strict=True)):
            value = self._operand(computation, place + 1, walk.of(computation.domain.root), walk, walk.facts)
            value = _masked(wanted, value, Constant.of(0, dtype_of(value)))
            checks.append(CheckedIndex(symbol, value, extents[place], Element(self.flags, len(self.complaints))))
            self.complaints.append(f"{lookup.indices.mention} holds an index that is out of range for {tensor.mention}")
        if False in mask:
            return tuple(checks), nothing
        logical = [substitute(self._forms(index), known, facts) for index in read.index]
        return tuple(checks), _masked(mask, self._operand(computation, 0, logical, walk, facts), nothing)

    def _operand(self, consumer: Computation, slot: int, logical: Sequence[Index], walk: Walk, facts: Facts) -> Value:
        operand = operands(consumer.tensor.operation)[slot]
        if isinstance(operand, Constant):
            return operand
        if operand.is_scalar:
            return Element(self._interface.inputs[operand].buffer)
        logical = [0 if a in self._prepared.units else i for a, i in zip(operand.domain.visible, logical, strict=True)]
        if operand.is_input:
            argument = self._interface.inputs[operand]
            return Element(argument.buffer, self._offset(argument.offset, logical, facts))
        link = consumer.sources[slot]
        index = walk_forward(link, logical, walk, facts)
        allocation = self._results[link.producer]
        allocation.buffer.cooperative |= check_reach(link, index, self._launch, operand in self._prepared.partials)
        return allocation.element(index, self._launch, facts)

    def _cast(self, value: Value, dtype: DType) -> Value:
        """The host casts a scalar once, to spare every thread."""
        if not (isinstance(value, Element) and value.buffer.space == "scalar" and value.buffer.dtype != dtype):
            return cast(value, dtype)
        return Element(self._cast_scalars.setdefault((value.buffer, dtype), replace(value.buffer, dtype=dtype)))

    def _offset(self, offset: Index, logical: Sequence[Index], facts: Facts) -> Index:
        return substitute(self._forms(offset), {coordinate(axis): i for axis, i in enumerate(logical)}, facts)

    def _deliver(self, computation: Computation, walk: Walk, value: Value, checks: Block = ()) -> Block:
        """Store a finished value for the consumers, and in the outputs."""
        tensor, launch = computation.tensor, self._launch
        idle = idle_dimensions(computation, launch)
        guards, body = list(walk.guards), list(checks)
        if computation.uses:
            held = self._results[computation].element(walk.index, launch)
            if tensor.memory != "local":
                guards += launch.first_along([dimension for dimension in idle if dimension in THREADS])
            body.append(Store(held, value))
            value = held
        if computation.stores_output:
            logical = walk.of(tensor.domain.visible)
            facts = tuple(guard for guard in walk.guards if isinstance(guard, Condition))
            arguments = [self._interface.outputs[place] for place in self._stores[tensor]]
            stores = (Store(Element(a.buffer, self._offset(a.offset, logical, facts)), value) for a in arguments)
            body += guarded([c for c in launch.first_along(idle) if c not in guards], *stores)
        return guarded(guards, *body)

    def _allocate_accumulator(self, computation: Computation, allocator: Allocator) -> Allocation:
        tensor = computation.tensor
        assert isinstance(tensor.operation, Reduction)
        serial = [axis for axis in computation.accumulating if axis in computation.loops]
        dtype = tensor.dtype
        if tensor.operation.primitive == "add" and dtype == np.float32:
            length = product(axis.extent for axis in serial if axis.kind == "reduction")
            dtype = dtype if self._example.at_most(length, LONGEST_FLOAT32_SUM) else np.dtype("float64")
        return allocator.private(f"{tensor.name}_acc", dtype, [axis for axis in serial if axis.kind != "reduction"])

    def _reduce(self, computation: Computation, reduction: Reduction, walk: Walk) -> Block:
        """Return the update. The start and the finish go around the first loop that accumulates, if there is one."""
        tensor, allocation = computation.tensor, self._accumulators[computation]
        total = allocation.element(walk.index, self._launch)
        wide = total.buffer.dtype
        update: Block = ()
        if False not in walk.term_guards:
            term = self._operand(computation, 0, walk.of(computation.domain.root), walk, walk.facts)
            folded = Apply(reduction.primitive, (total, cast(cast(term, tensor.dtype), wide)), wide)
            update = guarded(walk.guards + walk.term_guards, Store(total, folded))

        serial = [axis for axis in computation.accumulating if axis in computation.loops]
        kept = [computation.loops[axis] for axis in serial if axis.kind != "reduction"]
        identity = Constant.of(reduction.identity.value, wide)
        start = self._nest(kept, (Store(total, identity),))
        finish = self._deliver(computation, walk, cast(total, tensor.dtype))
        reduced = [d for d, axis in computation.launched.items() if axis.kind == "reduction"]
        if reduced:
            variables = [self._variables[loop] for loop in kept]
            shape = [variable.extent or 0 for variable in variables]
            count = product(shape)
            batched = isinstance(count, int) and count <= LARGEST_BATCH
            batch = Batch(total, 1, 0, lambda body: body)
            if isinstance(count, int) and batched:
                batch = Batch(total, count, flatten(variables, shape), lambda body: self._nest(kept, body))
            together = combine_threads(batch, reduction.primitive, identity, reduced, self._launch, self._names)
            finish = together + self._nest(kept, finish) if batched else self._nest(kept, together + finish)
        else:
            finish = self._nest(kept, finish)
        if not serial:
            return start + update + finish
        self._before.setdefault(computation.loops[serial[0]], []).extend(start)
        self._after.setdefault(computation.loops[serial[0]], []).extend(finish)
        return update


def _masked(mask: Guards, value: Value, otherwise: Constant) -> Value:
    if False in mask:
        return otherwise
    conditions = tuple(condition for condition in mask if isinstance(condition, Condition))
    return Masked(conditions, value, otherwise) if conditions else value
