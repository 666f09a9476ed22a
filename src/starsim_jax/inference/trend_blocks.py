"""The steps of a trend whose persistence or length is fitted, given that and its spread.

Such an argument reshapes the path, where a spread only scales it, so no fixed directions serve all its values. The data
speak of the path. So their curvature is kept in its terms, and the steps' conditional normal is factored anew at each
point. That is done for each group by itself, so the cost is linear in the groups.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jaxtyping import Float

from ..backend.arrays import Value, namespace

# The factoring is cubic in a group's steps. Beyond so many, it costs more than the better mixing saves.
MOST_STEPS = 400

Members = Float[Value, "*rows members"]
Blocks = Float[Value, "groups steps steps"]


class TrendBlocks(NamedTuple):
    """A trend's basis at one value of its argument. Members are in order of time, and then of group.

    Attributes:
        basis: For each group, the lower triangular matrix that takes its steps to its path.
    """

    basis: Blocks

    @classmethod
    def of(cls, path: Callable[..., Value], count: int, argument: Members) -> "TrendBlocks":
        xp = namespace(argument)
        rows = path(None, xp.eye(count, dtype=argument.dtype)[..., None], argument.reshape(count, -1)[0])
        return cls(xp.moveaxis(rows, -1, 0))

    def _by_group(self, members: Members) -> Float[Value, "*rows groups steps"]:
        return members.reshape(*members.shape[:-1], *self.basis.shape[1::-1]).swapaxes(-1, -2)

    def _times(self, matrices: Blocks, members: Members) -> Members:
        xp = namespace(matrices, members)
        product = xp.einsum("gij,...gj->...ig", matrices, self._by_group(members), optimize=True)
        return product.reshape(members.shape)

    def path(self, steps: Members) -> Members:
        return self._times(self.basis, steps)

    def of_path(self, weights: Members) -> Members:
        """Weights on the steps, as the weights on the path that give the same sums."""
        return self._times(np.linalg.inv(self.basis).swapaxes(1, 2), weights)

    def _conditional(self, directions: Value, precisions: Members, ratio: Members) -> tuple[Blocks, Blocks]:
        """How the steps move along the data's directions, transposed; and a root of the steps' precision."""
        xp, (groups, count, _) = namespace(self.basis, directions), self.basis.shape
        members = np.arange(groups * count).reshape(count, groups).T
        own = directions[members[:, :, None], members[:, None, :]] if groups > 1 else directions[None]
        moves = self._by_group(ratio)[..., None] * (self.basis.swapaxes(1, 2) @ own)
        curvature = (moves * self._by_group(precisions)[:, None]) @ moves.swapaxes(1, 2)
        return moves, xp.linalg.cholesky(xp.eye(count, dtype=curvature.dtype) + curvature)

    def steps(
        self, directions: Value, precisions: Members, ratio: Members, pull: Members, y: Members
    ) -> tuple[Members, Float[Value, ""]]:
        """The steps whose conditional scores are `y`, and the log Jacobian."""
        moves, root = self._conditional(directions, precisions, ratio)
        centre = solve_triangular(root, moves @ self._by_group(pull)[..., None], lower=True)
        steps = solve_triangular(root, centre + self._by_group(y)[..., None], trans=1, lower=True)
        return steps[..., 0].T.ravel(), -jnp.log(jnp.diagonal(root, axis1=1, axis2=2)).sum()

    def scores(self, directions: Value, precisions: Members, ratio: Members, pull: Members, steps: Members) -> Members:
        """The inverse of `steps`, in NumPy."""
        moves, root = self._conditional(directions, precisions, ratio)
        return self._times(root.swapaxes(1, 2), steps) - self._times(np.linalg.solve(root, moves), pull)
