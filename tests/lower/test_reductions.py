import itertools

import numpy as np
import pytest

import fuser
from fuser import ops
from fuser.ir.domain import THREADS
from tests.lower.kernels import body_of, centred_rows, kernel_of, sass_of, spread
from tests.support.running import assert_close, normal

SUBSETS = [axes for count in (1, 2, 3) for axes in itertools.combinations(range(3), count)]


def integers(*shape):
    return np.random.default_rng(0).integers(-999, 999, shape, dtype=np.int32)


@pytest.mark.parametrize("axes", SUBSETS, ids=str)
@pytest.mark.parametrize("block", [(8, 4, 4), (64, 2, 2), (5, 3, 7), ("x", "y", "z")], ids=str)
def test_every_thread_gets_the_sum_over_any_thread_dimensions(run, block, axes):
    f = fuser.Fusion()
    x = f.input("x", block, "int32")
    y = x - ops.sum(x, axis=axes, keepdims=True)
    f.output(y)
    spread(y, *THREADS)
    x = integers(*((11, 6, 3) if "x" in block else block))
    np.testing.assert_array_equal(run(f, [x])[0], x - x.sum(axis=axes, keepdims=True))


@pytest.mark.parametrize("threads", [1, 2, 31, 32, 33, 96, 1000, 1024])
@pytest.mark.parametrize("symbolic", [False, True])
def test_a_maximum_over_any_number_of_threads(run, threads, symbolic):
    f, x = fuser.Fusion(), -np.abs(normal(2, threads))
    y = ops.max(f.input("x", (2, "n" if symbolic else threads)), axis=1)
    f.output(y.parallelize(1, "threadIdx.x"))
    assert_close(run(f, [x]), x.max(axis=1))


def test_one_warp_reduces_by_shuffles_alone():
    f, x = centred_rows(threads=32), normal(2, 128)
    assert (sass_of(f, [x]).count("SHFL"), sass_of(f, [x]).count("BAR"), kernel_of(f, [x]).shared_bytes) == (5, 0, 0)


def test_several_warps_exchange_one_value_each_at_one_barrier():
    f, x = centred_rows(threads=256), normal(2, 1024)
    assert (sass_of(f, [x]).count("BAR"), kernel_of(f, [x]).shared_bytes) == (1, 8 * 4)


def grid_sum():
    f = fuser.Fusion()
    total = ops.sum(f.input("x", ("rows", "n")), axis=1)
    f.output(total, total * 2 + f.input("bias", ("rows",)))
    total.split(1, 32).split(1, 3)
    return spread(total, "blockIdx.y", "blockIdx.x", "serial", "threadIdx.x")


@pytest.mark.parametrize("size", [0, 1, 97, 5000])
def test_the_consumers_of_a_sum_over_blocks_see_all_of_it(run, size):
    x, bias = normal(3, size), normal(3)
    total = x.sum(axis=1, dtype=np.float64)
    assert_close(run(grid_sum(), [x, bias]), total, total * 2 + bias, tolerance=1e-4)


def test_a_sum_over_blocks_has_the_same_bits_at_every_call(run):
    f, inputs = grid_sum(), [normal(3, 5000), normal(3)]
    assert len({run(f, inputs)[0].tobytes() for _ in range(3)}) == 1
    assert "atomicAdd" not in kernel_of(f, inputs).source


def test_two_reductions_over_blocks_may_follow_one_another(run):
    f, x = fuser.Fusion(), integers(5, 70)
    rows = ops.sum(f.input("x", ("m", "n"), "int32"), axis=1)
    f.output(ops.max(rows))
    spread(rows.split(1, 8), "blockIdx.y", "blockIdx.x", "threadIdx.x")
    assert run(f, [x])[0] == x.sum(axis=1).max()
    assert body_of(f, [x]).count("last_to_arrive") == 2


def test_an_outer_reduction_over_blocks_keeps_its_vectors(run):
    f, x = fuser.Fusion(), normal(100, 256)
    y = ops.sum(f.input("x", ("m", "n")), axis=0)
    f.output(y)
    y.split(1, 4).split(1, 32).split(0, 4).split(0, 3, inner=False).reorder([3, 4, 0, 2, 1, 5])
    spread(y, "blockIdx.x", "threadIdx.x", "blockIdx.y", "threadIdx.y", "serial", "vectorize")
    assert_close(run(f, [x]), x.sum(axis=0, dtype=np.float64))
    assert 16 in sass_of(f, [x]).load_widths


@pytest.mark.parametrize("factored", [False, True])
def test_a_long_float32_sum_does_not_drift(run, factored):
    f, x = fuser.Fusion(), np.full(300_000, 0.1, np.float32)
    y = ops.sum(f.input("x", ("n",)))
    f.output(y.split(0, 2).parallelize(1, "threadIdx.x"))
    if factored:
        fuser.rfactor(y, [0])
    assert_close(run(f, [x]), x.sum(dtype=np.float64), tolerance=2e-7)


def test_a_short_float32_sum_needs_no_float64():
    assert "double" not in body_of(centred_rows(), [normal(2, 4096)])
