"""Time the workloads beside their peers: python -m benchmarks. The peers come with the `benchmark` extra."""

import argparse
import importlib.util
import os
import tempfile

from benchmarks import chart, cpu
from benchmarks.workloads import WORKLOADS


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--shape", type=int, nargs=2, default=(4096, 4096), metavar=("ROWS", "COLUMNS"))
    parser.add_argument("--only", nargs="+", choices=[workload.name for workload in WORKLOADS], metavar="WORKLOAD")
    parser.add_argument("--without", nargs="+", default=[], metavar="PEER", help="such as torch.compile")
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--verbose", action="store_true", help="also each workload's time to the first result")
    parser.add_argument("--chart", default="benchmark.svg", metavar="FILE")
    options = parser.parse_args()
    cpu.reuse_memory()
    with tempfile.TemporaryDirectory() as empty:  # a first result finds nothing on disk
        os.environ.update(FUSER_CACHE_DIR=f"{empty}/fuser", TORCHINDUCTOR_CACHE_DIR=f"{empty}/inductor")
        times = cpu.main(options)
    if importlib.util.find_spec("matplotlib"):
        chart.write(times, options.chart)
        print(f"\nwrote {options.chart}")
    else:
        print("\nno chart: matplotlib is not installed")


main()
