"""A stand-in for CuPy 14 and the driver, so that the cuda device can be tested without a GPU.

It loads the real cubin, checks each launch against it, and runs the kernel's source on the emulator. What CuPy or the
driver would refuse raises their error; what they would let through, to corrupt a result, raises `WrongLaunch`.
"""

import functools
import math
import struct
import sys
import threading
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType, SimpleNamespace

import numpy as np

from fuser.runtime.devices.cuda import Cuda
from tests.support import fake_streams

_SHARED_LIMITS = {"75": 64 * 1024, "80": 163 * 1024, "86": 99 * 1024, "90": 227 * 1024, "120": 99 * 1024}


class WrongLaunch(AssertionError):
    """On a GPU this launch would raise nothing, and be wrong."""


class CUDADriverError(RuntimeError):
    pass


class CUDARuntimeError(RuntimeError):
    pass


class OutOfMemoryError(MemoryError):
    pass


class _Thread(threading.local):
    def __init__(self):
        self.gpus = [0]  # the current one is last
        self.loading = None  # the Code within Cuda.load


@dataclass
class _Machine:
    capabilities: tuple
    largest_allocation: int
    kernels: list = field(default_factory=list)
    launches: list = field(default_factory=list)
    images: dict = field(default_factory=dict)
    lent: dict = field(default_factory=dict)  # by address
    thread: _Thread = field(default_factory=_Thread)


# Every installation shares the classes below, so a launcher that a cache kept from an earlier test still works.
_machine = None


def install(monkeypatch, *, capabilities=("90", "80"), largest_allocation=2**30):
    """Make `import cupy` give the fake, and return it. There is one GPU for each compute capability.

    Beyond CuPy's names it has `kernels`, each RawKernel loaded, and `launches`: (name, gpu, grid, block, shared_bytes).
    """
    machine = _Machine(capabilities, largest_allocation)
    monkeypatch.setitem(globals(), "_machine", machine)
    load = Cuda.load

    def load_and_tell(device, code):
        machine.thread.loading = code
        return load(device, code)

    monkeypatch.setattr(Cuda, "load", load_and_tell)

    cupy = ModuleType("cupy")
    for public in (ndarray, asarray, asnumpy, empty, zeros, broadcast_to, copyto, may_share_memory, RawModule):
        setattr(cupy, public.__name__, public)
    cupy.cuda = SimpleNamespace(
        Device=Device,
        Stream=fake_streams.Stream,
        get_current_stream=fake_streams.get_current_stream,
        driver=SimpleNamespace(CUDADriverError=CUDADriverError),
        memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
        runtime=SimpleNamespace(CUDARuntimeError=CUDARuntimeError, getDevice=_current, getDeviceCount=_count),
    )
    cupy.cuda.runtime.pointerGetAttributes = lambda address: SimpleNamespace(device=machine.lent[address].device.id)
    fake_streams.log.clear()
    cupy.kernels, cupy.launches = machine.kernels, machine.launches
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    return cupy


def _count():
    if not _machine.capabilities:
        raise CUDARuntimeError("cudaErrorNoDevice: no CUDA-capable device is detected")
    return len(_machine.capabilities)


def _current():
    _count()
    return _machine.thread.gpus[-1]


class Device:
    def __init__(self, device=None):
        self.id = _current() if device is None else int(device)

    def __int__(self):
        return self.id

    def __eq__(self, other):
        return isinstance(other, Device) and other.id == self.id

    def __enter__(self):
        if not 0 <= self.id < _count():
            raise CUDARuntimeError("cudaErrorInvalidDevice: invalid device ordinal")
        _machine.thread.gpus.append(self.id)
        return self

    def __exit__(self, *exception):
        _machine.thread.gpus.pop()

    def synchronize(self):
        pass

    @property
    def compute_capability(self):
        return _machine.capabilities[self.id]

    @property
    def attributes(self):
        return {"MaxSharedMemoryPerBlockOptin": _SHARED_LIMITS[self.compute_capability]}


def _of_host(name):
    return property(lambda self: getattr(self._host, name))


