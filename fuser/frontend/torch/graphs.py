"""Compile one ATen graph: decide what fuses, and write the graph that calls it."""

from __future__ import annotations

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from torch.fx import Graph, GraphModule, Node
from torch.fx.graph import _BoxedCodeGen

from fuser.frontend.torch.fused import Fused, fused_for
from fuser.frontend.torch.partition import Region, kind_of, partition, refusal
from fuser.frontend.torch.threads import on_torchs_threads


@dataclass(frozen=True)
class Division:
    """Each operation is in a region, or `left` to torch for a reason. Views and `getitem` may be in neither."""

    regions: dict[Region, Fused]
    left: dict[Node, str]


def divide(graph: Graph) -> Division:
    calls = (node for node in graph.nodes if node.op == "call_function" and node.target is not operator.getitem)
    left = {node: reason for node in calls if (reason := refusal(node))}
    regions: dict[Region, Fused] = {}
    while True:  # a round finds all the failures in each region, so there are rarely more than two
        found = [region for region in partition(graph, left) if region.outputs]
        regions = {region: fused_for(region) for region in found if not _is_lone_copy(region)}
        failures = {r.nodes[place]: why for r, fused in regions.items() for place, why in fused.failures.items()}
        if not failures:
            lone = {region.operations[0]: "it is a lone copy" for region in found if region not in regions}
            return Division(regions, left | lone)
        left |= failures


def _is_lone_copy(region: Region) -> bool:
    """With nothing to fuse and nothing to compute, a kernel of ours could only match torch's."""
    return len(region.operations) == 1 and kind_of(region.operations[0]) == "copy"


def rewrite(module: GraphModule, division: Division) -> Callable[[list[Any]], Any]:
    """The function empties its list of arguments, so that each saved activation is freed after its last use."""
    graph = Graph()
    copies: dict[Node, Node] = {}
    inside = {node for region in division.regions for node in region.nodes}
    ending = {region.operations[-1]: region for region in division.regions}

    def copy(node: Node) -> Node:
        """A view of a fusion's result is taken only once something outside the fusion needs it."""
        if node not in copies:
            copies[node] = graph.node_copy(node, copy)
            copies[node].meta = {}
        return copies[node]

    for node in module.graph.nodes:
        if region := ending.get(node):
            results = graph.call_function(_named(division.regions[region]), tuple(map(copy, region.inputs)))
            for place, output in enumerate(region.outputs):
                copies[output] = graph.call_function(operator.getitem, (results, place))
        elif node not in inside and (kind_of(node) != "view" or node.args[0] in copies):
            copy(node)
    graph.set_codegen(_BoxedCodeGen())
    return on_torchs_threads(GraphModule(module, graph).forward)


def _named(fused: Fused) -> Callable[..., Any]:
    """torch.fx needs a function with a name."""

    def fusion(*inputs: Any) -> Any:
        return fused.run(*inputs)

    return fusion
