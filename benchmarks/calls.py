"""The time of a warm call on 64 elements, beside `jax.jit`'s: `python -m benchmarks.calls`."""

import itertools
import statistics
import timeit

import jax
import numpy as np
import torch

import fuser
from benchmarks.tables import print_table

ROUNDS, CALLS = 21, 200


def formula(a, b):
    return a * b + 1


def main():
    a, b, out = np.ones(64, np.float32), np.ones(64, np.float32), [np.ones(64, np.float32)]
    in_jax, in_torch = [*map(jax.numpy.asarray, (a, b))], [*map(torch.tensor, (a, b))]
    f = fuser.Fusion()
    f.output(formula(f.input("a", ("n",)), f.input("b", ("n",))))
    fused, peer, program = fuser.jit(formula), jax.jit(formula), fuser.compile(f, [a, b])
    other, long = fuser.jit(formula), np.ones(2 * CALLS * ROUNDS, np.float32)
    pieces = (long[:size] for size in itertools.count(100))
    runners = {
        "`fuser.jit`": lambda: fused(a, b),
        "`program(a, b)`": lambda: program(a, b),
        "`program(a, b, out=out)`": lambda: program(a, b, out=out),
        "`fuser.jit`, on PyTorch tensors": lambda: fused(*in_torch),
        "`fuser.jit`, on a size that it has not seen": lambda: other(piece := next(pieces), piece),
        "`jax.jit`, on its own arrays": lambda: peer(*in_jax),
    }
    rounds = [[timeit.timeit(runner, number=CALLS) / CALLS for runner in runners.values()] for _ in range(ROUNDS)]
    medians = (f"{statistics.median(seconds) * 1e6:.1f}" for seconds in zip(*rounds, strict=True))
    print_table(["call", "us"], zip(runners, medians, strict=True))


if __name__ == "__main__":
    main()
