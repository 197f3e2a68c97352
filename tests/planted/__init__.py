"""Faults that are planted in lowering, to show that the tests can fail. `python -m tests.planted` tries them all."""
