"""Random fusions, with inputs and NumPy's results for them.

A graph is a script whose lines mean the same whether `ops` is fuser's or NumPy, so one text gives the fusion, the
expected values and a reproduction.
"""

import math
import random
from dataclasses import dataclass

import ml_dtypes
import numpy as np

import fuser
from fuser.ir.dtypes import is_half, is_inexact
from fuser.ir.integers import Values, size_symbol

SMALL = (0, 1, 1, 2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 8, 9, 12, 16, 17, 24, 32, 33, 40, 64)
LAYOUTS = ("dense",) * 6 + ("offset", "strided", "padded", "reversed", "transposed", "repeated")
DTYPES = ("float32",) * 6 + ("float64", "int32", "int32", "int64", "int16", "uint8")
DTYPES += ("float16", "bfloat16", "bfloat16", "complex64", "complex128")
HEADER = "import fuser\nfrom fuser import ops\nfrom tests.fuzz.graphs import array\n\nf = fuser.Fusion()"


def array(shape, dtype, layout="dense", seed=0, bound=9):
    """Random values, with integers in `[-bound, bound)`, that lie in memory as `layout` says."""
    rng = np.random.default_rng(seed)

    def values(*shape):
        if np.dtype(dtype).kind == "c":
            return np.asarray(rng.uniform(-2, 2, shape) + 1j * rng.uniform(-2, 2, shape), dtype)
        floating = is_inexact(np.dtype(dtype))
        return np.asarray(rng.uniform(-2, 2, shape) if floating else rng.integers(-bound, bound, shape)).astype(dtype)

    if not shape or layout == "dense":
        return values(*shape)
    *rows, width = shape
    axis = seed % len(shape)
    match layout:
        case "offset":
            return values(math.prod(shape) + 2)[1 + seed % 2 :][: math.prod(shape)].reshape(shape)
        case "strided":
            return values(*rows, width * 2)[..., ::2]
        case "padded":
            return values(*rows, width + 1 + seed % 4)[..., :width]
        case "reversed":
            return np.flip(values(*shape), axis)
        case "transposed":
            return values(*shape[::-1]).T
    return np.broadcast_to(values(*shape[:axis], 1, *shape[axis + 1 :]), shape)


@dataclass(frozen=True)
class Call:
    """One set of inputs, and what NumPy makes of them with floats in float64. `str` gives the inputs as source."""

    sizes: dict
    recipes: list  # the arguments of `array` for each input
    inputs: list
    expected: list
    tolerance: float

    def __str__(self):
        return f"[{', '.join(f'array{recipe}' for recipe in self.recipes)}]"

    def check(self, results):
        for result, expected in zip(results, self.expected, strict=True):
            assert result.shape == expected.shape
            if is_inexact(expected.dtype):
                # A half is rounded once, however long the way to it.
                rounding = float(ml_dtypes.finfo(result.dtype).eps) / 2 if is_half(result.dtype) else 0
                np.testing.assert_allclose(_widened(result), expected, rtol=rounding, atol=self.tolerance)
            else:
                np.testing.assert_array_equal(result, expected, strict=True)


@dataclass(frozen=True)
class Graph:
    inputs: dict  # name: (shape, dtype)
    lines: list
    outputs: list
    calls: list

    def __str__(self):
        declared = [f"{name} = f.input({name!r}, {shape}, {dtype!r})" for name, (shape, dtype) in self.inputs.items()]
        return "\n".join([HEADER, *declared, *self.lines, f"f.output({', '.join(self.outputs)})"])

    def fusion(self):
        """A new, unscheduled fusion."""
        scope = {}
        exec(str(self), scope)
        return scope["f"]


def generate(seed, sizes=SMALL, most_elements=4096, most_operations=7, calls=2):
    """The graph of this seed. Axes take their lengths from `sizes`, and no tensor exceeds `most_elements`.

    Later calls differ from the first in only some sizes and layouts, so that they often reuse its kernels.
    """
    rng = random.Random(seed)
    while True:
        builder = _Builder(rng, sizes)
        graph = builder.build(rng.randint(1, most_operations))
        for _ in range(10 * calls):
            first = graph.calls[0] if graph.calls else None
            if call := _draw_call(rng, graph, builder.fusion, sizes, most_elements, first):
                graph.calls.append(call)
            if len(graph.calls) == calls:
                return graph


