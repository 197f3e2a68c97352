import pytest

import fuser
from fuser import ops
from tests.lower.kernels import body_of, counts_of, kernel_of, spread
from tests.support.running import assert_close, normal


def transpose(dtype="float32", rows="blockIdx.y", memory="shared"):
    """32x32 tiles, read and written with threadIdx.x along the contiguous axis."""
    f = fuser.Fusion()
    x = f.input("x", ("m", "n"), dtype)
    y = x.T
    f.output(y)
    tile = fuser.cache_after(x).set_memory(memory)
    y.split(1, 32).split(0, 32).reorder([0, 2, 1, 3])
    spread(y, rows, "blockIdx.x", inline=False)
    fuser.inline_at(y, 2)
    for tensor in (tile.reorder({2: 3}), y):
        tensor.split(2, 8).parallelize(2, "unroll").parallelize(3, "threadIdx.y").parallelize(4, "threadIdx.x")
    return f


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
def test_a_transposed_tile_is_coalesced_and_free_of_bank_conflicts(run, dtype):
    f, x = transpose(dtype), (normal(64, 96) * 99).astype(dtype)
    assert_close(run(f, [x]), x.T)
    counts = counts_of(f, [x])
    assert (counts.bank_conflicts, counts.sector_efficiency) == (0, 1)
    assert body_of(f, [x]).count("__syncthreads") == 1
    assert kernel_of(f, [x]).shared_bytes <= 32 * 34 * x.itemsize


@pytest.mark.parametrize("memory", ["shared", "global"])
def test_a_tile_that_a_loop_reuses_has_a_barrier_before_its_next_write(run, memory):
    f, x = transpose(rows="serial", memory=memory), normal(45, 70)
    assert_close(run(f, [x]), x.T)
    assert body_of(f, [x]).count("__syncthreads") == 2


def test_all_threads_wait_for_a_value_that_the_first_has_stored(run):
    f, x = fuser.Fusion(), normal(64)
    source = f.input("x", (64,))
    first = source[0] + 1
    f.output((source * first.set_memory("shared")).parallelize(0, "threadIdx.x"))
    assert_close(run(f, [x]), x * (x[0] + 1))


def test_shared_memory_that_each_thread_keeps_to_itself_needs_no_barrier(run):
    f, x = fuser.Fusion(), normal(100)
    h = f.input("x", ("n",)) + 1
    y = h * 2
    f.output(y)
    h.set_memory("shared")
    spread(y.split(0, 32), "serial", "threadIdx.x")
    assert_close(run(f, [x]), (x + 1) * 2)
    assert "__syncthreads" not in body_of(f, [x])


def test_a_shared_row_of_symbolic_width_may_take_nearly_all_that_the_chip_has(run):
    f, x = fuser.Fusion(), normal(57000)
    h = f.input("x", ("n",)) + 1
    y = ops.flip(h)
    f.output(y)
    for tensor in (h.set_memory("shared"), y):
        tensor.split(0, 64).parallelize(1, "threadIdx.x")
    assert_close(run(f, [x]), x[::-1] + 1)
