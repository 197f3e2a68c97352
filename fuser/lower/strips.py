"""Cut a vectorized loop that is too long for the registers."""

from __future__ import annotations

from collections.abc import Callable

from fuser.ir.integers import Index, Symbol, index_symbol
from fuser.ir.simplify import Condition, ceil_div, check, substitute
from fuser.lower.kernel import Block, For, guarded, map_blocks, map_indices


def in_strips(loop: For, lanes: int, grant: Callable[[For], Block]) -> For:
    """A serial loop around what `grant` makes of a vectorized one of `lanes` iterations."""
    steps = ceil_div(loop.extent, lanes)
    step = index_symbol(f"{loop.variable.name}_step", steps)
    lane = index_symbol(f"{loop.variable.name}_lane", lanes)
    index = step * lanes + lane
    body = guarded([check(Condition(index, loop.extent))], *_substituted(loop.body, loop.variable, index))
    return For(step, steps, "serial", grant(For(lane, lanes, "vectorize", body)))


def _substituted(block: Block, variable: Symbol, value: Index) -> Block:
    changed = (map_indices(statement, lambda index: substitute(index, {variable: value})) for statement in block)
    return tuple(map_blocks(statement, lambda inner: _substituted(inner, variable, value)) for statement in changed)
