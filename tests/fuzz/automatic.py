"""Random graphs, scheduled automatically. Here a refusal is a failure too.

A campaign: python -m tests.fuzz.automatic --seeds 0:5000 [--device cpu]
"""

import argparse
import sys
import traceback

import fuser
from tests.fuzz import graphs

LARGE = (1, 2, 3, 5, 8, 31, 32, 48, 64, 100, 128, 129, 256, 300, 1024, 1030, 4100, 20_000, 40_000)


def draw(seed):
    """Most are small, with many operations; every fourth has the sizes at which the schedulers change course."""
    if seed % 4:
        return graphs.generate(seed, most_operations=12)
    return graphs.generate(seed, sizes=LARGE, most_elements=300_000, most_operations=6)


def check(graph, run):
    fusion = graph.fusion()
    for call in graph.calls:
        try:
            call.check(run(fusion, call.inputs))
        except Exception as error:
            error.add_note(f"{graph}\nfuser.run(f, {call})")
            raise


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", default="0:1000", metavar="FIRST:END")
    parser.add_argument("--device", default="emulator")
    options = parser.parse_args()
    seeds, failed = range(*map(int, options.seeds.split(":"))), 0
    for seed in seeds:
        try:
            check(draw(seed), lambda fusion, inputs: fuser.run(fusion, inputs, device=options.device))
        except Exception:
            failed += 1
            print(f"seed {seed}\n{traceback.format_exc(limit=-3)}", flush=True)
    print(f"{len(seeds) - failed} passed, {failed} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
