"""Time the workloads on a GPU, beside torch, `cupy.fuse` and a copy. A runner that fails is reported and left out."""

import functools
import math
import statistics
import time
import traceback
from importlib import metadata

import numpy as np
import torch

import fuser
from benchmarks import peers, timing, workloads
from benchmarks.cases import SHAPE, Case, cases
from benchmarks.tables import print_table

TORCH_DEVICE = "cuda"
CALLS, SMALL_CALLS = 10, 2000  # in one timed turn
TOLERANCES = {"float32": (2e-4, 1e-2), "bfloat16": (1e-2, 5e-2), "float16": (2e-3, 2e-2)}  # fuser's, and a peer's
BARE_KERNEL = """extern "C" __global__ void bare(const float* x, const float* b, float* y) {
    y[threadIdx.x] = x[threadIdx.x] + b[threadIdx.x];
}"""


def random_inputs(case):
    """As `Workload.inputs`, but made on the GPU, which saves seconds each time."""
    formula, (rows, columns) = case.workload.formula, case.shape
    tensors = [torch.randn(shape, device=TORCH_DEVICE) for shape in case.workload.shapes(rows, columns)]
    if formula is workloads.cross_entropy:
        tensors[1] = torch.randint(columns, (rows,), device=TORCH_DEVICE)
    if formula is workloads.adam:
        tensors[3] = tensors[3].square() + 0.01
    if formula is workloads.layer_norm_backward:
        variance, mean = torch.var_mean(tensors[1], dim=-1, correction=0, keepdim=True)
        tensors[3:] = mean, torch.rsqrt(variance + 1e-5)
    return _as(getattr(torch, case.dtype), tensors)


def _as(dtype, tensors):
    return [tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in tensors]


def fuser_runner(workload, tensors):
    return fuser.jit(functools.partial(workload.formula, np), device="cuda"), tensors


def eager_runner(workload, tensors):
    if workload.formula is workloads.layer_norm_backward and tensors[0].is_cuda:  # it wants its statistics in float32
        tensors = tensors[:3] + _as(torch.float32, tensors[3:])
    return peers.torch_form(workload), tensors


def inductor_runner(workload, tensors):
    torch.compiler.reset()
    function, tensors = eager_runner(workload, tensors)
    return torch.compile(function, dynamic=False), tensors


def fuse_runner(workload, tensors):
    """None unless it is one element-wise function or one reduction of float32, which is what `cupy.fuse` is for."""
    import cupy

    formula = workload.formula
    plain = workloads.bias_gelu, workloads.adam, workloads.row_sum, workloads.column_sum, workloads.sum_of_squares
    if tensors[0].dtype != torch.float32 or formula not in (*plain, workloads.transpose_add, workloads.stencil):
        return None
    arrays = [cupy.from_dlpack(tensor) for tensor in tensors]
    if formula is workloads.transpose_add:
        return cupy.fuse(kernel_name="add")(lambda a, b: a + b), [arrays[0], arrays[1].T]
    if formula is workloads.stencil:
        (u,) = arrays
        fused = cupy.fuse(kernel_name="stencil")(lambda a, b, c, d: 0.25 * (a + b + c + d))
        return fused, [u[:-2, 1:-1], u[2:, 1:-1], u[1:-1, :-2], u[1:-1, 2:]]
    return cupy.fuse(kernel_name=workload.name)(lambda *given: formula(cupy, *given)), arrays


RUNNERS = {"fuser": fuser_runner, "torch": eager_runner, "torch.compile": inductor_runner, "cupy.fuse": fuse_runner}


def _tensors(results):
    results = results if isinstance(results, tuple | list) else (results,)
    return [r if isinstance(r, torch.Tensor) else torch.from_dlpack(r) for r in results]


def check(results, exact, tolerance):
    for result, wanted in zip(_tensors(results), exact, strict=True):
        error = float((result.reshape(wanted.shape) - wanted).abs().max() / wanted.abs().max())
        if not error <= tolerance:
            raise AssertionError(f"off by {error:.1e} of the largest value")


def ready_calls(case, runners, failures):
    """Each runner's call, checked against float64; its seconds to the first result; and the bytes that must move."""
    tensors = random_inputs(case)
    exact = _tensors(peers.torch_form(case.workload)(*_as(torch.float64, tensors)))
    calls, first = {}, {}
    for name, runner in runners.items():
        try:
            if (made := runner(case.workload, tensors)) is None:
                continue
            call = functools.partial(made[0], *made[1])
            torch.cuda.synchronize()
            start, results = time.perf_counter(), call()
            torch.cuda.synchronize()
            seconds = time.perf_counter() - start
            check(results, exact, TOLERANCES[case.dtype][name != "fuser"])
            calls[name], first[name] = call, seconds
        except Exception as error:
            _note(failures, name, case, error)
    moved = sum(t.nbytes for t in tensors) + sum(result.numel() for result in exact) * tensors[0].element_size()
    return calls, first, moved