def _draw_call(rng, graph, fusion, choices, most_elements, like):
    """None if the sizes that are drawn do not suit the graph."""
    names = dict.fromkeys(entry for shape, _ in graph.inputs.values() for entry in shape if isinstance(entry, str))
    sizes = {name: rng.choice(choices) for name in names}
    if like:
        sizes = {n: rng.choice([sizes[n], old, old + 1, old + 4, max(old - 1, 0)]) for n, old in like.sizes.items()}
    values = Values({size_symbol(name): size for name, size in sizes.items()})
    if not all(requirement.holds(values) for requirement in fusion.sizes.requirements):
        return None
    if any(math.prod(max(values(a.extent), 1) for a in tensor.root) > most_elements for tensor in fusion.tensors):
        return None
    recipes = []
    for place, (name, (shape, dtype)) in enumerate(graph.inputs.items()):
        layout = like.recipes[place][2] if like and sizes and rng.random() < 0.8 else rng.choice(LAYOUTS)
        recipes.append((tuple(sizes.get(entry, entry) for entry in shape), dtype, layout, rng.randrange(100)))
        if name.startswith("index"):
            recipes[-1] += (max(values(_taken_extent(fusion, name)), 1),)
    inputs = [array(*recipe) for recipe in recipes]
    scope = dict(zip(graph.inputs, map(_widened, inputs), strict=True))
    try:
        with np.errstate(all="ignore"):
            exec("\n".join(graph.lines), {"ops": np}, scope)
    except IndexError:  # a take from an empty axis
        return None
    largest = max((np.abs(x).max(initial=1) for x in scope.values() if is_inexact(x.dtype)), default=1)
    limit = 6e4 if any(x.dtype == "float16" for x in inputs) else 1e6
    expected = [np.asarray(scope[name]) for name in graph.outputs]
    return Call(sizes, recipes, inputs, expected, 1e-4 * largest) if largest < limit else None


def _widened(x):
    return x.astype("complex128" if x.dtype.kind == "c" else "float64") if is_inexact(x.dtype) else x


def _taken_extent(fusion, name):
    tensor = fusion.inputs[name]
    while not getattr(tensor.operation, "lookups", ()):
        tensor = next(iter(tensor.consumers))
    return tensor.operation.lookups[0].extent


