"""Choose the outputs that are written past the caches, which spares reading their old contents first."""

from __future__ import annotations

from collections.abc import Mapping

from fuser.ir.integers import Index, by_index, symbols
from fuser.lower.context import VECTOR_BYTES, Example
from fuser.lower.cpu.processors import LINE_BYTES
from fuser.lower.kernel import Block, Buffer, Element, For, If, LastBlock, Store

LEAST_STREAMED_BYTES = 8 << 20  # a smaller output may still be in a cache when its reader comes
LEAST_RUN_BYTES = 8 * LINE_BYTES


def choose_streamed(body: Block, sizes: Mapping[Buffer, Index], example: Example) -> frozenset[Buffer]:
    """`sizes` has the number of elements of each output."""
    suits: dict[Buffer, bool] = {}

    def visit(block: Block, loops: tuple[For, ...]) -> None:
        for statement in block:
            if isinstance(statement, For | If | LastBlock):
                visit(statement.body, (*loops, statement) if isinstance(statement, For) else loops)
            elif isinstance(statement, Store) and (buffer := statement.target.buffer) in sizes:
                suits[buffer] = suits.get(buffer, True) and _streams(statement.target, loops, sizes[buffer], example)

    visit(body, ())
    return frozenset(buffer for buffer, streams in suits.items() if streams)


def _streams(element: Element, loops: tuple[For, ...], size: Index, example: Example) -> bool:
    """A line that is written only in part is very slow, so the stores must form long runs, or be whole lines."""
    itemsize, steps = element.buffer.dtype.itemsize, by_index(element.index)
    if not loops or loops[-1].mode != "vectorize" or int(loops[-1].extent) * itemsize % VECTOR_BYTES:
        return False
    start = element.index - loops[-1].variable
    if loops[-1].variable in symbols(start) or example.at_most(size * itemsize, LEAST_STREAMED_BYTES - 1):
        return False
    run: Index = 1
    for loop in reversed(loops):
        if steps.get((loop.variable,)) != run:
            break
        run, start = run * loop.extent, start - (loop.variable * run if loop.mode != "vectorize" else 0)
    if example.at_most(run * itemsize, LEAST_RUN_BYTES - 1):
        aligned, unit = example.divides(LINE_BYTES, run * itemsize), LINE_BYTES
    else:
        aligned, unit = True, VECTOR_BYTES
    return aligned and example.divides(unit, start * itemsize + element.buffer.misalignment)
