"""The entry point: AOTAutograd turns Dynamo's graph into ATen graphs, and each of those is compiled."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch._dynamo.backends.common import aot_autograd
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch.fx import GraphModule

from fuser import debug
from fuser.errors import InputError
from fuser.frontend.torch.decompositions import decompositions
from fuser.frontend.torch.graphs import divide, rewrite
from fuser.frontend.torch.report import Report, report

Listener = Callable[[Report], object]


def backend(
    module: GraphModule, inputs: Sequence[Any], *, mode: str | None = None, options: Mapping[str, Any] | None = None
) -> Any:
    """`options={"report": True}` prints a report for each graph; a function there is given the reports instead.

    A `mode` names settings of Inductor's, and changes nothing here.
    """
    options = dict(options or {})
    wish = options.pop("report", False)
    if options:
        raise InputError(f'the fuser backend has no option {next(iter(options))!r}; its only one is "report"')
    listener = wish if callable(wish) else print if wish else None
    return aot_autograd(
        fw_compiler=functools.partial(compile_graph, "forward", listener),
        bw_compiler=functools.partial(compile_graph, "backward", listener),
        inference_compiler=functools.partial(compile_graph, "inference", listener),
        partition_fn=min_cut_rematerialization_partition,
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )(module, inputs)


def compile_graph(
    name: str, listener: Listener | None, module: GraphModule, inputs: Sequence[Any] = ()
) -> Callable[[list[Any]], Any]:
    division = divide(module.graph)
    if listener:
        listener(report(name, division))
    if debug.wants("segments"):
        debug.show("segments", report(name, division))
    return rewrite(module, division)
