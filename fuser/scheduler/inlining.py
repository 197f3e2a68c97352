"""Choose how many loops each tensor shares with its consumers."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

from fuser.errors import ScheduleError
from fuser.ir.domain import Domain, IterDomain, ancestors
from fuser.ir.fusion import Fusion
from fuser.ir.matching import Match
from fuser.ir.operations import Reduction
from fuser.ir.tensor import Edge, TensorView, schedulable
from fuser.scheduler.paths import Hop, best_paths
from fuser.scheduler.propagator import replay_along
from fuser.scheduler.replay import carried_position


def inline_most(fusion: Fusion) -> None:
    """Inline every tensor as deep as is legal."""
    if not isinstance(fusion, Fusion):
        raise ScheduleError(f"inline_most needs a Fusion, not {type(fusion).__name__}; for a tensor use inline_at")
    _inline(fusion, {tensor: len(tensor.loop) for tensor in fusion.tensors})


def inline_at(reference: TensorView, position: int) -> None:
    """Inline every tensor as deep as is legal, up to the loops that match the reference's first `position`."""
    position = schedulable(reference, "inline_at").position(position)
    _inline(reference.fusion, _carry(reference, position, best_paths(reference, position), {}))


def compute_at(producer: TensorView, consumer: TensorView, position: int) -> None:
    """Replay and inline the tensors from `producer` to `consumer` in the consumer's first `position` loops."""
    fusion = schedulable(producer, "compute_at").fusion
    position = schedulable(consumer, "compute_at").position(position)
    downstream = _downstream(producer)
    if consumer is producer or consumer not in downstream:
        raise ScheduleError(
            f"cannot compute {producer.mention} at {consumer.mention}, which does not depend on it; "
            "name the producer first, then a tensor that is computed from it"
        )
    selected = _selected(downstream, consumer)

    def is_replayed(edge: Edge, forward: bool) -> bool:
        return edge.producer in selected or (forward and edge.consumer in selected)

    replays = replay_along(consumer, position, best_paths(consumer, position, allowed=is_replayed))
    domains = {tensor: replayed.domain for tensor, replayed in replays.items()}
    carried = _carry(consumer, position, best_paths(consumer, position, preferred=is_replayed), domains)
    caps = {tensor: cap for tensor, cap in carried.items() if tensor in selected}
    positions = _positions(fusion, caps, domains, stop_at=("vectorize",))
    between = _upstream(consumer)
    for tensor, found in positions.items():
        if found.held_by_reduction and tensor in between:
            raise ScheduleError(
                f"cannot compute {producer.mention} in the first {position} loops of {consumer.mention}: that would "
                f"inline {tensor.mention} past a reduction, as its loop {found.held_by_reduction} must be reduced "
                "in full before it is read again; use a smaller position"
            )
    for tensor, domain in domains.items():
        tensor.adopt(domain)
    fusion.references |= {consumer.name}
    _commit(fusion, positions)


@dataclass(frozen=True)
class _Position:
    loops: int
    held_by_reduction: IterDomain | None  # the next loop, if only a reduction downstream keeps it from being shared


def _carry(
    reference: TensorView, position: int, hops: Iterable[Hop], domains: Mapping[TensorView, Domain]
) -> dict[TensorView, int]:
    """How many of each tensor's loops match the reference's first `position`, once it has its new domain."""
    caps = {reference: position}
    for hop in hops:
        caps[hop.target] = carried_position(_match(hop.edge, domains), hop.forward, caps[hop.source])
    return caps


def _match(edge: Edge, domains: Mapping[TensorView, Domain]) -> Match:
    producer, consumer = (domains.get(tensor, tensor.domain) for tensor in (edge.producer, edge.consumer))
    return Match(producer, consumer, edge.axes())


def _inline(fusion: Fusion, caps: Mapping[TensorView, int]) -> None:
    _commit(fusion, _positions(fusion, caps, {}, stop_at=("vectorize", "unroll")))


def _commit(fusion: Fusion, positions: Mapping[TensorView, _Position]) -> None:
    for tensor, found in positions.items():
        tensor.inline_position = max(tensor.inline_position, found.loops)
    fusion.mark_scheduled()


