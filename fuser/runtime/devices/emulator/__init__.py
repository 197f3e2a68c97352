"""The emulator device: runs CUDA source on the CPU, and checks every access and barrier."""

from fuser.runtime.devices.emulator.counts import Counts
from fuser.runtime.devices.emulator.device import Emulator

__all__ = ["Counts", "Emulator"]
