"""Coordinates without a funnel, for numbers that a fitted spread scales: a walk's steps, a hierarchy's members.

Such numbers are `location + spread * z`, for standard normal scores `z`. The scores suit a sampler where the data are
weak, and the numbers themselves where the data are strong; and one walk has directions of both kinds. So each
eigenvector of the likelihood's curvature is shifted and scaled by its own conditional mean and standard deviation,
given the spread. A poor curvature only slows a sampler, since the change is invertible and its Jacobian is counted.
"""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ..backend.arrays import Value
from ..model import families
from ..model.distributions import Column
from ..model.expressions import Expr
from ..model.parameters import Innovations, Par
from ..model.varying import By
from .parameter_space import Space, Unknown
from .prior_arguments import laid_out, parameters_in, value_of
from .trend_blocks import MOST_STEPS, TrendBlocks


class Scaling(NamedTuple):
    """For each number of a group, its location and its spread, and any fitted argument that shapes a trend's path."""

    location: Float[Value, " members"]
    spread: Float[Value, " members"]
    argument: Float[Value, " members"]


class GroupCurvature(NamedTuple):
    """What the data say of one group's scores, given those of the groups before it, at a reference point.

    Attributes:
        location: The group's location there.
        spread: Its spread there.
        directions: The eigenvectors of the likelihood's curvature, as columns. For `TrendBlocks`, they weigh the path.
        precisions: Their eigenvalues.
        means: The conditional mean along each.
        slopes: How those move with the earlier groups' numbers.
    """

    location: Float[Value, " members"]
    spread: Float[Value, " members"]
    directions: Float[Value, "members members"]
    precisions: Float[Value, " members"]
    means: Float[Value, " members"]
    slopes: Float[Value, "members earlier"]


class Recentring(NamedTuple):
    """A change of coordinates. `slopes` are how the numbers outside the groups move with those inside."""

    groups: tuple[GroupCurvature, ...]
    slopes: Float[Value, "others members"]


