"""The method: check each result, then time all runners in one process, in turns, and take medians."""

import statistics
import time

import numpy as np

SETTLE_SECONDS = 0.02  # lets the last runner's threads stop spinning
# Every runner reuses its memory, or page faults are what gets timed.
MALLOC = {"MALLOC_ARENA_MAX": "1", "MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}


def check(name, results, exact, tolerance=2e-4):
    results = results if isinstance(results, tuple | list) else (results,)
    for result, wanted in zip(results, exact, strict=True):
        error = np.abs(np.asarray(result).reshape(wanted.shape) - wanted).max() / np.abs(wanted).max()
        if not error <= tolerance:
            raise AssertionError(f"{name} is off by {error:.1e} of the largest value")


def seconds(call, times=1, clock=time.perf_counter):
    start = clock()
    for _ in range(times):
        call()
    return (clock() - start) / times


def in_turns(calls, rounds, times=1):
    """The median seconds of each call. A turn begins with an untimed call, which wakes the runner's threads."""
    samples = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(SETTLE_SECONDS)
            call()
            samples[name].append(seconds(call, times))
    return {name: statistics.median(found) for name, found in samples.items()}