def _note(failures, name, case, error):
    traceback.print_exception(error, limit=-4)
    failures.append((name, f"{' '.join(case.labels)}: {type(error).__name__}: {str(error).strip()[:200]!r}"))


def in_turns(calls, rounds):
    """The median seconds of each call, by events. Torch and CuPy both work on CUDA's default stream."""
    samples = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            call()  # keeps the GPU busy while the first timed call is launched
            start.record()
            for _ in range(CALLS):
                call()
            end.record()
            end.synchronize()
            samples[name].append(start.elapsed_time(end) / 1e3 / CALLS)
    return {name: statistics.median(found) for name, found in samples.items()}


def measure(case, runners, rounds, failures):
    calls, first, moved = ready_calls(case, runners, failures)
    source = torch.randn(max(moved // 8, 1), device=TORCH_DEVICE)
    calls["copy"] = functools.partial(torch.empty_like(source).copy_, source)
    return in_turns(calls, rounds), first, moved


def small_calls(case, runners, rounds, failures):
    """The host's seconds for one warm call."""
    import cupy

    calls = ready_calls(case, runners, failures)[0]
    x, b = (cupy.asarray(array) for array in case.workload.inputs(*case.shape))
    bare, y = cupy.RawKernel(BARE_KERNEL, "bare"), cupy.empty(x.shape, x.dtype)
    calls["fuser, CuPy arrays"] = functools.partial(fuser_runner(case.workload, None)[0], x, b)
    calls["bare RawKernel"] = functools.partial(bare, (1,), (x.size,), (x, b, y))
    calls["RawKernel and cupy.empty"] = lambda: bare((1,), (x.size,), (x, b, cupy.empty(x.shape, x.dtype)))
    return timing.in_turns(calls, rounds, SMALL_CALLS)


def main(options):
    """Whether fuser failed. Rows are printed as they come, so a run that is stopped leaves what it found."""
    import cupy

    deadline, failures = time.monotonic() + (options.seconds or math.inf), []
    runners = {name: runner for name, runner in RUNNERS.items() if name not in options.without}
    others = [name for name in runners if name != "fuser"]
    versions = f"torch {torch.__version__}, CuPy {cupy.__version__}, cuda-bindings {metadata.version('cuda-bindings')}"
    print(f"{torch.cuda.get_device_name()}; {versions}\n", flush=True)
    torch.manual_seed(0)

    small = Case(*workloads.named(["bias_gelu"]), "float32", (1, 64))
    try:  # first, so that no workload pays for a runner's start-up
        found = small_calls(small, runners, options.rounds, failures)
        print_table(["warm call on 64 elements", "us"], [[name, f"{s * 1e6:.1f}"] for name, s in found.items()])
    except Exception as error:
        _note(failures, "fuser", small, error)

    ratios, firsts = [], {name: {} for name in runners}

    def rows():
        for case in cases(options):
            if time.monotonic() > deadline:
                yield [f"out of time before {case.labels[0]}", *case.labels[1:]]
                return
            try:
                times, first, moved = measure(case, runners, options.rounds, failures)
            except Exception as error:
                _note(failures, "fuser", case, error)
                continue
            if case.shape == tuple(options.shape or SHAPE):  # another shape may find its kernel already compiled
                for name, seconds in first.items():
                    firsts[name][case] = seconds
            if (ours := times.get("fuser")) is None:
                yield [*case.labels, "failed"]
                continue
            best = min((times[name] / ours for name in others if name in times), default=None)
            ratios.extend([best] if best else [])
            relative = [times[name] / ours if name in times else None for name in (*others, "copy")]
            shown = (f"{ratio:.2f}" if ratio else "" for ratio in (*relative, best))
            yield [*case.labels, f"{ours * 1e6:.1f}", f"{moved / ours / 1e9:.0f}", *shown]

    print("\nEach runner's time over fuser's, so more is better:\n")
    print_table(["workload", "dtype", "shape", "fuser, us", "GB/s", *others, "copy", "best peer"], rows())
    if ratios:
        mean, worst = statistics.geometric_mean(ratios), min(ratios)
        print(f"\nbeside the best peer, in {len(ratios)} cases: {mean:.2f}x in geometric mean, {worst:.2f}x at worst\n")
    means = {name: statistics.geometric_mean(found.values()) for name, found in firsts.items() if found}
    print_table(
        ["first result", "cases", "geometric mean, ms"],
        [[name, str(len(firsts[name])), f"{mean * 1e3:.0f}"] for name, mean in means.items()],
    )
    print("".join(f"\n- {name} failed on {what}" for name, what in failures))
    return any(name == "fuser" for name, _ in failures)
