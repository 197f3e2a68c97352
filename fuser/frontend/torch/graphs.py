"""Compile one ATen graph: decide what fuses, and write the graph that calls it."""

from __future__ import annotations

import ctypes
import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.graph import _BoxedCodeGen

from fuser.frontend.torch.fused import Fused, fused_for
from fuser.frontend.torch.partition import Region, kind_of, partition, refusal
from fuser.runtime.devices.cpu import pool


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
    return _on_torchs_threads(GraphModule(module, graph).forward)


def _named(fused: Fused) -> Callable[..., Any]:
    """torch.fx needs a function with a name."""

    def fusion(*inputs: Any) -> Any:
        return fused.run(*inputs)

    return fusion


@functools.cache
def _openmp() -> int | None:
    """`GOMP_parallel` in the runtime that torch is linked to. LLVM's and Intel's have it too."""
    function = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
    return ctypes.cast(function, ctypes.c_void_p).value if function and torch.backends.openmp.is_available() else None


def _on_torchs_threads(function: Callable[[list[Any]], Any]) -> Callable[[list[Any]], Any]:
    parallel = _openmp()

    def run(arguments: list[Any]) -> Any:
        before, pool.host.team = pool.host.team, (parallel, torch.get_num_threads()) if parallel else None
        try:
            return function(arguments)
        finally:
            pool.host.team = before

    run._boxed_call = True  # type: ignore[attr-defined]
    return run
