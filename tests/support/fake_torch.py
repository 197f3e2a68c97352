"""A stand-in for PyTorch on a GPU, on top of the fake CuPy. It has only what the runtime may use."""

import sys
from types import ModuleType, SimpleNamespace
from typing import NamedTuple

import numpy as np

from tests.support import fake_cupy


class device(NamedTuple):
    type: str
    index: int | None


class Tensor:
    __module__ = "torch"
    __torch_dispatch__ = None
    layout, is_nested, is_quantized, requires_grad = "strided", False, False, False

    def __init__(self, host, where):
        self.host, self.device, self.is_cuda = host, where, where.type == "cuda"
        self.shape, self.dtype, self.version = host.shape, f"torch.{host.dtype}", 0

    def data_ptr(self):
        return fake_cupy.lend(self.host, self.device.index)

    def stride(self):
        return tuple(stride // self.host.itemsize for stride in self.host.strides)

    def numel(self):
        return self.host.size

    def cpu(self):
        sys.modules["torch"].waits += self.is_cuda
        return Tensor(self.host, device("cpu", None))

    def to(self, where):
        return Tensor(self.host, where)

    def copy_(self, source):
        self.host[...] = source.host

    detach = resolve_conj = resolve_neg = lambda self: self
    is_conj = is_neg = is_inference = storage_offset = lambda self: False


def install(monkeypatch):
    """`streams` has each GPU's current one. `made` lists what was allocated, and `waits` counts copies to the host."""
    torch = ModuleType("torch")
    torch.streams, torch.made, torch.waits, torch.capturing = {0: 0, 1: 0}, [], 0, False

    def empty_strided(shape, strides, *, dtype, device, byte=0xCD):
        size = np.dtype(dtype).itemsize
        memory = np.full(int(np.prod(shape)) * size + 16, byte, np.uint8)
        host = np.ndarray(shape, dtype, memory, -memory.ctypes.data % 16, [stride * size for stride in strides])
        torch.made.append("zeros" if byte == 0 else "empty")
        return Tensor(host, device)

    def increment_version(tensor):
        tensor.version += 1

    torch.__dict__.update(
        {name: name for name in ("float32", "int32", "uint32", "int64", "strided")},
        Tensor=Tensor,
        empty_strided=empty_strided,
        zeros=lambda shape, **options: empty_strided(shape, (1,), **options, byte=0),
        device=lambda text: device(text[:4], int(text[5:]) if text != "cpu" else None),
        on_gpu=lambda host, gpu=0: Tensor(host, device("cuda", gpu)),
        is_inference_mode_enabled=lambda: False,
        nn=SimpleNamespace(Parameter=None),
        version=SimpleNamespace(hip=None),
        autograd=SimpleNamespace(
            graph=SimpleNamespace(increment_version=increment_version),
            forward_ad=SimpleNamespace(_current_level=-1, unpack_dual=lambda tensor: SimpleNamespace(tangent=None)),
        ),
        cuda=SimpleNamespace(is_current_stream_capturing=lambda: torch.capturing),
        _C=SimpleNamespace(_cuda_getCurrentRawStream=torch.streams.__getitem__),
    )
    monkeypatch.setitem(sys.modules, "torch", torch)
    return torch
