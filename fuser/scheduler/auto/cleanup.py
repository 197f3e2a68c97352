"""Merge equal tensors, drop dead ones, and choose which of the rest may pass through memory."""

from __future__ import annotations

import itertools
from collections.abc import Hashable
from dataclasses import fields, is_dataclass
from typing import NamedTuple

from fuser.ir.fusion import Fusion
from fuser.ir.integers import Symbol, product, size_symbol
from fuser.ir.operations import Constant, Elementwise, Iota, Read, Reduction, operands, with_operands
from fuser.ir.primitives import PRIMITIVES
from fuser.ir.tensor import TensorView
from fuser.lower.context import Example
from fuser.lower.halves import hold_unrounded

MOST_INLINED = 64  # operations in one formula, which bounds how deep its expansion recurses
MOST_REPEATED_LOADS = 2  # to store a value and load it again costs two accesses
MOST_REPEATED_COST = 100  # in instructions


def refine_views(fusion: Fusion, example: Example) -> None:
    """Where the example shows that a view's runs are shorter than its sizes prove, take that as given.

    `x.reshape(32, -1)` then needs no division to leave the first axis alone. Likewise, an axis that a view cuts into a
    static number of groups becomes a multiple of that number.
    """
    sizes = fusion.sizes
    for tensor in fusion.tensors:
        old, new = ([axis.extent for axis in axes] for axes in (tensor.root, tensor.logical))
        ends = itertools.product(range(1, len(old)), range(1, len(new))) if tensor.domain.fixed else ()
        start = 0, 0
        for end in ends:
            before, after = (sizes.canonical(product(s[a:b])) for s, a, b in zip((old, new), start, end, strict=True))
            if 1 < example.peek(before) == example.peek(after) and example.equal(before, after):
                sizes.require_equal(before, after, "")
                start = end
            elif isinstance(before, Symbol) and before.definition is None and isinstance(after, int):
                groups_one_axis = end == (start[0] + 1, start[1] + 1) and after > 1
                if groups_one_axis and example.divides(after, before):
                    part = size_symbol(f"{before} part", before // after, before.scope)
                    sizes.require_equal(part * after, before, "")


def clean(fusion: Fusion) -> None:
    hold_unrounded(fusion)
    first: dict[Hashable, TensorView] = {}
    kept: dict[TensorView, TensorView] = {}
    for tensor in fusion.tensors:
        fusion.redefine(tensor, with_operands(tensor.operation, kept.__getitem__))
        axes = tuple((axis.kind, fusion.sizes.canonical(axis.extent)) for axis in tensor.root + tensor.logical)
        key = id(tensor) if tensor.is_input else (_spelled(tensor.operation), axes, tensor.dtype, tensor.is_scalar)
        kept[tensor] = first.setdefault(key, tensor)
    fusion.outputs = [kept[tensor] for tensor in fusion.outputs]
    live = set(fusion.outputs)
    for tensor in reversed(fusion.tensors):
        if tensor in live:
            live.update(producers(tensor))
        tensor.consumers = {consumer: None for consumer in tensor.consumers if consumer in live}
    fusion.tensors = [tensor for tensor in fusion.tensors if tensor in live]


def producers(tensor: TensorView) -> list[TensorView]:
    return [operand for operand in operands(tensor.operation) if not isinstance(operand, Constant)]


def _spelled(part: object) -> Hashable:
    """A key for an operation that compares its tensors by identity."""
    if isinstance(part, TensorView):
        return TensorView, id(part)
    if is_dataclass(part):
        return type(part).__name__, *(_spelled(getattr(part, field.name)) for field in fields(part))
    return tuple(map(_spelled, part)) if isinstance(part, tuple) else part


class _Work(NamedTuple):
    cost: int
    is_full_load: bool = False
    is_iota: bool = False
    is_statistic: bool = False  # a reduction's result, in a tensor of the same size


def choose_anchors(fusion: Fusion) -> list[TensorView]:
    """The outputs, the reductions, and what is too dear to compute again wherever it is needed.

    Every other tensor is inlined into these. An anchor reaches memory only if another kernel reads it.
    """
    outputs = set(fusion.outputs)
    anchors = []
    inlined: dict[TensorView, dict[Hashable, _Work]] = {}  # the work behind a tensor, keyed so that shared work is one
    for tensor in fusion.tensors:
        if tensor.is_scalar:
            inlined[tensor] = {}
            continue
        work = _work(tensor, inlined)
        if not tensor.is_input and (tensor in outputs or _is_dear(tensor, work)):
            anchors.append(tensor)
        if tensor.is_input or (anchors and anchors[-1] is tensor):
            statistic = isinstance(tensor.operation, Reduction) or any(part.is_statistic for part in work.values())
            work = {id(tensor): _Work(0, is_full_load=True, is_statistic=statistic)}
        inlined[tensor] = work
    return anchors


def _work(tensor: TensorView, inlined: dict[TensorView, dict[Hashable, _Work]]) -> dict[Hashable, _Work]:
    operation = tensor.operation
    primitive = PRIMITIVES.get(operation.primitive) if isinstance(operation, Elementwise) else None
    work: dict[Hashable, _Work] = {
        id(tensor): _Work(
            primitive.cost if primitive else isinstance(operation, Elementwise), False, isinstance(operation, Iota)
        )
    }
    for producer in producers(tensor):
        stretched, alike = _stretches(tensor, producer), product(tensor.shape) == product(producer.shape)
        for key, part in inlined[producer].items():
            moved = (id(tensor), key) if isinstance(operation, Read) else key
            work[hash(moved)] = part._replace(
                is_full_load=part.is_full_load and not stretched, is_statistic=part.is_statistic and alike
            )
    return work


def _stretches(consumer: TensorView, producer: TensorView) -> bool:
    """Whether the consumer reads each of the producer's elements many times, by broadcasting."""
    shape, root = producer.shape, consumer.root
    edges = (edge for edge in consumer.producer_edges() if edge.producer is producer)
    return any(shape[ours] == 1 and root[theirs].extent != 1 for edge in edges for ours, theirs in edge.pairs)


def _is_dear(tensor: TensorView, work: dict[Hashable, _Work]) -> bool:
    if isinstance(tensor.operation, Reduction) or len(work) > MOST_INLINED:
        return True
    cost = sum(part.cost for part in work.values())
    costly = cost > MOST_REPEATED_COST
    free = cost and any(part.is_statistic for part in work.values())  # the reduction's own kernel can finish it
    if len(tensor.consumers) > 1 and (costly or sum(part.is_full_load for part in work.values()) > MOST_REPEATED_LOADS):
        return True
    for consumer in tensor.consumers:
        read = consumer.operation
        gathered = isinstance(read, Read) and read.operand is tensor and read.lookups
        if (costly or free) and _stretches(consumer, tensor):
            return True
        if gathered and any(part.is_iota for part in work.values()):
            return True
    return False
