"""NumPy's functions on traced arrays. Importing a module here enters its functions in `proxy.FUNCTIONS`."""

from fuser.frontend.library import creation, elementwise, indexing, reductions, shapes

__all__ = ["creation", "elementwise", "indexing", "reductions", "shapes"]
