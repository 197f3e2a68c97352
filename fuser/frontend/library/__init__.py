"""NumPy's functions on traced arrays. Importing a module here enters its functions in `proxy.FUNCTIONS`."""

from fuser.frontend.library import (
    assignment,
    creation,
    elementwise,
    indexing,
    namespace,
    products,
    reductions,
    shapes,
    stencils,
)

__all__ = [
    "assignment",
    "creation",
    "elementwise",
    "indexing",
    "namespace",
    "products",
    "reductions",
    "shapes",
    "stencils",
]