class ndarray:
    __module__ = "cupy"
    __hash__ = None

    def __init__(self, host, device, allocation):
        self._host, self.device, self._allocation = host, device, allocation

    shape, strides, dtype, ndim, size, itemsize, nbytes = map(
        _of_host, ("shape", "strides", "dtype", "ndim", "size", "itemsize", "nbytes")
    )

    @property
    def flags(self):  # CuPy has neither `writeable` nor `aligned`
        return SimpleNamespace(c_contiguous=self._host.flags.c_contiguous, f_contiguous=self._host.flags.f_contiguous)

    @property
    def data(self):
        return SimpleNamespace(ptr=self._host.ctypes.data if self._allocation.size else 0, device_id=self.device.id)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("a CuPy array is never converted to NumPy implicitly; call .get()")

    def __repr__(self):
        return f"cupy.{self._host!r}"

    def __len__(self):
        return len(self._host)

    def __bool__(self):
        return bool(self._host)

    def item(self):
        return self._host.item()

    def get(self, *, order="C"):
        return self._host.copy(order)

    def set(self, array):
        if not isinstance(array, np.ndarray) or array.dtype != self.dtype:
            raise TypeError(f"set() takes a NumPy array of {self.dtype}")
        if array.shape != self.shape:
            raise ValueError(f"set() takes an array of shape {self.shape}")
        if not self._host.flags.forc:
            raise RuntimeError("set() cannot write to an array that is not contiguous")
        self._host[...] = array

    def copy(self):
        result = empty(self.shape, self.dtype)
        result._host[...] = self._host
        return result

    def _view(self, host):
        if host.size and not np.may_share_memory(host, self._allocation):
            raise NotImplementedError("the fake makes only views")
        return ndarray(host, self.device, self._allocation)

    def __getitem__(self, key):
        key = key if isinstance(key, tuple) else (key,)
        return self._view(self._host[key if ... in key else (*key, ...)])  # a 0-d view where NumPy gives a scalar

    def __setitem__(self, key, value):
        if isinstance(value, np.ndarray) and value.ndim:
            raise ValueError("a NumPy array cannot be assigned to a CuPy array")
        if any(array.device.id != _current() for array in (self, value) if isinstance(array, ndarray)):
            raise ValueError("an array is not on the current GPU")
        self[key]._host[...] = value._host if isinstance(value, ndarray) else value

    def reshape(self, *shape):
        return self._view(self._host.reshape(*shape))

    def transpose(self, *axes):
        return self._view(self._host.transpose(*axes))

    def view(self, dtype=None):
        return self._view(self._host.view(self.dtype if dtype is None else dtype))

    T = property(transpose)


def empty(shape, dtype=float, order="C"):
    nbytes = math.prod(shape if isinstance(shape, tuple) else (shape,)) * np.dtype(dtype).itemsize
    if nbytes > _machine.largest_allocation:
        raise OutOfMemoryError(f"Out of memory allocating {nbytes:,} bytes")
    memory = np.full(nbytes + 256, 0xCD, np.uint8)  # not zeros, as the pool hands out used memory
    allocation = memory[-memory.ctypes.data % 256 :][:nbytes]
    return ndarray(allocation.view(dtype).reshape(shape, order=order), Device(), allocation)


def zeros(shape, dtype=float):
    array = empty(shape, dtype)
    array._allocation[...] = 0
    fake_streams.log.append(("zeros", fake_streams.get_current_stream().ptr))
    return array


def lend(host, gpu):
    """The address of another library's array, by which a kernel or `asarray` may then be given it."""
    if gpu is not None:
        _machine.lent[host.ctypes.data] = ndarray(host, Device(gpu), host)
    return host.ctypes.data


def asarray(array, dtype=None, *, blocking=False):
    if interface := getattr(array, "__cuda_array_interface__", None):
        if interface["stream"]:
            fake_streams.log.append(("synchronize", interface["stream"]))
        array = _machine.lent[interface["data"][0]]
    if isinstance(array, ndarray) and array.device.id == _current() and (dtype is None or dtype == array.dtype):
        return array
    host = np.asarray(array._host if isinstance(array, ndarray) else array, dtype)
    result = empty(host.shape, host.dtype.newbyteorder("="), "F" if host.flags.fnc else "C")
    result._host[...] = 0 if host.ndim == 0 and host == 0 else host  # CuPy loses the sign of a 0-d zero
    return result


def asnumpy(array):
    return array.get() if isinstance(array, ndarray) else np.asarray(array)


def broadcast_to(array, shape):
    strides = np.broadcast_to(array._host, shape).strides
    return array._view(np.lib.stride_tricks.as_strided(array._host, shape, strides))


def copyto(destination, source):
    if isinstance(source, np.ndarray) and source.size != 1:
        raise ValueError("a NumPy array cannot be copied to a CuPy array with copyto")
    np.copyto(destination._host, source._host if isinstance(source, ndarray) else source)


def may_share_memory(first, second):
    return np.may_share_memory(first._host, second._host)


@dataclass(frozen=True)
class _Entry:
    """What the driver reads from a cubin about one kernel."""

    capability: int
    parameter_sizes: list
    most_threads: int


def _read_entry(image, name):
    (table,), (flags,) = struct.unpack_from("<Q", image, 40), struct.unpack_from("<I", image, 48)
    stride, count, names_section = struct.unpack_from("<3H", image, 58)
    headers = [struct.unpack_from("<I20xQQ", image, table + index * stride) for index in range(count)]
    names = image[headers[names_section][1] :]
    sections = {names[at : names.index(0, at)].decode(): image[start : start + size] for at, start, size in headers}
    if f".nv.info.{name}" not in sections:
        raise CUDADriverError("CUDA_ERROR_NOT_FOUND: named symbol not found")

    records, sizes, most_threads = sections[f".nv.info.{name}"], {}, 1024
    while records:
        form, attribute, value = struct.unpack_from("<BBH", records)
        if attribute == 0x17:  # EIATTR_KPARAM_INFO
            ordinal, bits = struct.unpack_from("<4xH2xI", records, 4)
            sizes[ordinal] = bits >> 18
        elif attribute == 0x05:  # EIATTR_MAX_THREADS, from __launch_bounds__
            most_threads = math.prod(struct.unpack_from("<3I", records, 4))
        records = records[4 + (value if form == 4 else 0) :]  # in form 4, the value is the length of what follows
    return _Entry(flags >> 8 & 0xFF, [sizes[ordinal] for ordinal in sorted(sizes)], min(most_threads, 1024))


