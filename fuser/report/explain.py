"""What a fusion compiles to, without a GPU and without running it."""

from __future__ import annotations

from dataclasses import dataclass, field

from fuser.ir.fusion import Fusion
from fuser.lower.context import Target
from fuser.runtime import signature
from fuser.runtime.arrays import dense, is_aligned
from fuser.runtime.call import launch_shape
from fuser.runtime.devices.interface import Dim3
from fuser.runtime.program import Inputs, planner_of


@dataclass(frozen=True)
class KernelReport:
    name: str
    scheduler: str
    source: str = field(repr=False)
    grid: Dim3
    block: Dim3
    shared_bytes: int


@dataclass(frozen=True, repr=False)
class Explanation:
    target: str
    kernels: tuple[KernelReport, ...]

    def __repr__(self) -> str:
        lines = [f"{len(self.kernels)} kernel{'' if len(self.kernels) == 1 else 's'} for {self.target}"]
        for kernel in self.kernels:
            launch = f"grid {kernel.grid}, block {kernel.block}, {kernel.shared_bytes} bytes of shared memory"
            lines.append(f"  {kernel.name}: {kernel.scheduler} schedule, {launch}")
        return "\n".join(lines)


def explain(fusion: Fusion, inputs: Inputs, *, target: str = "sm_90") -> Explanation:
    """The kernels for inputs like these, each with its source and launch shape. No array's contents are read."""
    arguments = signature.as_arguments(fusion, signature.in_order(fusion, inputs))
    described = signature.describe_inputs(fusion, arguments)
    sizes = signature.read_sizes(fusion, described)
    outputs = signature.fresh_outputs(fusion, described, sizes, signature.home_of(fusion, described))
    as_copied = (
        dense(d.shape, d.dtype, range(len(d.shape)), d.home) if d and not is_aligned(d) else d for d in described
    )
    planner = planner_of(fusion)
    values = planner.values(sizes, (*as_copied, *outputs))
    kernels = (
        KernelReport(
            step.code.name,
            step.scheduled.scheduler,
            step.code.source,
            *launch_shape(step.kernel, values),
            step.code.shared_bytes,
        )
        for step in planner.plan(values, Target.named(target)).steps
    )
    return Explanation(target, tuple(kernels))
