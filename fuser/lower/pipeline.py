"""The passes, in order."""

from __future__ import annotations

from fuser.ir.domain import BLOCKS, THREADS
from fuser.ir.fusion import Fusion
from fuser.lower.arithmetic import index_dtype, name_indices
from fuser.lower.barriers import insert_barriers
from fuser.lower.context import Example, Interface, Target
from fuser.lower.guards import share_guards
from fuser.lower.kernel import Kernel, accesses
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
    """One kernel for the whole fusion, right for every call that agrees with the example, or a `ScheduleError`."""
    private = fusion.copy()
    twins = zip(fusion.tensors, private.tensors, strict=True)
    interface = Interface(
        {new: interface.inputs[old] for old, new in twins if old in interface.inputs}, interface.outputs
    )

    forms = SizeForms(private, example)
    prepared = prepare(private, forms)
    tree = build_tree(prepared)
    launch = plan_launch(tree.computations, example, target)
    writer = Writer(prepared, tree, launch, interface, forms, example, target)
    body = share_guards(insert_barriers(writer.write()))
    body = share_guards(vectorize(body, example))
    body = unroll(pad_banks(body, launch, example, target))
    shared = place_shared(body, target, {tensor.name: tensor.mention for tensor in private.tensors})
    dtype = index_dtype(body, launch.dimensions.values(), example)
    body, sizes = name_indices(body, dtype)

    used = dict.fromkeys(element.buffer for element in accesses(body))
    passed = (buffer for buffer in used if buffer.space in _PARAMETER_ORDER)
    buffers = sorted(passed, key=lambda buffer: (_PARAMETER_ORDER.index(buffer.space), buffer.slot))
    writer.flags.size = len(writer.complaints)
    (x, y, z), (tx, ty, tz) = (map(launch.extent, dimensions) for dimensions in (BLOCKS, THREADS))
    return Kernel(
        name,
        tuple(buffers),
        sizes,
        shared,
        launch.dimensions,
        (x, y, z),
        (tx, ty, tz),
        dtype,
        declare(body),
        writer.flags if writer.flags in used else None,
        tuple(writer.complaints),
    )
