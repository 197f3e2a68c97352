"""One bar for each runner of each workload: its speed as a share of fuser's."""

import numpy as np


def write(times, path):
    from matplotlib.figure import Figure

    runners = list(next(iter(times.values())))
    figure = Figure(figsize=(8, 1 + 0.16 * len(runners) * len(times)), layout="constrained")
    axes, height = figure.subplots(), 0.85 / len(runners)
    for place, runner in enumerate(runners):
        speeds = [found["fuser"] / found[runner] for found in times.values()]
        axes.barh(np.arange(len(times)) + place * height, speeds, height, label=runner)
    axes.set_yticks(np.arange(len(times)) + height * (len(runners) - 1) / 2, list(times))
    axes.invert_yaxis()
    axes.axvline(1, color="black", linewidth=0.6)
    axes.set_xlabel("speed, with fuser at 1")
    figure.legend(loc="outside upper center", ncols=len(runners))
    figure.savefig(path)
