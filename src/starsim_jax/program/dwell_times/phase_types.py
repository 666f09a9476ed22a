"""Erlang stages, and mixtures of them, that stand for a dwell time closely enough.

All is in units of the mean. A family's shape is named by its `ratio`, mean^2 / variance, and those ratios are cut into
fixed cells. Each cell has one mixture, whose shares and means change smoothly with the ratio. So a dwell time is the
same whether its values are declared, swept or traced, and it has a derivative in each of them.

This module only chooses the stages. `lowering/dwell_times/erlang_stages.py` turns a declared dwell time into them (the
linear chain trick), and `erlang_mixtures.py` beside it into a mixture, which is a phase-type distribution.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...backend.arrays import Value, namespace
from ...model import families
from .renewal_equation import AFTER_LATENCY, Role, Transform, errors, infectiousness

# The families whose shape follows from their ratio.
BY_RATIO = (families.Gamma, families.LogNormal, families.Weibull, families.Uniform, families.Normal, families.Poisson)
# A cell is a doubling of the ratio, with no round number at its edge, and reaches this far into each neighbour.
_OFFSET, _OVERLAP = 0.37, 0.1
# The share of the contract that a mixture aims for, so that several of them and a solver's own error fit within it.
AIM = 0.3
# The same in a race, whose rare winners come from the tails.
AIM_IN_RACE = 0.06
_MOST_COMPONENTS, _THRIFT = 7, 0.02
# From this many stages up, Erlang stages only come closer to a smooth distribution.
_MANY_STAGES = 24
_SCORES = np.arange(-6, 8, 0.06)
_GROWING, _TURNING = np.geomspace(0.003, 40, 24), np.geomspace(0.05, 16, 16) * (0.25 + 1j)


class Atoms(NamedTuple):
    """A distribution as times and their chances. A negative time is taken as none, as agents take it."""

    times: np.ndarray
    chances: np.ndarray

    @property
    def mean(self) -> float:
        return float(self.chances @ np.maximum(self.times, 0))

    def transform(self, s: np.ndarray) -> np.ndarray:
        return np.exp(-s[..., None] * np.maximum(self.times, 0)) @ self.chances


class Mixture(NamedTuple):
    """Erlang components of so many `stages`, whose log shares and log means are polynomials across a cell.

    `terms` are their coefficients, from the constant up; `mean` those of the whole mean, which is 1 unless negative
    times were cut off. `error` is the worst in the growth rate or the peak, as a share of what is allowed.
    """

    stages: tuple[int, ...]
    terms: tuple[tuple[tuple[float, ...], ...], ...]
    mean: tuple[float, ...]
    error: float


def atoms_of(dist: Any) -> Atoms:
    from scipy import special

    if isinstance(dist, families.Choice):
        return Atoms(dist.values / dist.mean, dist.p)
    if dist.is_count:
        counts = np.arange(math.ceil(dist.mean + 12 * math.sqrt(dist.variance) + 20) + 1)
        # Poisson, binomial and negative binomial chances all follow Panjer's recursion.
        dispersion = dist.variance / dist.mean
        steps = np.maximum(dist.mean + (dispersion - 1) * counts[:-1], 1e-300) / (dispersion * counts[1:])
        logs = np.append(0, np.cumsum(np.log(steps)))
        return Atoms(counts / dist.mean, special.softmax(logs))
    below, above = special.ndtr(_SCORES), special.ndtr(-_SCORES)
    if isinstance(dist, families.Gamma):
        times = dist.scale * special.gammainccinv(dist.shape, above)
    elif isinstance(dist, families.Weibull):
        times = dist.scale * (-special.log_ndtr(-_SCORES)) ** (1 / dist.shape)
    elif isinstance(dist, families.Uniform):
        times = dist.low + dist.width * below
    elif isinstance(dist, families.Beta):
        times = special.betaincinv(dist.a, dist.b, below)
    else:
        times = dist.from_normal(_SCORES)
    return Atoms(times / dist.mean, special.softmax(-(_SCORES**2) / 2))


def with_ratio(family: Any, ratio: float) -> Atoms:
    if issubclass(family, families.Weibull):
        shapes = np.geomspace(0.1, 100, 400)
        shape = np.exp(np.interp(math.log(ratio), np.log(families.Weibull(shapes, 1.0).stages), np.log(shapes)))
        return atoms_of(families.Weibull(shape, 1.0))
    if family is families.Uniform:
        return atoms_of(families.Uniform(1 - math.sqrt(3 / ratio), 1 + math.sqrt(3 / ratio)))
    return atoms_of(family(ratio) if family is families.Poisson else family(mean=1.0, std=ratio**-0.5))


def _mixed(stages: Value, shares: Value, means: Value, s: np.ndarray) -> np.ndarray:
    """The Laplace transform of Erlang components, which lie along the last axis."""
    return (shares * (1 + s[..., None] * (means / stages)) ** -stages).sum(-1)


def erlang(stages: float) -> Transform:
    return functools.partial(_mixed, stages, 1.0, 1.0)


@functools.lru_cache(maxsize=256)
def erlang_ranges(family: type, counts: range, roles: tuple[Role, ...], allowed: float) -> np.ndarray:
    """For each count of stages, the least and the greatest ratio that it stands for within a share of the contract."""
    tried = sorted({min(count, _MANY_STAGES) for count in counts})
    # Near a count, the errors are linear in the variance.
    ends = [(count, count + side * min(0.03 * count, 0.5)) for count in tried for side in (-1, 1)]
    exact = erlang if issubclass(family, families.Gamma) else lambda ratio: with_ratio(family, ratio).transform
    found = errors([(exact(ratio), erlang(count)) for count, ratio in ends], roles).reshape(len(tried), 2, -1)
    variances, slopes = 1 / np.array(ends)[:, 1].reshape(-1, 2, 1), found[:, 1] - found[:, 0]
    with np.errstate(all="ignore"):
        reach = (np.array([[-allowed], [allowed]]) - found[:, :1]) / slopes[:, None]
        limits = variances[:, :1] + reach * np.diff(variances, axis=1)
        least, most = 1 / np.maximum([limits.max(1).min(1), limits.min(1).max(1)], 1e-9)
    rows = [tried.index(min(count, _MANY_STAGES)) for count in counts]
    return np.array([least[rows], most[rows]]) + np.maximum(np.array(counts) - _MANY_STAGES, 0)


def position(ratio: Value) -> Value:
    """A ratio on the scale of cells: cell j runs from j to j + 1."""
    return namespace(ratio).log2(ratio) - _OFFSET


def ratio_at(place: float) -> float:
    return 2 ** (place + _OFFSET)


def reach_of(cells: range) -> tuple[float, float]:
    """The least and the greatest ratio that these cells hold for."""
    return ratio_at(cells.start - _OVERLAP), ratio_at(cells.stop + _OVERLAP)


def _components(terms: Value, mean: Value, powers: Value, is_used: Value = True) -> tuple[Value, Value]:
    """Shares that add to 1, and means that keep the whole mean. `terms` is (..., 2, components, powers)."""
    values = namespace(terms, powers).exp((terms * powers[..., None, None, :]).sum(-1))
    shares = values[..., 0, :] * is_used
    shares = shares / shares.sum(-1, keepdims=True)
    whole = (mean * powers).sum(-1, keepdims=True)
    return shares, values[..., 1, :] * whole / (shares * values[..., 1, :]).sum(-1, keepdims=True)


class _Target:
    """Distributions at even points across a cell, with each misfit of a transform weighted by the error it causes."""

    def __init__(self, dists: Sequence[Atoms], roles: Sequence[Role]) -> None:
        self.dists, self.roles, points = dists, roles, np.linspace(-1, 1, len(dists))
        self.powers = points[:, None] ** np.arange(min(len(dists), 3))
        self.mean = np.linalg.lstsq(self.powers, np.array([dist.mean for dist in dists]), rcond=None)[0]
        self.s = np.concatenate([_GROWING, _TURNING])
        self.values = np.array([dist.transform(self.s) for dist in dists])
        value, s = np.maximum(self.values[:, : len(_GROWING)].real, 1e-12), _GROWING
        slope = (value - np.array([dist.transform(s * 1.001) for dist in dists])) / 1e-3
        # A misfit moves each growth rate by this much. It matters where that is the growth rate of an R0 in range.
        effects = {"infectious": 1 / (1 - value - slope), "latent": 1 / (slope + value * s / (s + 1 / AFTER_LATENCY))}
        R0s = {role: 1 / infectiousness(value, s, role) for role in roles}
        growing = np.max([effects[x] * np.clip(np.minimum(5 * (y - 1), 15 / y), 0, 1) ** 2 for x, y in R0s.items()], 0)
        turning = np.broadcast_to(1 / (1 + abs(_TURNING) / 4), (len(dists), len(_TURNING)))
        self.weights = 100 * np.concatenate([growing, turning], 1)

    def fitted(self, stages: np.ndarray, terms: np.ndarray, thrift: float) -> tuple[np.ndarray, np.ndarray]:
        """The closest mixture from this start. With any `thrift`, the stages are fitted too, as real numbers."""
        from scipy.optimize import least_squares

        def misfits(rows: np.ndarray) -> np.ndarray:
            counts = 1 + rows[:, None, terms.size :] ** 2 if thrift else stages
            tried = rows[:, : terms.size].reshape(-1, 1, *terms.shape)
            shares, means = _components(np.clip(tried, -30, 30), self.mean, self.powers)
            parts = [np.broadcast_to(each, means.shape)[:, :, None] for each in (counts, shares, means)]
            misfit = ((_mixed(parts[0], parts[1], parts[2], self.s) - self.values) * self.weights).reshape(
                len(rows), -1
            )
            # Few and slow stages are cheaper to run. The last term holds what the misfits leave free.
            costs = [thrift * np.sqrt(counts + 0 * means), 0.004 * np.sqrt(counts / means), 0.01 * (tried - terms)]
            return np.concatenate([misfit.real, misfit.imag, *(x.reshape(len(rows), -1) for x in costs)], 1)

        def jacobian(row: np.ndarray) -> np.ndarray:
            values = misfits(row + 1e-6 * np.eye(len(row) + 1, len(row)))
            return (values[:-1] - values[-1]).T / 1e-6

        start = np.concatenate([terms.ravel(), np.sqrt(stages - 1) if thrift else []])
        options = dict(method="lm", x_scale=1.0, ftol=3e-3, max_nfev=60)
        best = least_squares(lambda row: misfits(row[None])[0], start, jacobian, **options).x
        return 1 + best[terms.size :] ** 2 if thrift else stages, best[: terms.size].reshape(terms.shape)

    def error(self, stages: np.ndarray, terms: np.ndarray) -> float:
        mixtures = zip(*_components(terms, self.mean, self.powers), strict=True)
        pairs = [
            (dist.transform, functools.partial(_mixed, stages, *x))
            for dist, x in zip(self.dists, mixtures, strict=True)
        ]
        return float(np.nan_to_num(abs(errors(pairs, self.roles)).max(), nan=np.inf))


def _start(dist: Atoms, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A component for each slice of the distribution, cut so that neither tail is left out."""
    order = np.argsort(dist.times)
    times, chances = np.maximum(dist.times[order], 0), dist.chances[order]
    levels = np.append(0, np.cumsum(chances * (1 + times / dist.mean)) / 2)
    edges = (1 - np.cos(np.linspace(0, np.pi, count + 1))) / 2
    shares, parts = (np.diff(np.interp(edges, levels, np.append(0, np.cumsum(x)))) for x in (chances, chances * times))
    ratio = dist.mean**2 / (chances @ (times - dist.mean) ** 2)
    terms = np.log([shares, np.maximum(parts / shares, 0.01 * dist.mean)])[..., None]
    return 1.2 + ratio * np.linspace(1, 2, count), terms


