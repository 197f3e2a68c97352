"""A fusion compiler: write tensor math, schedule one tensor, propagate, inline, and run one CUDA kernel."""

from fuser import ops
from fuser.errors import DefinitionError, DeviceError, FuserError, InputError, KernelFault, ScheduleError
from fuser.frontend.jit import jit
from fuser.ir.domain import IterDomain
from fuser.ir.fusion import Fusion
from fuser.ir.tensor import TensorView
from fuser.report.drawing import draw
from fuser.report.explain import explain
from fuser.report.profile import profile
from fuser.runtime.cache import cache_info
from fuser.runtime.program import compile, run
from fuser.scheduler.inlining import compute_at, inline_at, inline_most
from fuser.scheduler.propagator import TransformPropagator, parallelize_like
from fuser.scheduler.staging import cache_after, cache_before, rfactor

__all__ = [
    "DefinitionError",
    "DeviceError",
    "FuserError",
    "Fusion",
    "InputError",
    "IterDomain",
    "KernelFault",
    "ScheduleError",
    "TensorView",
    "TransformPropagator",
    "cache_after",
    "cache_before",
    "cache_info",
    "compile",
    "compute_at",
    "draw",
    "explain",
    "inline_at",
    "inline_most",
    "jit",
    "ops",
    "parallelize_like",
    "profile",
    "rfactor",
    "run",
]
