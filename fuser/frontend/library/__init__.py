"""NumPy's functions on traced arrays. Importing a module here enters its functions in `proxy.FUNCTIONS`."""

from fuser.frontend.library import (
    assignment,
    creation,
    elementwise,
    indexing,
    joining,
    namespace,
    products,
    reductions,
    shapes,
    statistics,
    stencils,
    ufuncs,
)

__all__ = [
    "assignment",
    "creation",
    "elementwise",
    "indexing",
    "joining",
    "namespace",
    "products",
    "reductions",
    "shapes",
    "statistics",
    "stencils",
    "ufuncs",
]
