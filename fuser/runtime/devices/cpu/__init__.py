"""The cpu device: LLVM IR compiled in this process, and run on a pool of threads."""

from fuser.runtime.devices.cpu.device import Cpu

__all__ = ["Cpu"]
