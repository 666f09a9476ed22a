"""A pass over a function's jaxpr that makes like operations one operation on a stack of their operands.

Solvers are written a state and a flow at a time, and XLA's time to compile grows faster than the number of operations.
The pass computes the same numbers, apart from the order of long sums and products.
"""

from .primitive import with_like_operations_stacked
from .slots import MANY, positions_by

__all__ = ["MANY", "positions_by", "with_like_operations_stacked"]
