"""Check a call's arguments against a fusion, and read its sizes from them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from fuser.errors import DefinitionError, InputError
from fuser.ir.fusion import Fusion
from fuser.ir.integers import Symbol, Values, symbols
from fuser.ir.tensor import TensorView
from fuser.runtime.arrays import HOST, Description, axis_order, dense, describe, is_array, overlaps_itself
from fuser.runtime.devices.cuda import Cuda


class BoundFusion(Fusion):
    """A fusion that supplies the inputs named in `bound` itself. `precondition` may refuse the caller's arguments."""

    def __init__(self) -> None:
        super().__init__()
        self.bound: dict[str, np.ndarray[Any, Any]] = {}
        self.precondition: Callable[[Sequence[Any]], None] | None = None
        self._on_gpus: dict[tuple[str, int], Any] = {}

    def complete(self, inputs: Sequence[Any]) -> Sequence[Any]:
        """The caller's arguments, and the bound arrays in the same place as those."""
        if self.precondition:
            self.precondition(inputs)
        if not self.bound:
            return inputs
        home, given = next((describe(one, "an input").home for one in inputs if is_array(one)), HOST), iter(inputs)
        return [self._placed(name, home) if name in self.bound else next(given) for name in self.inputs]

    def _placed(self, name: str, home: int) -> Any:
        if home != HOST and (name, home) not in self._on_gpus:
            with (gpu := Cuda(home)).active():
                self._on_gpus[name, home] = gpu.receive(self.bound[name])
        return self._on_gpus.get((name, home), self.bound[name])


def _names(fusion: Fusion) -> list[str]:
    """The inputs that a caller passes."""
    return [name for name in fusion.inputs if not (isinstance(fusion, BoundFusion) and name in fusion.bound)]


def in_order(fusion: Fusion, inputs: Sequence[Any] | Mapping[str, Any]) -> list[Any]:
    """The arguments of `run` and its kin, one for each input."""
    if not isinstance(fusion, Fusion):
        raise InputError(f"expected a Fusion, not {type(fusion).__name__}; pass the Fusion first, then its inputs")
    if not fusion.outputs:
        raise DefinitionError("the fusion has no outputs; call fusion.output(tensor)")
    names = _names(fusion)
    if isinstance(inputs, Mapping):
        if set(inputs) != set(names):
            raise InputError(f"the fusion's inputs are {names}, but the dict has {list(inputs)}; give each once")
        return [inputs[name] for name in names]
    if not isinstance(inputs, list | tuple):
        raise InputError(f"inputs must be a list, or a dict by name, not {type(inputs).__name__}; pass {names}")
    return list(inputs)


def as_arguments(fusion: Fusion, inputs: Sequence[Any]) -> list[Any]:
    """Numbers as NumPy scalars, and NumPy scalars as the 0-d arrays that they stand for where one is declared."""
    if len(inputs) != len(fusion.inputs) - len(getattr(fusion, "bound", ())):
        raise InputError(f"got {len(inputs)} inputs; pass the fusion's {len(_names(fusion))}: {_names(fusion)}")
    if isinstance(fusion, BoundFusion):
        inputs = fusion.complete(inputs)
    return [
        _as_scalar(tensor, value) if tensor.is_scalar else np.asarray(value) if isinstance(value, np.generic) else value
        for tensor, value in zip(fusion.inputs.values(), inputs, strict=True)
    ]


def describe_inputs(fusion: Fusion, arguments: Sequence[Any]) -> tuple[Description | None, ...]:
    """A description of each array argument, and None for each scalar."""
    return tuple(
        None if tensor.is_scalar else describe(argument, f"input {tensor.mention}")
        for tensor, argument in zip(fusion.inputs.values(), arguments, strict=True)
    )


def _as_scalar(tensor: TensorView, value: Any) -> Any:
    """The argument in the scalar's dtype. It may round, but never wraps or loses a fraction."""
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0 and not hasattr(value, "mask"):
        value = value.item()
    accepted = {"b": bool, "f": int | float}.get(tensor.dtype.kind, int)
    if not isinstance(value, accepted):
        raise InputError(f"scalar {tensor.mention} is {tensor.dtype}; pass such a number, not {type(value).__name__}")
    try:
        with np.errstate(over="ignore"):
            return tensor.dtype.type(value)
    except OverflowError:
        raise InputError(f"{value} does not fit scalar {tensor.mention}, a {tensor.dtype}; use a wider dtype") from None


