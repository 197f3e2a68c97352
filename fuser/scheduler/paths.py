"""The tree of paths that preserve most of the reference's root axes."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from fuser.ir.fusion import Fusion
from fuser.ir.tensor import Edge, TensorView
from fuser.scheduler.ownership import Ownership, Preserved

if TYPE_CHECKING:
    import networkx as nx

HopFilter = Callable[[Edge, bool], bool]  # takes an edge, and whether the hop goes from its producer to its consumer


@dataclass(frozen=True, eq=False)
class Hop:
    """One edge of the tree. `preserved` has an entry for each root axis of the reference."""

    edge: Edge
    forward: bool  # from the producer to the consumer
    preserved: tuple[Preserved, ...]

    @property
    def source(self) -> TensorView:
        return self.edge.producer if self.forward else self.edge.consumer

    @property
    def target(self) -> TensorView:
        return self.edge.consumer if self.forward else self.edge.producer

    def __repr__(self) -> str:
        return f"{self.source.name} -> {self.target.name} ({' '.join(self.preserved)})"


def tensor_graph(fusion: Fusion) -> nx.MultiDiGraph[TensorView]:
    """Producers point to consumers, and each arc holds its `Edge`."""
    import networkx as nx

    graph: nx.MultiDiGraph[TensorView] = nx.MultiDiGraph()
    for tensor in fusion.tensors:
        graph.add_node(tensor)
        for edge in tensor.producer_edges():
            graph.add_edge(edge.producer, tensor, edge=edge)
    return graph


def any_hop(edge: Edge, forward: bool) -> bool:
    return True


def best_paths(
    reference: TensorView, position: int, allowed: HopFilter = any_hop, preferred: HopFilter = any_hop
) -> tuple[Hop, ...]:
    """Dijkstra's algorithm, where a path's worth is (axes not lost, axes whole).

    Worth never grows along a path, so the first hop to leave the queue for a tensor is the best one. Ties go to a
    preferred hop, then to the one found first.
    """
    graph = tensor_graph(reference.fusion)
    found = itertools.count()
    queue: list[tuple[int, int, bool, int, Hop, Ownership]] = []
    reached: dict[TensorView, Hop | None] = {}

    def reach(tensor: TensorView, hop: Hop | None, ownership: Ownership) -> None:
        reached[tensor] = hop
        for forward, neighbours in ((False, graph.pred[tensor]), (True, graph.succ[tensor])):
            edges = (arc["edge"] for other, arcs in neighbours.items() if other not in reached for arc in arcs.values())
            for edge in edges:
                if allowed(edge, forward):
                    carried = ownership.across(edge, forward)
                    kept = tuple(info.preserved for info in carried.infos)
                    rank = kept.count("lost"), -kept.count("whole"), not preferred(edge, forward), next(found)
                    heapq.heappush(queue, (*rank, Hop(edge, forward, kept), carried))

    reach(reference, None, Ownership.of(reference, position))
    while queue:
        *_, hop, ownership = heapq.heappop(queue)
        if hop.target not in reached:
            reach(hop.target, hop, ownership)
    return tuple(hop for hop in reached.values() if hop)
