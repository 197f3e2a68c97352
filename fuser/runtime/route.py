"""How a call's arrays reach the kernels: which device runs them, and whether they must be copied or moved first."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from fuser.ir.fusion import Fusion
from fuser.ir.integers import Symbol
from fuser.lower.context import Target
from fuser.runtime import signature
from fuser.runtime.arrays import is_aligned
from fuser.runtime.devices.interface import Device
from fuser.runtime.foreign import ForeignHome
from fuser.runtime.homes import Array, Description, Descriptions, Home, dense


@dataclass(frozen=True, eq=False)
class Route:
    """What follows from the descriptions of the inputs. Kernels run on arrays of the `working` home."""

    inputs: Descriptions
    outputs: tuple[Description, ...]
    sizes: Mapping[Symbol, int]
    home: Home
    device: Device
    target: Target
    working: Home
    direct: bool  # whether kernels can read the inputs as they are


def find_route(fusion: Fusion, device_for: Callable[[int | None], Device], inputs: Descriptions) -> Route:
    home, sizes = signature.home_of(fusion, inputs), signature.read_sizes(fusion, inputs)
    device = device_for(home.gpu)
    target, working = Target.named(device.architecture), device.home_for(home)
    readable = not isinstance(home, ForeignHome) and all(_is_readable(found, target) for found in inputs if found)
    outputs = signature.fresh_outputs(fusion, inputs, sizes, home)
    return Route(inputs, outputs, sizes, home, device, target, working, readable and is_within(home, working))


def deliver(fusion: Fusion, arguments: list[Any], route: Route) -> tuple[list[Any], Descriptions]:
    """The arguments where the kernels can read them, and their descriptions there."""
    if route.direct:
        return arguments, route.inputs

    def delivered(array: Array, found: Description) -> Array:
        return move(array if _is_readable(found, route.target) else route.home.copy(array), route.home, route.working)

    moved = [delivered(value, found) if found else value for value, found in zip(arguments, route.inputs, strict=True)]
    return moved, signature.describe_inputs(fusion, moved)


def as_planned(inputs: Descriptions, target: Target) -> Descriptions:
    """The inputs as a plan is to see them: once delivered, and on a CPU with no address, so one kernel serves all."""

    def planned(found: Description) -> Description:
        if not _is_readable(found, target):
            return dense(found.shape, found.dtype, range(len(found.shape)), found.home)
        return found._replace(misalignment=0) if target.is_cpu else found

    return tuple(found and planned(found) for found in inputs)


def is_within(home: Home, working: Home) -> bool:
    return home.library is working.library and home.gpu == working.gpu


def move(array: Array, source: Home, destination: Home) -> Array:
    return array if is_within(source, destination) else destination.from_host(source.to_host(array))


def _is_readable(array: Description, target: Target) -> bool:
    """A CPU loads up to 8 bytes from any address, and weights that are mapped from a file may start at any."""
    anywhere = target.is_cpu and array.dtype.itemsize <= 8
    return is_aligned(array._replace(misalignment=0) if anywhere else array)