def home_of(fusion: Fusion, inputs: Sequence[Description | None]) -> int:
    homes = {found.home: tensor for tensor, found in zip(fusion.inputs.values(), inputs, strict=True) if found}
    if len(homes) > 1:
        places = " and ".join(f"{tensor.mention} is {_where(home)}" for home, tensor in homes.items())
        raise InputError(f"{places}; move all the arrays to one place")
    return next(iter(homes), HOST)


def read_sizes(fusion: Fusion, inputs: Sequence[Description | None]) -> dict[Symbol, int]:
    sizes: dict[Symbol, int] = {}
    origins: dict[Symbol, str] = {}
    for tensor, found in zip(fusion.inputs.values(), inputs, strict=True):
        if found is None:
            continue
        if found.dtype != tensor.dtype:
            raise InputError(
                f"input {tensor.mention} is declared as {tensor.dtype}, but the array is {found.dtype}; "
                f'convert it with astype("{tensor.dtype}"), or declare the other dtype'
            )
        wrong = f"input {tensor.mention} has shape {found.shape}, but is declared as {tensor.shape}"
        if len(found.shape) != tensor.ndim:
            raise InputError(f"{wrong}; pass an array with {tensor.ndim} axes")
        for axis, (declared, size) in enumerate(zip(tensor.shape, found.shape, strict=True)):
            if not isinstance(declared, Symbol):
                if declared != size:
                    raise InputError(f"{wrong}; give axis {axis} the size {declared}, or declare it by a name")
            elif sizes.setdefault(declared, size) != size:
                raise InputError(
                    f"{wrong}, where {declared} is {sizes[declared]} by {origins[declared]}; "
                    f"give axis {axis} that size (a named size never broadcasts)"
                )
            else:
                origins.setdefault(declared, f"axis {axis} of {tensor.name}")
    values = Values(sizes)
    for requirement in fusion.sizes.requirements:
        if not requirement.holds(values):
            named = sorted(symbols(requirement.left) | symbols(requirement.right), key=str)
            given = ", ".join(f"{size} is {sizes[size]} by {origins[size]}" for size in named)
            raise InputError(f"{given}, which the operation at {requirement.line} cannot take: {requirement.complaint}")
    return sizes


def fresh_outputs(
    fusion: Fusion, inputs: Sequence[Description | None], sizes: Mapping[Symbol, int], home: int
) -> tuple[Description, ...]:
    """Row-major arrays, unless the schedule is automatic and all inputs of an output's shape lie in another order."""
    values = Values(sizes)
    outputs = []
    for tensor in fusion.outputs:
        shape = tuple(map(values, tensor.shape))
        orders = {axis_order(shape, found.strides) for found in inputs if found and found.shape == shape}
        follow = len(orders) == 1 and not fusion.is_scheduled
        outputs.append(dense(shape, tensor.dtype, orders.pop() if follow else range(len(shape)), home))
    return tuple(outputs)


def describe_out(fusion: Fusion, out: Any, expected: Sequence[Description]) -> tuple[Description, ...]:
    if not isinstance(out, list | tuple) or len(out) != len(expected):
        names = [tensor.name for tensor in fusion.outputs]
        raise InputError(f"out must be a list with one array for each output; pass {len(names)}, for {names}")
    described = []
    for place, (tensor, array, wanted) in enumerate(zip(fusion.outputs, out, expected, strict=True)):
        role = f"out[{place}], for {tensor.mention},"
        found = describe(array, role)
        if (found.dtype, found.shape) != (wanted.dtype, wanted.shape):
            raise InputError(f"{role} is {found.dtype} {found.shape}; pass {wanted.dtype} {wanted.shape}")
        if found.home != wanted.home and any(not tensor.is_scalar for tensor in fusion.inputs.values()):
            raise InputError(f"{role} is {_where(found.home)}; pass one that is {_where(wanted.home)}, like the inputs")
        if (found.home == HOST and not array.flags.writeable) or overlaps_itself(found):
            raise InputError(f"{role} is read-only or repeats its elements; pass an array that can be written")
        described.append(found)
    return tuple(described)


def _where(home: int) -> str:
    return "a NumPy array" if home == HOST else f"a CuPy array on GPU {home}"