class RawModule:
    def __init__(self, *, path):
        self._path = path

    def get_function(self, name):
        """As in CuPy, the file is read here, and only once for each path and GPU."""
        key = (self._path, _current())
        if key not in _machine.images:
            if not Path(self._path).exists():
                raise CUDADriverError("CUDA_ERROR_FILE_NOT_FOUND: file not found")
            _machine.images[key] = Path(self._path).read_bytes()
        entry = _read_entry(_machine.images[key], name)
        capability = int(Device().compute_capability)
        if entry.capability // 10 != capability // 10 or entry.capability > capability:
            raise CUDADriverError("CUDA_ERROR_NO_BINARY_FOR_GPU: no kernel image is available for this device")
        _machine.kernels.append(kernel := RawKernel(_machine.thread.loading, entry))
        return kernel


class RawKernel:
    def __init__(self, code, entry):
        self._code, self._entry, self._gpu = code, entry, _current()
        self._shared_limit = 48 * 1024

    @property
    def max_dynamic_shared_size_bytes(self):
        return self._shared_limit

    @max_dynamic_shared_size_bytes.setter
    def max_dynamic_shared_size_bytes(self, size):
        if size > Device(self._gpu).attributes["MaxSharedMemoryPerBlockOptin"]:
            raise CUDADriverError("CUDA_ERROR_INVALID_VALUE: more shared memory than the GPU has")
        self._shared_limit = size

    def __call__(self, grid, block, args, *, shared_mem=0, stream=None):
        if _current() != self._gpu:
            raise CUDADriverError(
                "CUDA_ERROR_FILE_NOT_FOUND: the cubin was loaded on another GPU, and its file is gone"
            )
        if type(grid) is not tuple or type(block) is not tuple:
            raise TypeError("the grid and the block must be tuples")
        grid, block = (*grid, 1, 1)[:3], (*block, 1, 1)[:3]
        self._check_resources(grid, block, shared_mem)
        sizes, parameters = self._entry.parameter_sizes, self._code.parameters
        if not len(args) == len(sizes) == len(parameters):
            raise WrongLaunch(f"{len(args)} arguments; the cubin takes {len(sizes)} and the Code {len(parameters)}")
        arguments = [_pack(*each) for each in zip(args, parameters, sizes, strict=True)]
        _machine.launches.append((self._code.name, self._gpu, grid, block, shared_mem))
        fake_streams.log.append(("launch", (stream or fake_streams.get_current_stream()).ptr))
        self._emulate(grid, block, arguments)

    def _check_resources(self, grid, block, shared_bytes):
        if min(*grid, *block) < 1 or grid[0] >= 2**31:
            raise WrongLaunch(f"CuPy would silently change grid {grid} or block {block}")
        if max(grid[1:]) > 65535:
            raise CUDADriverError("CUDA_ERROR_INVALID_VALUE: the grid is too large")
        if block[2] > 64 or math.prod(block) > self._entry.most_threads:
            raise CUDADriverError("CUDA_ERROR_INVALID_VALUE: the block is too large")
        if shared_bytes > self._shared_limit:
            raise CUDADriverError("CUDA_ERROR_INVALID_VALUE: more shared memory than the kernel opted in to")
        if shared_bytes < self._code.shared_bytes:
            raise WrongLaunch(f"{shared_bytes} bytes of shared memory, of the {self._code.shared_bytes} that it uses")

    @functools.cached_property
    def _emulate(self):
        from fuser.runtime.devices.emulator import Emulator

        return Emulator().load(self._code)


def _pack(argument, parameter, size):
    """The argument as the emulator takes it, if the bytes that CuPy would pass are what the kernel expects."""
    argument = _machine.lent.get(argument, argument) if type(argument) is int else argument
    if isinstance(argument, ndarray):
        if argument.size and argument.device.id != _current():
            raise WrongLaunch(f"{parameter.label} is on GPU {argument.device.id}, not the current one")
        value, passed, kind = argument._host, 8, "array"
    elif isinstance(argument, np.generic) or type(argument) in (bool, int, float, complex):
        value = np.asarray(argument)[()]
        passed, kind = value.itemsize, "scalar"
    elif isinstance(argument, np.ndarray) and argument.size == 1:
        raise WrongLaunch(f"{parameter.label} is a NumPy array of one element, which CuPy would pass by value")
    else:
        raise TypeError(f"{parameter.label}: a kernel cannot take a {type(argument)}")
    if passed != size:
        raise WrongLaunch(f"{parameter.label} is passed as {passed} bytes, but the cubin reads {size}")
    wanted = "scalar" if parameter.role == "scalar" else "array"
    if (kind, value.dtype) != (wanted, parameter.dtype):
        raise WrongLaunch(f"{parameter.label} is passed as {value.dtype} {kind}, not as {parameter.dtype} {wanted}")
    return value
