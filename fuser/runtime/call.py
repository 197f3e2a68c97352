"""A plan with all its sizes worked out: what is left to do at each call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuser.errors import InputError
from fuser.ir.integers import Values
from fuser.ir.operations import Constant, Elementwise, Iota
from fuser.ir.primitives import PRIMITIVES
from fuser.ir.tensor import TensorView
from fuser.lower.kernel import Buffer, Kernel
from fuser.runtime import cache
from fuser.runtime.arrays import to_host
from fuser.runtime.devices.interface import Device, Dim3, Launcher
from fuser.runtime.plan import Plan, Planner

Slots = list[Any]


def launch_shape(kernel: Kernel, values: Values) -> tuple[Dim3, Dim3]:
    (x, y, z), (tx, ty, tz) = map(values, kernel.grid), map(values, kernel.block)
    return (x, y, z), (tx, ty, tz)


@dataclass(frozen=True)
class _Launch:
    launcher: Launcher
    grid: Dim3
    block: Dim3
    buffers: tuple[Callable[[Slots], Any], ...]
    sizes: tuple[Any, ...]
    flags: int | None  # the place among the arguments
    complaints: tuple[str, ...]
    finished: tuple[int, ...]  # the slots that no later kernel reads


class Call:
    def __init__(self, planner: Planner, plan: Plan, values: Values, device: Device) -> None:
        self._scalars = [
            (slot, _evaluator(t, planner, values)) for t, slot in planner.scalars.items() if not t.is_input
        ]
        last_use = {buffer.slot: step for step in plan.steps for buffer in step.kernel.buffers}
        self._slots = max(planner.slots, max(last_use, default=0) + 1)
        self._launches = []
        for step in plan.steps:
            kernel = step.kernel
            if kernel.body:
                self._launches.append(
                    _Launch(
                        cache.load(device, step.code),
                        *launch_shape(kernel, values),
                        tuple(_provider(buffer, planner, values, device) for buffer in kernel.buffers),
                        tuple(size.dtype.type(size.derive(values(size.value))) for size in kernel.sizes),
                        kernel.buffers.index(kernel.flags) if kernel.flags else None,
                        kernel.complaints,
                        tuple(slot for slot, last in last_use.items() if last is step and slot >= planner.slots),
                    )
                )
        self.checks_indices = any(launch.flags is not None for launch in self._launches)

    def __call__(self, arguments: Sequence[Any]) -> list[object]:
        """Run the kernels on the inputs and outputs, all on the device. Return what each launch returned."""
        slots: Slots = [*arguments, *[None] * (self._slots - len(arguments))]
        for slot, evaluate in self._scalars:
            slots[slot] = evaluate(slots)
        results = []
        for launch in self._launches:
            passed = [provide(slots) for provide in launch.buffers]
            results.append(launch.launcher(launch.grid, launch.block, (*passed, *launch.sizes)))
            if launch.flags is not None:
                for raised in np.flatnonzero(to_host(passed[launch.flags])):
                    raise InputError(f"{launch.complaints[raised]}; keep indices within [-size, size)")
            del passed
            for slot in launch.finished:
                slots[slot] = None
        return results


def _provider(buffer: Buffer, planner: Planner, values: Values, device: Device) -> Callable[[Slots], Any]:
    slot, dtype, shape = buffer.slot, buffer.dtype, (values(buffer.size),)
    if buffer.space == "scalar":
        return lambda slots: _cast(slots[slot], dtype)
    if buffer.space == "workspace":
        return lambda slots: device.empty(shape, dtype)
    if buffer.space == "zeroed":
        return lambda slots: device.zeros(shape, dtype)
    if slot < planner.slots:
        return lambda slots: slots[slot]

    def intermediate(slots: Slots) -> Any:
        if slots[slot] is None:
            slots[slot] = device.empty(shape, dtype)
        return slots[slot]

    return intermediate


def _cast(value: Any, dtype: np.dtype[Any]) -> Any:
    if value.dtype == dtype:
        return value
    with np.errstate(all="ignore"):
        return value.astype(dtype)


def _evaluator(tensor: TensorView, planner: Planner, values: Values) -> Callable[[Slots], Any]:
    operation, dtype = tensor.operation, tensor.dtype
    if isinstance(operation, Iota):
        size = dtype.type(values(operation.value))
        return lambda slots: size
    assert isinstance(operation, Elementwise)
    primitive = PRIMITIVES[operation.primitive]
    sources = [o if isinstance(o, Constant) else planner.scalars[o] for o in operation.operands]

    def evaluate(slots: Slots) -> Any:
        given = (source.value if isinstance(source, Constant) else slots[source] for source in sources)
        return _cast(primitive.evaluate(*map(_cast, given, operation.dtypes)), dtype)

    return evaluate
