"""The passes, in order."""

from __future__ import annotations

from fuser.ir.domain import BLOCKS, THREADS
from fuser.ir.dtypes import INT64
from fuser.ir.fusion import Fusion
from fuser.ir.integers import Index, product, size_symbol
from fuser.lower.arithmetic import index_dtype, name_indices
from fuser.lower.barriers import insert_barriers
from fuser.lower.context import Example, Interface, Target
from fuser.lower.cpu.loops import grant_loops
from fuser.lower.cpu.streaming import choose_streamed
from fuser.lower.cpu.tails import split_tails
from fuser.lower.cpu.work import instructions
from fuser.lower.guards import share_guards
from fuser.lower.kernel import Buffer, Kernel, SizeParameter, accesses
from fuser.lower.launch import plan_launch
from fuser.lower.prepare import prepare
from fuser.lower.registers import declare, unroll
from fuser.lower.shared import pad_banks, place_shared
from fuser.lower.specialize import SizeForms
from fuser.lower.statements import Writer
from fuser.lower.tree import build_tree
from fuser.lower.vectorize import vectorize

_PARAMETER_ORDER = ("input", "output", "workspace", "zeroed", "scalar")


def lower(name: str, fusion: Fusion, interface: Interface, example: Example, target: Target) -> Kernel:
    """One kernel for the whole fusion, right for every call that agrees with the example, or a `ScheduleError`.

    For a CPU, the last two sizes are the extent of "cores" and an estimate of the instructions that the kernel runs.
    """
    private = fusion.copy()
    twins = zip(fusion.tensors, private.tensors, strict=True)
    interface = Interface(
        {new: interface.inputs[old] for old, new in twins if old in interface.inputs}, interface.outputs
    )

    for tensor in private.tensors:
        if target.is_cpu and tensor.memory == "shared":  # a core is a block of one thread
            tensor.memory = "local"

    forms = SizeForms(private, example)
    prepared = prepare(private, forms)
    tree = build_tree(prepared)
    launch = plan_launch(tree.computations, example, target)
    writer = Writer(prepared, tree, launch, interface, forms, example, target)
    grid: tuple[Index, Index, Index]
    shared: dict[Buffer, int] = {}
    streamed: frozenset[Buffer] = frozenset()
    if target.is_cpu:
        grid, dtype = (launch.extent("cores"), 1, 1), INT64
        body = share_guards(grant_loops(declare(share_guards(writer.write())), target.vector_bytes))
        outputs = zip(interface.outputs, private.outputs, strict=True)
        streamed = choose_streamed(body, {o.buffer: forms(product(t.shape)) for o, t in outputs}, example)
        work = grid[0] * instructions(body, target.vector_bytes)
        body, sizes = name_indices(split_tails(body), dtype)
        sizes += tuple(SizeParameter(size_symbol(n, v), v, dtype) for n, v in (("cores", grid[0]), ("work", work)))
    else:
        x, y, z = map(launch.extent, BLOCKS)
        body = share_guards(insert_barriers(writer.write()))
        body = share_guards(vectorize(body, example))
        body = unroll(pad_banks(body, launch, example, target))
        shared = place_shared(body, target, {tensor.name: tensor.mention for tensor in private.tensors})
        grid, dtype = (x, y, z), index_dtype(body, launch.dimensions.values(), example)
        body, sizes = name_indices(body, dtype)
        body = declare(body)

    used = dict.fromkeys(element.buffer for element in accesses(body))
    passed = (buffer for buffer in used if buffer.space in _PARAMETER_ORDER)
    buffers = sorted(passed, key=lambda buffer: (_PARAMETER_ORDER.index(buffer.space), buffer.slot))
    writer.flags.size = len(writer.complaints)
    tx, ty, tz = map(launch.extent, THREADS)
    return Kernel(
        name,
        tuple(buffers),
        sizes,
        shared,
        launch.dimensions,
        grid,
        (tx, ty, tz),
        dtype,
        body,
        writer.flags if writer.flags in used else None,
        tuple(writer.complaints),
        streamed,
    )
