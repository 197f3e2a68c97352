"""Reach the values inside a call's arguments, however they are nested in plain tuples, lists, dicts and slices."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """The same nesting, with `change` applied to each leaf."""
    kind = type(value)
    if kind is tuple or kind is list:
        return kind([mapped(change, entry) for entry in value])
    if kind is dict:
        return {name: mapped(change, entry) for name, entry in value.items()}
    if kind is slice:
        return slice(*mapped(change, (value.start, value.stop, value.step)))
    return change(value)


def leaves(value: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, value)
    return found
