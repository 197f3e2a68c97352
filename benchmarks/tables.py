"""Markdown tables."""

import itertools


def print_table(header, rows):
    """Each row is printed as soon as it is known."""
    for row in itertools.chain([header, ["---"] * len(header)], rows):
        print(f"| {' | '.join(row)} |", flush=True)
