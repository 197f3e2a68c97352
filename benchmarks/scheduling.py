"""How the time of each schedule call grows from 1,000 operations to 10,000: `python benchmarks/scheduling.py`.

Times are the process's CPU time, with the garbage collector on, and the least of a few runs on fresh graphs.
"""

import gc
import sys
import time

import fuser
from fuser import ops

SIZES, REPEATS, LIMIT = (1_000, 10_000), 3, 15


def diamonds(x, operations):
    for _ in range(operations // 3):
        x = ops.sin(x) + ops.cos(x)
    return x


def normalizations(x, operations):
    """Diamonds with a reduction on one side."""
    for _ in range(operations // 3):
        x = x - ops.expand_dims(ops.max(x, axis=1), axis=1)
    return x


def fan(x, operations):
    """One tensor that half of all the others read."""
    y = shared = ops.sin(x)
    for _ in range(operations // 2):
        y = y + ops.cos(shared)
    return y


def measure(graph, operations):
    def build():
        f = fuser.Fusion()
        x = f.input("x", ("rows", "cols"))
        y = graph(x, operations)
        f.output(y)
        y.split(1, 128).split(0, 4).parallelize(0, "blockIdx.x").parallelize(3, "threadIdx.x")
        return f, x, y

    def timed(call, *arguments):
        gc.collect()
        start = time.process_time()
        call(*arguments)
        return time.process_time() - start

    f, x, y = build()
    seconds = {
        "TransformPropagator": timed(lambda reference: fuser.TransformPropagator(reference).run(), y),
        "parallelize_like": timed(fuser.parallelize_like, y),
        "inline_at": timed(fuser.inline_at, y, 2),
        "inline_most": timed(fuser.inline_most, f),
    }
    f, x, y = build()
    return seconds | {"compute_at": timed(fuser.compute_at, x, y, 2)}


def main():
    worst = 0
    print(f"{'graph':16}{'call':21}{SIZES[0]:>9,}{SIZES[1]:>9,}  ratio")
    for graph in (diamonds, normalizations, fan):
        small, large = ([measure(graph, size) for _ in range(REPEATS)] for size in SIZES)
        for call in small[0]:
            short, long = (min(run[call] for run in runs) for runs in (small, large))
            worst = max(worst, long / short)
            print(f"{graph.__name__:16}{call:21}{short:8.3f}s{long:8.3f}s{long / short:7.1f}", flush=True)
    return worst > LIMIT


if __name__ == "__main__":
    sys.exit(main())
