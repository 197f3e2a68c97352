"""Take the guards out of hot loops: run the iterations where all of them hold first, and the rest apart."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from fuser.ir.integers import Index, Symbol, by_index, compound, symbols
from fuser.ir.simplify import Condition, check, exact_quotient
from fuser.lower.cpu.loops import local_bytes
from fuser.lower.kernel import (
    Block,
    Buffer,
    CheckedIndex,
    Declare,
    Element,
    For,
    If,
    Statement,
    accesses,
    guarded,
    map_blocks,
    move_elements,
    walk,
)

LARGEST_TILE_BYTES = 2048  # a larger buffer is never in registers

Slacks = dict[Condition, Index]  # for a guard, a value that is negative unless it holds in all inner iterations


def split_tails(block: Block) -> Block:
    return tuple(result for statement in block for result in _split(statement))


def _split(statement: Statement) -> Block:
    if isinstance(statement, For):
        statement = _trimmed(statement) if statement.mode == "serial" else statement
        modes = {loop.mode for loop in walk(statement.body) if isinstance(loop, For)}
        if statement.mode == "vectorize" or ("vectorize" in modes and "serial" not in modes):
            return _peeled(statement) if statement.mode == "serial" else _versioned(statement)
    return (map_blocks(statement, split_tails),)


def _trimmed(loop: For) -> For:
    """End the loop where a guard around its whole body would."""
    match loop.body:
        case (If(conditions, body, ()),):
            extent, kept = loop.extent, []
            for condition in conditions:
                count = _iterations(_slack(condition), loop.variable, extent)
                extent = extent if count is None else count
                kept += [condition] if count is None else []
            return replace(loop, extent=extent, body=guarded(kept, *body))
    return loop


def _peeled(loop: For) -> Block:
    full, settled = loop.extent, []
    slacks = _least_slacks(loop.body)
    for condition, slack in slacks.items():
        if (count := _iterations(slack, loop.variable, full)) is not None:
            full = count
            settled.append(condition)
    if full == 0 or all(slacks[condition] == _slack(condition) for condition in settled):
        return (loop,)
    steady = replace(loop, extent=full, body=_assuming(loop.body, settled))
    return steady, replace(loop, start=full, body=_compact(loop.body))


def _versioned(loop: For) -> Block:
    slacks = _least_slacks((loop,))
    tests = {c: check(Condition(slack, 0, below=False)) for c, slack in slacks.items() if slack != _slack(c)}
    tests = {condition: test for condition, test in tests.items() if test is not False}
    steady = _assuming((loop,), tests)
    open_tests = tuple(test for test in tests.values() if isinstance(test, Condition))
    return (If(open_tests, steady, _compact((loop,))),) if open_tests else steady


def _slack(condition: Condition) -> Index:
    return condition.bound - 1 - condition.index if condition.below else condition.index - condition.bound


def _least_slacks(block: Block) -> Slacks:
    """For the guards that are linear in the block's unrolled and vectorized indices, and use no other of its own."""
    inside = list(walk(block))
    static = {s.variable: int(s.extent) for s in inside if isinstance(s, For) and s.mode != "serial"}
    own = {s.symbol if isinstance(s, CheckedIndex) else s.variable for s in inside if isinstance(s, For | CheckedIndex)}
    slacks: Slacks = {}
    for condition in (c for statement in inside if isinstance(statement, If) for c in statement.conditions):
        slack = _slack(condition)
        steps = by_index(slack)
        for variable, extent in static.items():
            step = steps.get((variable,), 0)
            if step != 0 and _positive_part(step) == 0:
                slack += step * (extent - 1 - variable)
        if own.isdisjoint(symbols(slack)):
            slacks[condition] = slack
    return slacks


def _iterations(slack: Index, variable: Symbol, most: Index) -> Index | None:
    """How many of the first `most` values of the variable leave the slack non-negative, if it only ever falls."""
    step = -by_index(slack).get((variable,), 0)
    first = slack + variable * step
    if variable in symbols(first) or not isinstance(step, int) or step < 0:
        return None
    if step == 0:
        return most * (_positive_part(first + 1) - _positive_part(first))
    room = _positive_part(first + step)
    count = room // step if isinstance(room, int) else exact_quotient(room, step) or compound("//", room, step)
    return count - _positive_part(count - most)


def _positive_part(value: Index) -> Index:
    verdict = check(Condition(value, 0, below=False))
    return value if verdict is True else 0 if check(Condition(value, 1)) is True else compound("max", value, 0)


def _assuming(block: Block, true: Collection[Condition]) -> Block:
    result: list[Statement] = []
    for statement in block:
        statement = map_blocks(statement, lambda inner: _assuming(inner, true))
        if isinstance(statement, If):
            result += guarded((c for c in statement.conditions if c not in true), *statement.body)
        else:
            result.append(statement)
    return tuple(result)


def _compact(block: Block) -> Block:
    """A copy that is seldom run, and so is better short: it unrolls only to leave others' buffers in registers."""
    declared = (statement.buffer for statement in walk(block) if isinstance(statement, Declare))
    own: dict[Buffer, Buffer] = {b: replace(b) if local_bytes(b) <= LARGEST_TILE_BYTES else b for b in declared}
    others = (e for e in accesses(block) if e.buffer.space == "local" and e.buffer not in own)
    needed = {s for e in others if local_bytes(e.buffer) <= LARGEST_TILE_BYTES for s in symbols(e.index)}

    def rolled(statement: Statement) -> Statement:
        if isinstance(statement, For) and statement.mode == "unroll" and statement.variable not in needed:
            statement = replace(statement, mode="serial")
        return map_blocks(statement, lambda inner: tuple(map(rolled, inner)))

    return move_elements(tuple(map(rolled, block)), lambda e: Element(own.get(e.buffer, e.buffer), e.index))