class Spreads:
    """The groups of a space whose location or spread is fitted.

    Attributes:
        groups: Those parameters.
        hyper: The indices of the numbers that set their locations and spreads, which a recentring leaves alone.
        members: The indices of the groups' numbers.
        others: The indices of the rest.
    """

    def __init__(self, space: Space) -> None:
        self.space, self._shapes = space, dict[str, tuple[int, ...]]()
        self._shaped = {each.par for each in space.unknowns if self._is_shaped(each)}
        parents = {each.name: self._parents(each.par) for each in space.unknowns}
        for each in (each for each in space.unknowns if parents[each.name] & set(space.fitted) and not each.is_shares):
            try:
                shape = jax.eval_shape(lambda each=each: self._scaling(each, space.declared)[1]).shape
                np.broadcast_to(np.empty(shape), each.low.shape)
            except ValueError:
                # A spread that changes in time, or along a dimension that the steps lack, is no one scale for them.
                continue
            self._shapes[each.name] = each.low.shape[1:] if each.par in self._shaped else shape
        hyper = {name for each in self._shapes for name in parents[each]}
        # The spread of a large group is the better known, so it is the one that the others take as it was.
        self.groups = sorted(
            (each for each in space.unknowns if each.name in self._shapes.keys() - hyper), key=lambda x: x.low.size
        )
        indices, is_member = np.arange(space.size), space.mask([each.name for each in self.groups])
        self.hyper, self.others = indices[space.mask(hyper)], indices[~(space.mask(hyper) | is_member)]
        self.members = np.concatenate([indices[:0], *(indices[each.span] for each in self.groups)])

    def _is_shaped(self, group: Unknown) -> bool:
        """Whether these are the steps of a trend with a fitted persistence or length, one for each of its paths."""
        steps = group.par
        if not isinstance(steps, Innovations) or steps.argument is None or len(group.low) > MOST_STEPS:
            return False
        try:
            shape = jax.eval_shape(lambda: self._for_steps(steps, steps.argument, self.space.declared)).shape
            np.broadcast_to(np.empty(shape), group.low.shape[1:])
        except ValueError:
            return False
        return any(self.space.names.get(each) in self.space.fitted for each in parameters_in(steps.argument))

    def _parents(self, par: Par) -> set[str]:
        expr: Expr | None = par.prior
        if isinstance(par, Innovations):
            expr = par.spread * par.argument if par in self._shaped else par.spread
        own = [self.space.names[each] for each in parameters_in(expr) if each in self.space.names] if expr else []
        return {name for each in own for name in (each, *self._parents(self.space.pars[each]))}

    def _scaling(self, group: Unknown, values: Mapping[str, Value]) -> tuple[Value, Value]:
        if isinstance(group.par, Innovations):
            return 0.0, self._for_steps(group.par, group.par.spread, values)
        prior = self.space.prior(group.par, values)
        if not group.is_standardised:
            # A family with no closed-form quantile is taken as normal on the unbounded scale.
            low, high = prior.support
            if math.isinf(low):
                return prior.mean, jnp.asarray(prior.spread)
            above, below = prior.mean - low, high - prior.mean if math.isfinite(high) else 1.0
            return jnp.log(above / below), jnp.sqrt(jnp.log1p(prior.variance / (above * below) ** 2))
        if isinstance(prior, families.Normal | families.LogNormal):
            normal = prior.log if isinstance(prior, families.LogNormal) else prior
            return normal.mean, jnp.asarray(normal.std)
        link = jnp.log if isinstance(prior, families.Weibull) else jnp.asarray
        return jax.jvp(lambda z: link(prior.from_normal(z)), (0.0,), (1.0,))

    def _for_steps(self, steps: Any, expr: Any, values: Mapping[str, Value]) -> Value:
        """The spread or the argument of some `Innovations`, laid out as they are."""

        def read(part: Par | Column | By, levels: Value) -> Value:
            own = (part.dimension,) if isinstance(part, By) else getattr(part, "by", ())
            if isinstance(part, Column) or not set(own) <= set(steps.by):
                raise ValueError("The spread differs between groups that take the same steps.")
            value = self.space.in_level_order(part, levels) if isinstance(part, By) else values[self.space.names[part]]
            return laid_out(value, own, steps.by) if own else value

        return jnp.asarray(value_of(expr, read, steps.time_unit))

    def scalings(self, x: Value) -> list[Scaling]:
        """Each group's location and spread. Only the `hyper` elements of `x` are read."""
        values = self.space.declared | self.space.transform(x)[0]

        def scaling(group: Unknown) -> Scaling:
            steps: Any = group.par
            argument = self._for_steps(steps, steps.argument, values) if steps in self._shaped else 0.0
            parts = *self._scaling(group, values), argument
            return Scaling(*(jnp.broadcast_to(each, group.low.shape).ravel() for each in parts))

        return list(map(scaling, self.groups))

    def _blocks(self, group: Unknown, argument: Value) -> TrendBlocks | None:
        steps: Any = group.par
        return TrendBlocks.of(steps.path, len(group.low), argument) if steps in self._shaped else None

    def position(self, recentring: Recentring | None, y: Value) -> tuple[Value, Value]:
        """The space's vector for recentred coordinates `y`, and the log Jacobian of the change."""
        if recentring is None:
            return y, jnp.zeros((), y.dtype)
        log_jacobian: Value = 0.0
        x, centred = y, y[:0]
        for group, own, (location, spread, argument) in zip(
            self.groups, recentring.groups, self.scalings(y), strict=True
        ):
            shift, ratio = (location - own.location) / own.spread, spread / own.spread
            pull = (own.means + own.slopes @ centred if len(centred) else own.means) * (1 + own.precisions)
            if blocks := self._blocks(group, argument):
                steps, log_slope = blocks.steps(own.directions, own.precisions, ratio, pull, y[group.span])
                x, log_jacobian = x.at[group.span].set(steps), log_jacobian + log_slope
                centred = jnp.concatenate([centred, ratio * blocks.path(steps)])
                continue
            if not isinstance(group.par, Innovations):
                pull -= own.precisions * (shift @ own.directions)
            precision = 1 + own.precisions * ratio**2
            scores = own.directions @ (ratio * pull / precision + y[group.span] * jax.lax.rsqrt(precision))
            log_jacobian += (0.0 if group.is_latent else jnp.log(spread).sum()) - jnp.log(precision).sum() / 2
            x = x.at[group.span].set(scores if group.is_latent else location + spread * scores)
            centred = jnp.concatenate([centred, shift + ratio * scores])
        moves = jnp.zeros_like(x).at[self.others].set(recentring.slopes @ centred) if len(self.others) else 0.0
        return x + moves, log_jacobian

    def recentred(self, recentring: Recentring, x: Float[np.ndarray, "*rows size"], at: list[Scaling]) -> np.ndarray:
        """The inverse of `position`, for vectors whose scalings are all `at`."""
        y, centred = x.astype(float), x[..., :0]
        for group, own, (location, spread, argument) in zip(self.groups, recentring.groups, at, strict=True):
            shift, ratio = (location - own.location) / own.spread, spread / own.spread
            scores = x[..., group.span] if group.is_latent else (x[..., group.span] - location) / spread
            pull = (own.means + centred @ own.slopes.T) * (1 + own.precisions)
            if blocks := self._blocks(group, argument):
                y[..., group.span] = blocks.scores(own.directions, own.precisions, ratio, pull, scores)
                centred = np.concatenate([centred, ratio * blocks.path(scores)], -1)
                continue
            pull -= own.precisions * (shift @ own.directions)
            precision = 1 + own.precisions * ratio**2
            y[..., group.span] = (scores @ own.directions - ratio * pull / precision) * np.sqrt(precision)
            centred = np.concatenate([centred, shift + ratio * scores], -1)
        y[..., self.others] -= centred @ recentring.slopes.T
        return y

    def plain(self, dtype: np.dtype) -> Recentring | None:
        """The change to the standard scores themselves, or None if there are no groups."""
        sizes = [each.low.size for each in self.groups]
        groups = (
            GroupCurvature(np.zeros(n), np.ones(n), np.eye(n), np.zeros(n), np.zeros(n), np.zeros((n, sum(sizes[:i]))))
            for i, n in enumerate(sizes)
        )
        recentring = Recentring(tuple(groups), np.zeros((len(self.others), sum(sizes))))
        return jax.tree.map(lambda each: each.astype(dtype), recentring) if sizes else None

    def recentring(self, x: np.ndarray, root: Float[np.ndarray, "size free"], at: list[Scaling]) -> Recentring:
        """The change that suits a normal posterior about `x`, of covariance `root @ root.T` at the scalings `at`."""
        means, roots = [], []
        for group, (location, spread, _) in zip(self.groups, at, strict=True):
            shift, scale = (0.0, np.ones_like(spread)) if group.is_latent else (location, spread)
            means.append((x[group.span] - shift) / scale)
            roots.append(root[group.span] / scale[:, None])
        mean, rows = np.concatenate(means), np.vstack([*roots, root[self.others]])
        # The rows of a triangular root hold each group's regression on those before it, and what that leaves.
        lower = np.transpose(np.linalg.qr(rows.T, "r"))

        def regression(start: int, stop: int) -> np.ndarray:
            return np.linalg.solve(lower[:start, :start].T, lower[start:stop, :start].T).T

        shaped: list[tuple[slice, TrendBlocks]] = []

        def on_paths(slopes: np.ndarray) -> np.ndarray:
            """Slopes on the earlier groups' scores, with those on a shaped trend's steps moved to its path."""
            for span, blocks in shaped:
                slopes[:, span] = blocks.of_path(slopes[:, span])
            return slopes

        groups, start = [], 0
        for group, (location, spread, argument) in zip(self.groups, at, strict=True):
            stop = start + group.low.size
            inverse, slopes = np.linalg.inv(lower[start:stop, start:stop]), regression(start, stop)
            precisions, directions = self._eigenvectors(group, inverse.T @ inverse)
            # Data that move a score have some curvature, without which the pull on it would grow with the spread.
            precisions = np.maximum(precisions - 1, np.minimum((mean[start:stop] @ directions) ** 2 / 9, 1))
            intercepts = (mean[start:stop] - slopes @ mean[:start]) @ directions
            spread = np.where(spread == 0, 1.0, spread)
            slopes = on_paths(directions.T @ slopes)
            if blocks := self._blocks(group, argument):
                directions = blocks.of_path(directions.T).T
                shaped.append((slice(start, stop), blocks))
            groups.append(GroupCurvature(location, spread, directions, precisions, intercepts, slopes))
            start = stop
        return Recentring(tuple(groups), on_paths(regression(start, len(lower))))

    def _eigenvectors(self, group: Unknown, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each lies among members that have one spread, and takes the place of one of them."""
        shape, values, vectors = self._shapes[group.name], np.empty(len(precision)), np.zeros_like(precision)
        labels = np.broadcast_to(np.arange(math.prod(shape)).reshape(shape), group.low.shape).ravel()
        for is_own in (labels == label for label in range(math.prod(shape))):
            values[is_own], vectors[np.ix_(is_own, is_own)] = np.linalg.eigh(precision[np.ix_(is_own, is_own)])
        return values, vectors
