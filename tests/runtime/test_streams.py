"""On the fake GPU: each library's arrays run on its own stream and device, with its own memory."""

import numpy as np
import pytest

import fuser
from fuser import ops
from tests.runtime.test_program import grid_sum
from tests.support import fake_cupy, fake_streams, fake_torch
from tests.support.running import assert_close, normal
from tests.support.schedules import start

X = normal(200)


@pytest.fixture
def log(cupy):
    return fake_streams.log


@pytest.fixture
def torch(cupy, monkeypatch):
    return fake_torch.install(monkeypatch)


class Exported:
    """Nothing but the CUDA Array Interface, as numba's device arrays have it."""

    def __init__(self, array, stream, read_only=False):
        layout = {"shape": array.shape, "strides": array.strides, "typestr": array.dtype.str}
        data = fake_cupy.lend(array._host, array.device.id), read_only
        self.__cuda_array_interface__ = {"version": 3, "data": data, "stream": stream, **layout}


def test_counters_are_zeroed_once_for_each_stream_and_at_each_capture(cupy, log):
    x, one, other = cupy.asarray(X), cupy.cuda.Stream(), cupy.cuda.Stream()
    program = fuser.compile(grid_sum(), [x])
    for stream, capturing, zeroed in [(one, 0, 1), (one, 0, 0), (other, 0, 1), (one, 1, 1), (one, 1, 1), (one, 0, 0)]:
        stream.capturing = capturing
        log.clear()
        with stream:
            assert_close([program(x)[0].get()], X.sum())
        assert log == [("zeros", stream.ptr)] * zeroed + [("launch", stream.ptr)]


def test_a_warm_call_follows_its_arrays_to_their_gpu_and_their_alignment(cupy):
    twice, first = fuser.jit(lambda x: x * 2), cupy.asarray(X)
    with cupy.cuda.Device(1):
        second = cupy.asarray(X)
    for x in [first[:64], second[:64], first[1:65]] * 2:
        y = twice(x)
        assert y.device.id == cupy.launches[-1][1] == x.device.id
        assert_close([y.get()], x.get() * 2)
    assert cupy.cuda.runtime.getDevice() == 0


def test_running_out_of_memory_in_a_warm_call_is_a_device_error(cupy):
    twice, x = fuser.jit(lambda x: x * 2), cupy.asarray(X)
    twice(x)
    fake_cupy._machine.largest_allocation = 0
    with pytest.raises(fuser.DeviceError, match="Out of memory"):
        twice(x)


def test_a_gpu_newer_than_nvrtc_gets_the_cubin_of_its_generation(monkeypatch):
    cupy = fake_cupy.install(monkeypatch, capabilities=("129",))
    assert_close([fuser.jit(lambda x: x * 129)(cupy.asarray(X)).get()], X * 129)


def test_cuda_tensors_use_torchs_stream_and_memory_and_never_wait(cupy, torch, log):
    fake_cupy._machine.largest_allocation = -1
    x = torch.on_gpu(X, 1)
    program = fuser.compile(grid_sum(), [x])
    for stream, made in [(7, ["zeros"]), (7, []), (9, ["zeros"])]:
        torch.streams[1] = stream
        torch.made.clear()
        (total,) = program(x)
        assert (log[-1], cupy.launches[-1][1], total.device) == (("launch", stream), 1, x.device)
        assert torch.made == ["empty", "empty", *made]
        assert_close([total.host], X.sum())
    assert torch.waits == 0


def test_a_cuda_tensor_is_updated_in_place(cupy, torch):
    x, fused = torch.on_gpu(X.copy()), fuser.jit(lambda x: x + X)
    program = fuser.compile(fused.fusion(x), [x])
    torch.made.clear()
    for _ in range(2):
        program(x, out=[x])
    assert (x.version, torch.made) == (2, [])
    assert_close([x.host], X * 3)


def test_checked_indices_are_refused_in_a_graph_capture(cupy):
    f = fuser.Fusion()
    f.output(ops.take(f.input("x", ("n",)), f.input("at", ("k",), "int64"), axis=0))
    inputs = [cupy.asarray(X), cupy.asarray(np.arange(3))]
    with cupy.cuda.Stream() as stream:
        assert_close([fuser.run(f, inputs)[0].get()], X[:3])
        stream.capturing = True
        with pytest.raises(fuser.DeviceError, match="CUDA graph"):
            fuser.run(f, inputs)


def test_exported_arrays_run_on_the_stream_that_they_name(cupy, log):
    f, x, w = start(("n",), ("n",))
    f.output(x - w)
    with cupy.cuda.Device(1):
        x, w = cupy.asarray(X), cupy.asarray(X * 3)
    for streams, expected in [
        ((5, 5), [("launch", 5)]),
        ((5, 6), [("wait", 5, 6), ("launch", 5), ("wait", 6, 5)]),
        ((None, None), [("launch", 0), ("synchronize", 0)]),
    ]:
        log.clear()
        (y,) = fuser.run(f, [*map(Exported, (x, w), streams)])
        assert (log, y.device.id) == (expected, 1)
        assert_close([y.get()], X - X * 3)
    with pytest.raises(fuser.InputError, match="read-only"):
        fuser.run(f, [Exported(x, 5), Exported(w, 5)], out=[Exported(x, 5, read_only=True)])
    with pytest.raises(fuser.InputError, match="one library"):
        fuser.run(f, [Exported(x, 5), w])
