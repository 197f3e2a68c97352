"""What a compiled graph calls in place of a region."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Hashable, Sequence
from typing import Any
from weakref import WeakValueDictionary

import torch
from torch.fx import Graph, GraphModule, Node

from fuser.errors import InputError
from fuser.frontend.torch.partition import Region
from fuser.frontend.torch.translate import structure, translate
from fuser.runtime.program import program_of


class Fused:
    """Kernels are planned at the first call, which shows the real strides. What they cannot do, torch does."""

    def __init__(self, region: Region) -> None:
        translation = translate(region)
        self.failures = translation.failures
        self._fusion, self._passed = translation.fusion, translation.passed
        self._graph = _graph_of(region)
        self._device = region.outputs[0].meta["val"].device
        tensors = all(isinstance(node.meta["val"], torch.Tensor) for node in region.inputs)
        self._as_given = tensors and self._passed == list(range(len(region.inputs)))
        self._broken = False

    def run(self, *inputs: Any) -> Any:
        if self._broken:
            return self._eager(*inputs)
        try:
            return self._program(*(inputs if self._as_given else self._arguments(inputs)))
        except Exception as error:
            failure = f"{type(error).__name__}: {error}"
            passing = isinstance(error, InputError | MemoryError | torch.OutOfMemoryError)
        results = self._eager(*inputs)  # for an index out of range, this raises what torch's users expect
        self._broken = not passing
        warnings.warn(f"fuser leaves a region to torch, after {failure}", RuntimeWarning, stacklevel=2)
        return results

    @functools.cached_property
    def _program(self) -> Any:
        return program_of(self._fusion, None)

    @functools.cached_property
    def _eager(self) -> Any:
        return GraphModule({}, self._graph).forward

    @functools.cached_property
    def _nothing(self) -> Any:
        return torch.empty((), dtype=torch.bool, device=self._device)

    def _arguments(self, inputs: Sequence[Any]) -> list[Any]:
        arguments = []
        for tensor, place in zip(self._fusion.inputs.values(), self._passed, strict=True):
            value = self._nothing if place is None else inputs[place]
            arguments.append(self._nothing.expand(value) if isinstance(value, int) and not tensor.is_scalar else value)
        return arguments


_alive: WeakValueDictionary[Hashable, Fused] = WeakValueDictionary()


def fused_for(region: Region) -> Fused:
    """Regions of one structure share a program, so a repeated layer is translated, planned and compiled once."""
    key = structure(region)
    return _alive.get(key) or _alive.setdefault(key, Fused(region))


def _graph_of(region: Region) -> Graph:
    """A copy without the fake tensors, which would keep the whole trace alive."""
    graph = Graph()
    copies: dict[Node, Node] = {node: graph.placeholder(node.name) for node in region.inputs}
    for node in region.nodes:
        copies[node] = graph.node_copy(node, copies.__getitem__)
        copies[node].meta = {}
    graph.output(tuple(copies[node] for node in region.outputs))
    return graph
