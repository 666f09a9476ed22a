"""The parameters being fitted, as one unconstrained vector, and their priors."""

from __future__ import annotations

import math
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from ..backend.arrays import Value, as_floats, is_traced
from ..lowering.pipeline import Lowered
from ..lowering.survey.parameter_names import free_name
from ..lowering.survey.parameter_values import dimensions_of
from ..model import families, fit_families
from ..model.dimensions import Dimension
from ..model.distributions import Column
from ..model.parameters import Innovations, Par, fitted_to
from ..model.varying import By
from ..program.names import resolve
from . import shares
from .prior_arguments import laid_out, parameters_in, value_of


@dataclass(frozen=True, eq=False)
class Unknown:
    """A fitted parameter: its place in the vector, and its limits, which are its bounds within its prior's support.

    With `is_standardised`, the vector holds its prior's standard normal score, which keeps a hierarchy out of a funnel.
    """

    name: str
    par: Par
    span: slice
    low: np.ndarray
    high: np.ndarray
    is_standardised: bool
    is_truncated: bool
    scale: Value = 1.0

    @property
    def is_latent(self) -> bool:
        """Whether its prior is part of the model, as those of a hierarchy and of a random walk are."""
        return self.is_standardised or isinstance(self.par, Innovations) or self.is_shares

    @property
    def is_shares(self) -> bool:
        """Whether its elements add to 1, so that none has a number of its own in the vector."""
        return self.par.prior is not None and self.par.prior.family is fit_families.Dirichlet

    def bounded(self, x: Value) -> tuple[Value, Value]:
        """The value for an unconstrained `x`, and the log of the derivative."""
        if self.is_shares:
            return shares.shares_of(x)
        low, high = (np.where(np.isfinite(end), end, 0.0) for end in (self.low, self.high))
        has_low, has_high = np.isfinite(self.low), np.isfinite(self.high)
        width = np.where(has_low & has_high, high - low, 1.0)
        forms = [
            (
                has_low & has_high,
                lambda x: (low + width * jax.nn.sigmoid(x), np.log(width) - x - 2 * jax.nn.softplus(-x)),
            ),
            (has_low & ~has_high, lambda x: (low + jnp.exp(x), x)),
            (~has_low & has_high, lambda x: (high - jnp.exp(x), x)),
            (~has_low & ~has_high, lambda x: (self.scale * x, np.log(self.scale) + jnp.zeros_like(x))),
        ]
        parts = [
            form(x) if where.all() else tuple(where * each for each in form(where * x))
            for where, form in forms
            if where.any()
        ]
        value, log_slope = (sum(each[1:], each[0]) for each in zip(*parts, strict=True))
        return value, log_slope

    def unbounded(self, value: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """With `rng`, any number that the value leaves open is drawn from its prior."""
        if self.is_shares:
            return shares.unconstrained(value, rng)
        with np.errstate(all="ignore"):
            above, below = np.log(value - self.low), np.log(self.high - value)
        has_low, has_high = np.isfinite(self.low), np.isfinite(self.high)
        x = np.where(has_low & has_high, above - np.where(has_high, below, 0), np.where(has_low, above, below))
        # A start on a bound is moved just inside it.
        return np.where(has_low | has_high, np.where(np.isinf(x), 5 * np.sign(x), x), value / self.scale)

    def cdf_at_limits(self, prior: families.Family) -> tuple[Value, Value]:
        """The prior's distribution function at the limits."""
        low, high = (
            jnp.where(np.isfinite(end), prior.cdf(np.where(np.isfinite(end), end, 1.0)), beyond)
            for end, beyond in ((self.low, 0.0), (self.high, 1.0))
        )
        return low, high


class Space:
    """Every parameter that the fit reads, in an order in which each prior's own parameters come first."""

    def __init__(
        self,
        lowered: Lowered,
        others: Mapping[Par, str],
        chosen: Mapping[str, Par | None] | None,
        in_code: Mapping[str, Par],
        also: Iterable[Par] = (),
        values: Mapping[str, Value] | None = None,
    ) -> None:
        """`others` are the likelihoods' parameters, each with a name in case it has none, and `in_code` the modules'.

        `chosen` names those to fit, each with any new bounds and prior; by default, all that have either. Those
        of `also` that have either are fitted beside the chosen. `values` replace those that no run reads.
        """
        self.dimensions, self._groups = lowered.program.dimensions, lowered.groups
        self.names, self.pars = dict(lowered.names), dict(lowered.parameters)
        self.pars |= in_code
        for name, par in list(self.pars.items()):
            self._add_hierarchy(par, name)
        for par, default in others.items():
            self._add(par, default)
        self.fitted = (
            [name for name, par in self.pars.items() if par.is_fitted] if chosen is None else self._choose(chosen)
        )
        wanted = (name for par in also for name in (self.names[par], *self._parents(par)))
        self.fitted = list(dict.fromkeys([*self.fitted, *(name for name in wanted if self.pars[name].is_fitted)]))
        # The parameters of priors and likelihoods alone.
        self.fit_only = self.pars.keys() - lowered.parameters.keys() - in_code.keys()
        for name, value in (values or {}).items():
            if name in self.fit_only:
                par = self.pars[name]
                self.pars[name] = par.replace(value=fitted_to(np.shape(par.value), as_floats(value), name))
        # The parameters whose priors `transform` leaves out.
        self.flat: Container[str] = ()
        self.declared = {
            name: par.value if is_traced(par.value) else np.asarray(par.value) for name, par in self.pars.items()
        }
        self.unknowns: list[Unknown] = []
        self.size = 0
        for name in self.fitted:
            self._place(name)

    def _choose(self, chosen: Mapping[str, Par | None]) -> list[str]:
        names, parents = [], []
        for short, new in chosen.items():
            names.append(name := resolve(short, self.pars, "parameter"))
            if new is not None:
                self.pars[name] = self.pars[name].redeclared(new, name)
                self.pars[name].check_start(name)
                self._add_hierarchy(self.pars[name], name)
                parents += self._parents(new)
            if not self.pars[name].is_fitted:
                raise ValueError(
                    f"{name} has no bounds or prior, so it cannot be fitted. Give pars={{{short!r}: [low, high]}}."
                )
        return list(dict.fromkeys(names + [name for name in parents if self.pars[name].is_fitted]))

    def _parents(self, par: Par) -> list[str]:
        """The parameters of its prior, and of theirs."""
        own = parameters_in(par.prior) if par.prior else []
        return [name for each in own for name in (self.names[each], *self._parents(each))]

    def _add_hierarchy(self, par: Par, name: str) -> None:
        for role, argument in par.prior.arguments.items() if par.prior else ():
            for each in parameters_in(argument):
                self._add(each, f"{name.rpartition('.')[2]}_{role}")

    def _add(self, par: Par, default: str) -> None:
        if par in self.names:
            return
        if par.name in self.pars:
            raise ValueError(f"Two different parameters are named {par.name!r}. Use one in both places, or rename one.")
        name = self.names[par] = free_name(par.name or default, self.names)
        shape = tuple(len(self.dimension(each)) for each in par.by)
        self.pars[name] = par.replace(value=fitted_to(shape, par.value, name)) if shape else par
        self._add_hierarchy(par, name)

    def dimension(self, name: str) -> Dimension:
        for dimension in self.dimensions:
            if dimension.name == name:
                return dimension
        raise ValueError(f"A prior or a likelihood is by {name}, which is not a dimension of the sim.")

    def axes(self, name: str) -> list[Dimension | None]:
        """The dimension along each axis of a parameter, where it has one. A walk's steps are by time, then by group."""
        par = self.pars[name]
        own = map(self.dimension, par.by) if name in self.fit_only else dimensions_of(par, name, self._groups)
        return [*[None] * (np.ndim(par.value) - len(par.by)), *own]

    def in_level_order(self, by: By, values: Value) -> Value:
        dimension = self.dimension(by.dimension)
        if len(values) != len(dimension):
            raise ValueError(
                f"A prior or a likelihood has {len(values)} values for {len(dimension)} levels of {by.dimension}."
            )
        return values if by.labels is None else values[np.argsort([dimension.index(label) for label in by.labels])]

    def _place(self, name: str) -> None:
        par = self.pars[name]
        if name not in self.fitted or any(unknown.name == name for unknown in self.unknowns):
            return
        parents = [self.names[each] for each in parameters_in(par.prior)] if par.prior else []
        for parent in parents:
            self._place(parent)
        shape, support = np.shape(par.value), (-math.inf, math.inf)
        scale: Value = 1.0
        is_standardised = False
        if par.prior is not None:
            par.prior.require_complete(f"the prior of {name}")
            family = par.prior.family
            if family.is_count or family in (families.Constant, families.Choice):
                raise ValueError(f"The prior of {name} must be continuous, which ss.{family.name} is not.")
            has_quantile = family.from_normal is not families.Family.from_normal
            is_standardised = has_quantile and any(parent in self.fitted for parent in parents)
            prior = family(**(arguments := self.prior_arguments(par, self.declared)))
            sizes = [x.shape() if family is fit_families.NumPyro else np.shape(x) for x in arguments.values()]
            if np.broadcast_shapes(*sizes, shape) != shape:
                raise ValueError(f"The prior of {name} has more values than {name}. Give the parameter by= too.")
            support = family.support if is_standardised else prior.support
            if family is fit_families.Dirichlet:
                shares.require_shares(self.declared[name], name)
            else:
                scale = np.asarray(prior.spread)
            if is_standardised and family is families.Uniform:
                support = (-math.inf, math.inf)
        bounds = par.bounds or (-math.inf, math.inf)
        low, high = (
            np.broadcast_to(pick(a, b), shape)
            for pick, a, b in zip((np.maximum, np.minimum), bounds, support, strict=True)
        )
        if np.any(self.declared[name] < low) or np.any(self.declared[name] > high) or np.any(low >= high):
            raise ValueError(f"{name} starts at {self.declared[name]}, outside the range of its prior. Move it inside.")
        is_truncated = bool(np.any(low > support[0]) or np.any(high < support[1]))
        kind = par.prior.family if par.prior else None
        if is_truncated and kind is fit_families.Dirichlet:
            raise ValueError(f"{name} has an ss.dirichlet prior, which cannot be cut by bounds. Leave them out.")
        # The mass within the bounds is then a constant, and not all of NumPyro's distributions can give it.
        is_truncated &= kind is not fit_families.NumPyro
        span = slice(self.size, self.size + math.prod(shape))
        self.unknowns.append(Unknown(name, par, span, low, high, is_standardised, is_truncated, scale))
        self.size = span.stop

    def prior(self, par: Par, values: Mapping[str, Value]) -> families.Family:
        assert par.prior is not None
        return par.prior.family(**self.prior_arguments(par, values))

    def prior_arguments(self, par: Par, values: Mapping[str, Value]) -> dict[str, Value]:
        def read(part: Par | Column | By, levels: Value) -> Value:
            if isinstance(part, Column):
                raise ValueError(
                    f"A prior cannot hold the text {part.name!r}; only a likelihood can name a data column."
                )
            own = (part.dimension,) if isinstance(part, By) else part.by
            value = self.in_level_order(part, levels) if isinstance(part, By) else values[self.names[part]]
            if own and par.by and not set(own) <= set(par.by):
                raise ValueError(f"A prior is by {', '.join(own)}, but its parameter is by {', '.join(par.by)}.")
            return laid_out(value, own, par.by) if own and par.by else value

        assert par.prior is not None
        return {role: value_of(arg, read, par.unit) for role, arg in par.prior.arguments.items()}

    def transform(self, x: Value) -> tuple[dict[str, Value], Value, Value]:
        """The fitted values by full name, their log prior, and the log Jacobian of the change of variables."""
        values: dict[str, Value] = {}
        log_prior = log_jacobian = jnp.zeros(())
        for unknown in self.unknowns:
            z = x[unknown.span].reshape(unknown.low.shape)
            prior = self.prior(unknown.par, self.declared | values) if unknown.par.prior else None
            low, high = unknown.cdf_at_limits(prior) if prior and unknown.is_truncated else (0.0, 1.0)
            if prior and unknown.is_standardised:
                score = special.ndtri(low + special.ndtr(z) * (high - low)) if unknown.is_truncated else z
                values[unknown.name] = prior.from_normal(score)
                log_prior += families.Normal(0.0, 1.0).logpdf(z).sum()
                continue
            values[unknown.name], log_slope = unknown.bounded(z)
            log_jacobian += log_slope.sum()
            if unknown.is_shares:
                log_prior += shares.log_prior_of_spare(z)
            if unknown.name in self.flat:
                continue
            if prior:
                log_prior += (prior.logpdf(values[unknown.name]) - jnp.log(high - low)).sum()
            else:
                width = unknown.high - unknown.low
                log_prior -= np.log(width[np.isfinite(width)]).sum()
        return values, log_prior, log_jacobian

    def unconstrain(self, values: Mapping[str, Value]) -> np.ndarray:
        """The vector for these values, by full name, and the declared ones for the rest."""
        values, x = self.declared | dict(values), np.empty(self.size)
        for unknown in self.unknowns:
            value = np.broadcast_to(values[unknown.name], unknown.low.shape)
            if unknown.is_standardised:
                prior = self.prior(unknown.par, values)
                low, high = unknown.cdf_at_limits(prior) if unknown.is_truncated else (0.0, 1.0)
                x[unknown.span] = np.ravel(
                    special.ndtri(jnp.clip((prior.cdf(value) - low) / (high - low), 1e-15, 1 - 1e-15))
                )
            else:
                x[unknown.span] = unknown.unbounded(value).ravel()
        return x

    def mask(self, names: Container[str]) -> np.ndarray:
        """Which elements of the vector belong to these parameters."""
        return np.repeat([x.name in names for x in self.unknowns], [x.low.size for x in self.unknowns])