class _Builder:
    """Each method of `KINDS` gives an expression in a tensor `x`, or None if it has none for that tensor."""

    KINDS = (
        *("unary", "binary", "binary", "binary", "new_operand", "new_operand", "reduce", "reduce", "reduce"),
        *("normalize", "normalize", "view", "view", "permute", "expand", "squeeze", "stretch", "symmetrize"),
        *("slice", "pad", "concat", "flip", "take", "repeat"),
    )

    def __init__(self, rng, sizes):
        self.rng, self.sizes = rng, sizes
        self.fusion = fuser.Fusion()
        self.graph = Graph({}, [], [], [])
        self.tensors = {}
        self.dtype = rng.choice(DTYPES)
        symbolic = rng.choice([0, 0.5, 1])
        static = sizes if rng.random() < 0.3 else [size for size in sizes if size]  # an empty graph tests little
        self.extents = [name if rng.random() < symbolic else rng.choice(static) for name in "abc"]

    def build(self, count):
        rng, graph = self.rng, self.graph
        self.declare("x", [self.extent() for _ in range(rng.choice([1, 2, 2, 2, 2, 3, 3]))], self.dtype)
        names = ["x0"]
        while len(graph.lines) < count:
            x = names[-1] if rng.random() < 0.75 else rng.choice(names)
            expression = getattr(self, rng.choice(self.KINDS))(x, self.tensors[x].shape)
            name = f"v{len(graph.lines)}"
            try:
                with self.fusion.defining():
                    self.tensors[name] = eval(expression, {"ops": fuser.ops}, self.tensors) if expression else None
            except fuser.DefinitionError:
                continue
            if self.tensors[name] is None:
                del self.tensors[name]
                continue
            graph.lines.append(f"{name} = {expression}")
            names.append(name)
        leaves = [name for name in names[1:-1] if not self.tensors[name].consumers and rng.random() < 0.7]
        graph.outputs.extend([names[-1], *leaves, *rng.choices(names, k=rng.choice([0, 0, 0, 1, 1, 2]))])
        return graph

    def extent(self):
        return 1 if self.rng.random() < 0.08 else self.rng.choice(self.extents)

    def declare(self, stem, shape, dtype):
        name = f"{stem}{len(self.graph.inputs)}"
        self.graph.inputs[name] = tuple(shape), dtype
        self.tensors[name] = self.fusion.input(name, shape, dtype)
        return name

    def axes(self, shape):
        return tuple(sorted(self.rng.sample(range(len(shape)), min(self.rng.choice([1, 1, 1, 2, 3]), len(shape)))))

    def combine(self, x, y):
        forms = ["{} + {}", "{} - {}", "{} * {}", "ops.maximum({}, {})"]
        return self.rng.choice(forms).format(*self.rng.sample([x, y], 2))

    def unary(self, x, shape):
        floating = is_inexact(self.tensors[x].dtype)
        special = ["ops.tanh({})", "{} * 0.5"] if floating else ["{} // 3", "ops.where({0} > 2, {0}, {0} + 5)"]
        if self.tensors[x].dtype.kind == "c":  # tanh has poles there
            special = ["ops.conj({})", "{} / (2 - 1j)", "{} * 0.5j"]
        return self.rng.choice(["{} + 1", "-{}", "ops.abs({})", *special]).format(x)

    def binary(self, x, shape):
        def fits(other):
            return all(a == b or 1 in (a, b) for a, b in zip(shape[::-1], other.shape[::-1], strict=False))

        return self.combine(x, self.rng.choice([name for name, other in self.tensors.items() if fits(other)]))

    def new_operand(self, x, shape):
        rng = self.rng
        declarable = [e if isinstance(e, int) else str(e) if str(e) in self.extents else 1 for e in shape]
        other = [
            self.extent() if e == 1 else d if rng.random() < 0.7 else 1 for e, d in zip(shape, declarable, strict=True)
        ]
        other = rng.choice([other, other, other[1:], [self.extent(), *other][-4:]])
        return self.combine(x, self.declare("x", other, self.dtype if rng.random() < 0.85 else "int16"))

    def reduce(self, x, shape):
        how, keep = self.rng.choice(["sum", "sum", "max", "min"]), self.rng.choice(["", ", keepdims=True"])
        return shape and f"ops.{how}({x}, axis={self.axes(shape)}{keep})"

    def normalize(self, x, shape):
        how = self.rng.choice(["sum", "max"])
        return shape and f"{x} - ops.{how}({x}, axis={self.axes(shape)}, keepdims=True)"

    def view(self, x, shape):
        if not shape:
            return None
        entries = [str(e) if isinstance(e, int) else f"{x}.shape[{axis}]" for axis, e in enumerate(shape)]
        axis = self.rng.randrange(len(shape))
        size = shape[axis]
        if axis and self.rng.random() < 0.6:
            before, after = entries[axis - 1 : axis + 1]
            entries[axis - 1 : axis + 1] = self.rng.choice([[f"{before} * {after}"]] * 2 + [[after, before]])
        elif len(shape) < 4:
            factor = self.rng.choice([k for k in (1, 2, 3, 4, 8) if not isinstance(size, int) or size % k == 0])
            entries[axis : axis + 1] = self.rng.sample([str(factor), f"{entries[axis]} // {factor}"], 2)
        return f"ops.reshape({x}, ({', '.join(entries)},))"

    def permute(self, x, shape):
        return len(shape) > 1 and f"ops.permute_dims({x}, {self.rng.sample(range(len(shape)), len(shape))})"

    def expand(self, x, shape):
        return len(shape) < 4 and f"ops.expand_dims({x}, axis={self.rng.randint(0, len(shape))})"

    def squeeze(self, x, shape):
        return 1 in shape and f"ops.squeeze({x}, axis={shape.index(1)})"

    def stretch(self, x, shape):
        return len(shape) < 3 and f"ops.broadcast_to({x}, ({self.rng.choice(self.sizes)}, *{x}.shape))"

    def symmetrize(self, x, shape):
        if len(shape) == 1:
            return self.combine(f"{x}[:, None]", f"{x}[None, :]")
        return len(shape) == 2 and shape[0] == shape[1] and self.combine(x, f"{x}.T")

    def slice(self, x, shape):
        keys = [":", ":", ":", "1:", ":-1", "::2", "::-1", "1::3", ":4", "4:", "-3:", "0", "-1", "2:3"]
        return shape and f"{x}[{', '.join(self.rng.choice(keys) for _ in shape)}]"

    def pad(self, x, shape):
        widths = [tuple(self.rng.choices([0, 0, 0, 1, 2, 4], k=2)) for _ in shape]
        return shape and f"ops.pad({x}, {widths}, {self.rng.choice(['constant_values=3'] * 3 + [repr('edge')])})"

    def concat(self, x, shape):
        other = self.rng.choice([name for name, other in self.tensors.items() if other.shape == shape])
        return shape and f"ops.concat([{x}, {other}], axis={self.rng.randrange(len(shape))})"

    def flip(self, x, shape):
        return shape and f"ops.flip({x}, axis={self.axes(shape)})"

    def take(self, x, shape):
        if not shape or 0 in shape:
            return None
        index = self.declare("index", [self.extent()], self.rng.choice(["int32", "int64"]))
        return f"ops.take({x}, {index}, axis={self.rng.randrange(len(shape))})"

    def repeat(self, x, shape):
        forms = [f"ops.repeat({x}, 2, axis=-1)", f"ops.tile({x}, (3,))", f"ops.roll({x}, 2, axis=0)"]
        return shape and self.rng.choice(forms)
