"""The one table from ATen operations to `ops`, with torch's semantics. Importing a file adds its rows."""

from fuser.frontend.torch.table import elementwise, movement, networks, reductions
from fuser.frontend.torch.table.rows import TABLE

__all__ = ["TABLE", "elementwise", "movement", "networks", "reductions"]
