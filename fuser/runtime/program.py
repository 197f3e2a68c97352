"""`run`, `compile`, and the `Program` behind both."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from fuser.errors import InputError
from fuser.ir.fusion import Fusion
from fuser.lower.context import Target
from fuser.runtime import signature
from fuser.runtime.arrays import HOST, Description, axis_order, is_aligned, overlaps, share_memory, to_host
from fuser.runtime.call import Call
from fuser.runtime.devices.choice import check_name, choose
from fuser.runtime.devices.cuda import Cuda
from fuser.runtime.devices.interface import Array, Device
from fuser.runtime.plan import Planner

MOST_SIGNATURES = 1024

Inputs = Sequence[Any] | Mapping[str, Any]
Descriptions = tuple[Description | None, ...]


@dataclass(frozen=True)
class _Route:
    """What follows from the descriptions of the inputs. `direct` says that kernels can read them as they are."""

    inputs: Descriptions
    outputs: tuple[Description, ...]
    home: int
    device: Device
    direct: bool


class Program:
    """A fusion as it was when compiled. Call it with the inputs in order; it compiles again only if it must."""

    def __init__(self, planner: Planner, device: str | Device | None) -> None:
        self._planner, self._fusion = planner, planner.fusion
        self._device_for = functools.cache(functools.partial(choose, device, planner.fusion))
        self._route = functools.lru_cache(MOST_SIGNATURES)(self._find_route)
        self._call = functools.lru_cache(MOST_SIGNATURES)(self._make_call)

    def __call__(self, *inputs: Any, out: Sequence[Array] | None = None) -> tuple[Array, ...]:
        arguments, route = self._accept(inputs)
        wanted = () if out is None else signature.describe_out(self._fusion, out, route.outputs)
        for (first, one), (second, other) in itertools.combinations(enumerate(out or ()), 2):
            if share_memory(one, other):
                raise InputError(f"out[{first}] and out[{second}] overlap; give each output memory of its own")
        device = route.device
        with device.active():
            arguments, described = self._deliver(arguments, route)
            if out is not None and _can_write(device, wanted, out, arguments, described):
                call = self._call(device, described, wanted)
                if not call.checks_indices:  # else a bad index would leave `out` half written
                    call([*arguments, *out])
                    return tuple(out)
            results = [_allocate(device, output) for output in route.outputs]
            self._call(device, described, route.outputs)([*arguments, *results])
            if out is None:
                return tuple(_move(result, route.home) for result in results)
            for array, found, result in zip(out, wanted, results, strict=True):
                array[...] = _move(result, found.home)
            return tuple(out)

    def _prepare(self, inputs: Sequence[Any]) -> tuple[Device, Call, list[Any]]:
        """Compile for these inputs. Return the device, the call, and its arguments with room for the outputs."""
        arguments, route = self._accept(inputs)
        with route.device.active():
            arguments, described = self._deliver(arguments, route)
            call = self._call(route.device, described, route.outputs)
            return route.device, call, arguments + [_allocate(route.device, output) for output in route.outputs]

    def _accept(self, inputs: Sequence[Any]) -> tuple[list[Any], _Route]:
        arguments = signature.as_arguments(self._fusion, inputs)
        return arguments, self._route(signature.describe_inputs(self._fusion, arguments))

    def _deliver(self, arguments: list[Any], route: _Route) -> tuple[list[Any], Descriptions]:
        if route.direct:
            return arguments, route.inputs
        moved = [
            route.device.receive(argument if is_aligned(found) else argument.copy()) if found else argument
            for argument, found in zip(arguments, route.inputs, strict=True)
        ]
        return moved, signature.describe_inputs(self._fusion, moved)

    def _find_route(self, inputs: Descriptions) -> _Route:
        home = signature.home_of(self._fusion, inputs)
        outputs = signature.fresh_outputs(self._fusion, inputs, signature.read_sizes(self._fusion, inputs), home)
        device = self._device_for(None if home == HOST else home)
        return _Route(inputs, outputs, home, device, all(_is_usable(device, found) for found in inputs if found))

    def _make_call(self, device: Device, inputs: Descriptions, outputs: tuple[Description, ...]) -> Call:
        values = self._planner.values(signature.read_sizes(self._fusion, inputs), inputs + outputs)
        return Call(self._planner, self._planner.plan(values, Target.named(device.architecture)), values, device)


def compile(fusion: Fusion, inputs: Inputs, *, device: str | None = None) -> Program:
    """Compile the fusion for inputs like these. Later changes to the fusion do not reach the program."""
    arguments = signature.in_order(fusion, inputs)
    program = _program(fusion, device)
    program._prepare(arguments)
    return program


def run(
    fusion: Fusion, inputs: Inputs, *, out: Sequence[Array] | None = None, device: str | None = None
) -> tuple[Array, ...]:
    """Run the fusion on its inputs, given in order or by name, and return its outputs."""
    arguments = signature.in_order(fusion, inputs)
    return _program(fusion, device)(*arguments, out=out)


_compiled: WeakKeyDictionary[Fusion, tuple[int, Planner, dict[str | None, Program]]] = WeakKeyDictionary()


def planner_of(fusion: Fusion) -> Planner:
    """The planner for the fusion as it is now."""
    if fusion not in _compiled or _compiled[fusion][0] != fusion.version:
        _compiled[fusion] = fusion.version, Planner(fusion.copy()), {}
    return _compiled[fusion][1]


def _program(fusion: Fusion, device: str | None) -> Program:
    check_name(device)
    planner, programs = planner_of(fusion), _compiled[fusion][2]
    if device not in programs:
        programs[device] = Program(planner, device)
    return programs[device]


def _is_usable(device: Device, array: Description) -> bool:
    return array.home == (device.index if isinstance(device, Cuda) else HOST) and is_aligned(array)


def _can_write(
    device: Device, wanted: Sequence[Description], out: Sequence[Array], inputs: Sequence[Any], described: Descriptions
) -> bool:
    """Whether kernels can store straight into `out`: never over an input, which others may still have to read."""
    arrays = [argument for argument, found in zip(inputs, described, strict=True) if found]
    usable = all(_is_usable(device, found) for found in wanted)
    return usable and not any(itertools.starmap(overlaps, itertools.product(out, arrays)))


def _allocate(device: Device, output: Description) -> Array:
    order = axis_order(output.shape, output.strides)
    array = device.empty(tuple(output.shape[axis] for axis in order), output.dtype)
    return array if order == tuple(sorted(order)) else array.transpose(sorted(order, key=order.__getitem__))


def _move(array: Array, home: int) -> Array:
    if home == HOST:
        return to_host(array)
    if getattr(array.device, "id", HOST) == home:
        return array
    with (gpu := Cuda(home)).active():
        return gpu.receive(array)