def closest(dists: Sequence[Atoms], roles: Sequence[Role], most_stages: int, aim: float) -> Mixture:
    """The mixture of the fewest components that meets the aim for all these; or else the closest that was found."""
    middle, whole, found = _Target([dists[len(dists) // 2]], roles), _Target(dists, roles), []
    with np.errstate(all="ignore"):
        for count in range(2, _MOST_COMPONENTS + 1):
            stages, terms = _start(middle.dists[0], count)
            # A narrow law alone would draw the components into one, which could not then follow its neighbours.
            if stages[0] < _MANY_STAGES:
                stages, terms = middle.fitted(stages, terms, _THRIFT)
            terms = np.pad(terms, ((0, 0), (0, 0), (0, whole.powers.shape[1] - 1)))
            stages, terms = whole.fitted(stages, terms, _THRIFT)
            stages = np.minimum(np.ceil(stages - 0.3), most_stages)
            terms = whole.fitted(stages, terms, 0.0)[1]
            order = np.argsort(-stages, kind="stable")
            listed = tuple(tuple(map(tuple, each)) for each in terms[:, order].tolist())
            counts = tuple(int(each) for each in stages[order])
            found.append(Mixture(counts, listed, tuple(whole.mean.tolist()), whole.error(stages, terms)))
            if found[-1].error <= aim:
                break
    return min(found, key=lambda each: each.error)


@functools.lru_cache(maxsize=256)
def mixture_in(family: type, cell: int, roles: tuple[Role, ...], aim: float) -> Mixture:
    low, high = reach_of(range(cell, cell + 1))
    # A distribution with edges or steps needs narrow components, however wide it is.
    spare = 60 if family in (families.Uniform, families.Poisson) else 10
    return closest([with_ratio(family, x) for x in np.geomspace(low, high, 5)], roles, math.ceil(4 * high) + spare, aim)


class Bank(NamedTuple):
    """The `mixtures` of every `stride`-th cell from `first`, which take turns in one set of components.

    With a stride above 1, other banks have the cells between. Each fades into the next where they overlap, so a fit
    meets no jump. `cells` are those of all. Plain stages take over in the `ranges` that `erlang_ranges` gave.
    """

    mixtures: tuple[Mixture, ...]
    first: int
    stride: int
    cells: range
    ranges: tuple[tuple[float, ...], ...] = ()

    @property
    def stages(self) -> np.ndarray:
        """By mixture and component. Those that a mixture lacks have one stage, and nobody in it."""
        width = max(len(each.stages) for each in self.mixtures)
        return np.array([each.stages + (1,) * (width - len(each.stages)) for each in self.mixtures])

    @property
    def capacity(self) -> list[int]:
        """The stages that each component needs capacity for."""
        most = self.stages.max(0).tolist()
        return [max(most[0], len(self.ranges[0])), *most[1:]] if self.ranges else most


def components(bank: Bank, ratio: Value) -> Value:
    """For a dwell time of mean 1: each component's share, its rate from stage to stage, and its number of stages."""
    xp, table = namespace(ratio), bank.stages
    place = position(xp.asarray(ratio, float))
    nearest = xp.floor((xp.nan_to_num(place) - bank.first + (bank.stride - 1) / 2) / bank.stride)
    index = xp.clip(nearest, 0, len(table) - 1).astype(int)
    cell = bank.first + bank.stride * index
    point = xp.clip((place - cell - 0.5) / (0.5 + _OVERLAP), -1, 1)
    terms, means = np.zeros((len(table), 2, table.shape[1], 3)), np.zeros((len(table), 3))
    for row, each in enumerate(bank.mixtures):
        terms[row, :, : len(each.stages), : len(each.mean)], means[row, : len(each.mean)] = each.terms, each.mean
    is_used = np.array([np.arange(table.shape[1]) < len(each.stages) for each in bank.mixtures])
    powers = xp.stack([xp.ones_like(point), point, point * point], -1)
    terms, means, is_used, stages = (xp.asarray(each)[index] for each in (terms, means, is_used, table))
    shares, means = _components(terms, means, powers, is_used)
    if bank.stride > 1:
        for inside, is_last in ((place - cell, cell == bank.cells[0]), (cell + 1 - place, cell == bank.cells[-1])):
            part = xp.where(is_last, 1.0, xp.clip(0.5 + inside / (2 * _OVERLAP), 0, 1))
            shares = shares * (part**2 * (3 - 2 * part))[..., None]
    if bank.ranges:
        count = xp.clip(xp.round(xp.nan_to_num(ratio)), 1, len(bank.ranges[0])).astype(int)
        least, most = xp.asarray(bank.ranges)[:, count - 1]
        is_plain, is_first = ((ratio >= least) & (ratio <= most))[..., None], np.arange(table.shape[1]) == 0
        shares, means = xp.where(is_plain, 1.0 * is_first, shares), xp.where(is_plain, 1.0, means)
        stages = xp.where(is_plain, xp.where(is_first, count[..., None], 1), stages)
    return xp.moveaxis(xp.concatenate([shares, stages / means, 1.0 * stages], -1), -1, 0)