def _positions(
    fusion: Fusion, caps: Mapping[TensorView, int], domains: Mapping[TensorView, Domain], stop_at: Collection[str]
) -> dict[TensorView, _Position]:
    """The deepest legal positions up to the caps, as they will be once the tensors have the new `domains`."""
    edges = _consumer_edges(fusion)
    persistent = _persistent_axes(fusion, edges)
    positions = {}
    for tensor, cap in caps.items():
        if tensor.is_input or not edges[tensor]:
            continue
        domain = domains.get(tensor, tensor.domain)
        for edge in edges[tensor]:
            match = _match(edge, domains)
            places, theirs = match.shared_loops(cap), match.consumer.loop
            hints = [(domain.loop[ours].parallel, theirs[place].parallel) for ours, place in enumerate(places)]
            cap = next((ours for ours, both in enumerate(hints) if any(h in stop_at for h in both)), len(places))
        held = None
        if not persistent.isdisjoint(domain.logical):
            held = next((a for a in domain.loop[:cap] if persistent & ancestors(domain.steps, [a])), None)
            cap = cap if held is None else domain.loop.index(held)
        while cap and domain.loop[cap - 1].kind == "broadcast":
            cap -= 1
        positions[tensor] = _Position(cap, held if held and held.kind != "broadcast" else None)
    return positions


def _consumer_edges(fusion: Fusion) -> dict[TensorView, list[Edge]]:
    edges: dict[TensorView, list[Edge]] = {}
    for tensor in fusion.tensors:
        edges[tensor] = []
        for edge in tensor.producer_edges():
            edges[edge.producer].append(edge)
    return edges


def _persistent_axes(fusion: Fusion, edges: Mapping[TensorView, list[Edge]]) -> set[IterDomain]:
    """The logical axes that one consumer's path reduces while another's needs them with that reduction's result.

    Sets of reductions are bit masks, so one pass each way serves the whole graph.
    """
    reductions = (tensor for tensor in fusion.tensors if isinstance(tensor.operation, Reduction))
    bit = {tensor: 1 << place for place, tensor in enumerate(reductions)}
    finished = dict.fromkeys(fusion.tensors, 0)  # the reductions whose results a tensor is computed from
    for tensor in fusion.tensors:
        for edge in edges[tensor]:
            finished[edge.consumer] |= finished[tensor] | bit.get(tensor, 0)

    reduced_by: dict[IterDomain, int] = {}
    waits_for: dict[IterDomain, int] = {}  # the reductions that whatever may share this axis's loop needs
    persistent: set[IterDomain] = set()
    for tensor in reversed(fusion.tensors):
        for axis in tensor.logical:
            reduced_by[axis], waits_for[axis] = bit[tensor] if axis.kind == "reduction" else 0, 0
        for edge in edges[tensor]:
            for ours, theirs in edge.axes():
                if reduced_by[ours] & waits_for[theirs] or reduced_by[theirs] & waits_for[ours]:
                    persistent.add(ours)
                reduced_by[ours] |= reduced_by[theirs]
                waits_for[ours] |= waits_for[theirs]
        for axis in tensor.logical:
            waits_for[axis] = finished[tensor] | (0 if axis in persistent else waits_for[axis])
        for step in reversed(tensor.domain.fixed):
            for masks in (reduced_by, waits_for):
                masks.update(dict.fromkeys(step.inputs, masks[step.outputs[0]] | masks[step.outputs[-1]]))
    return persistent


def _downstream(producer: TensorView) -> dict[TensorView, None]:
    """The tensor and all that depend on it, in order."""
    reached = {producer}
    for tensor in producer.fusion.tensors:
        if tensor in reached:
            reached.update(tensor.consumers)
    return dict.fromkeys(tensor for tensor in producer.fusion.tensors if tensor in reached)


def _upstream(consumer: TensorView) -> set[TensorView]:
    reached = {consumer}
    for tensor in reversed(consumer.fusion.tensors):
        if not reached.isdisjoint(tensor.consumers):
            reached.add(tensor)
    return reached - {consumer}


def _selected(downstream: Collection[TensorView], consumer: TensorView) -> set[TensorView]:
    """All before the first tensor, at or after `consumer`, that every path passes; else all that have consumers."""
    passed: set[TensorView] = set()
    pending: set[TensorView] = set()
    for tensor in downstream:
        pending.discard(tensor)
        if not pending and (tensor is consumer or consumer in passed):
            return passed
        if not tensor.consumers:
            break
        passed.add(tensor)
        pending.update(tensor.consumers)
    return {tensor for tensor in downstream if tensor.consumers}
