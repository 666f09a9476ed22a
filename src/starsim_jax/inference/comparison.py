"""How one column of data is compared with its result: by a likelihood, or by the mean absolute error."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..backend.arrays import Value, not_negative, share_of
from ..backend.random_keys import random_keys
from ..ensembles.executables import SharedJit
from ..errors import CapabilityError
from ..io.tables import option
from ..model import families, fit_families
from ..model.distributions import Column, Distribution
from ..model.expressions import Expr
from ..model.likelihoods import Exact, likelihood
from ..model.parameters import Par
from ..model.varying import By
from ..program.nodes import walk
from ..program.program import Readout
from ..results.observed import Aligned
from .censoring import coarsened, log_chance_between, log_chance_measured
from .late_reports.completeness import IncompleteCounts, ReportingDelay
from .parameter_space import Space
from .prior_arguments import laid_out, value_of

Likelihood = Distribution | likelihood | Exact
# A count with no upper limit is summed up to this far above its lower one, or until its terms vanish.
_WIDEST = 1e12
_IN_PLACE = f"say what such cells stand for with {option('replace={cell: number}')}"


def as_likelihood(given: Any, result: str) -> Likelihood:
    if getattr(given, "__module__", None) == Distribution.__module__ and callable(given):
        given = given()
    if isinstance(given, likelihood | Exact):
        return given
    if not isinstance(given, Distribution):
        raise TypeError(f"The likelihood of {result} must be a distribution, such as ss.poisson(), not {given!r}.")
    if given.family is fit_families.Dirichlet:
        raise ValueError(
            f"ss.dirichlet is a prior, and cannot be the likelihood of {result}, whose observations are taken one by "
            "one. For a group's share of a sample, use ss.betabinom(n=, concentration=) or ss.beta_dist(std=)."
        )
    modelled = "p" if issubclass(given.family, families.Binomial) else "mean"
    if modelled not in given.missing:
        raise ValueError(
            f"As the likelihood of {result}, ss.{given.family.name} takes its {modelled} from the model, so it must "
            "be given without one: ss.normal(std=...), ss.nbinom(n=...), ss.poisson()."
        )
    if others := [name for name in given.missing if name != modelled]:
        raise ValueError(f"ss.{given.family.name} needs {others[0]}= as the likelihood of {result}.")
    return given


def columns_in(given: Likelihood) -> list[str]:
    return [part.name for argument in given.arguments.values() for part in argument.walk() if isinstance(part, Column)]


def _distance(least: Value, widths: Value, modelled: Value) -> Value:
    """From each observation, or from the nearer end of its interval."""
    if widths is None:
        return abs(modelled - least)
    return not_negative(least - modelled) + not_negative(modelled - least - widths)


@dataclass(frozen=True, eq=False)
class DataComparison:
    """One series of data, the result that it observes, and the likelihood, if any, that compares them."""

    aligned: Aligned
    readout: Readout
    likelihood: Likelihood | None
    weight: float
    space: Space
    reported_after: ReportingDelay | None = None

    @functools.cached_property
    def incomplete(self) -> IncompleteCounts | None:
        """How much of each observation has been reported, if the outcome has `reported_after=`."""
        return IncompleteCounts(self.reported_after, self.aligned) if self.reported_after else None

    def reported(self, expected: np.ndarray, values: Mapping[str, Value]) -> np.ndarray:
        """The part of `expected` that the data would hold so far. It and `values` have a leading axis of runs."""
        return expected if self.incomplete is None else expected * self.incomplete.by_run(expected, values)[1]

    def check_data(self) -> None:
        observed, most = self.aligned.observed.values, self.aligned.observed.most
        if self.likelihood is None:
            if not most.any():
                raise ValueError(
                    f"The data for {self.readout.name} are all zero, so the error has no scale. Give a likelihood."
                )
            return
        for name in columns_in(self.likelihood):
            self._refuse(np.isnan(self._column(name)), f"has no {name!r} beside it, which its likelihood needs")
        if not (self.likelihood.family.is_count if isinstance(self.likelihood, Distribution) else self._is_exact):
            self._check_limits()
        most = np.where(np.isinf(most), observed, most)
        is_not_count = (observed < 0) | (abs(observed - np.round(observed)) + abs(most - np.round(most)) > 2e-9)
        advice = "whole counts. Correct it, leave it empty, or use ss.normal"
        if self._is_exact:
            self._refuse(is_not_count, f"but ss.exact is for {advice}")
            if (shares := self.aligned.observed.shares) is not None:
                self._refuse(
                    shares < 1,
                    "but some cases have no date or no group, so it is not exact. Fill those in, or use ss.poisson",
                )
        if not isinstance(self.likelihood, Distribution):
            return
        family = self.likelihood.family
        opening = f"but ss.{family.name} is for"
        if family.is_count:
            self._refuse(is_not_count, f"{opening} {advice}")
        elif family is fit_families.TruncatedNormal:
            given, (low, high) = self.arguments(self.space.declared), self._limits
            least, most = np.asarray(given.get("low", -np.inf)), np.asarray(given.get("high", np.inf))
            is_outside = np.where(
                np.isnan(low), (observed < least) | (observed > most), (high <= least) | (low >= most)
            )
            self._refuse(is_outside, f"{opening} values from its low= to its high=")
        elif family is families.Beta:
            self._refuse((observed <= 0) | (observed >= 1), f"{opening} values above 0 and below 1")
        elif family.support[0] == 0:
            self._refuse(
                (observed <= 0) & np.isnan(self._limits[0]),
                f"{opening} values above 0. If it was too low to detect, give ss.SimData(..., detection_limit=)",
            )
        if issubclass(family, families.Binomial):
            trials = self.arguments(self.space.declared).get("n", 1.0)
            self._refuse(observed > np.asarray(trials), f"{opening} counts up to its n")

    def _check_limits(self) -> None:
        """Refuse the censored cells that a likelihood of measurements cannot take."""
        observed, has_limits = self.aligned.observed, ~np.isnan(self._limits[0])
        if not isinstance(self.likelihood, Distribution) or self.likelihood.family is families.Beta:
            self._refuse(
                has_limits | (observed.most > observed.values),
                f"a suppressed or censored value, which its likelihood cannot take. Use another, or {_IN_PLACE}",
            )
        in_total = np.isin(np.arange(len(has_limits)), [x for x, y in self.aligned.taken if has_limits[[x, y]].any()])
        self._refuse(
            in_total | ((observed.most > observed.values) & ~has_limits),
            "a suppressed count with no one limit, which only a likelihood of counts can take. Use ss.poisson or "
            f"ss.nbinom, or {_IN_PLACE}",
        )

    @functools.cached_property
    def _limits(self) -> np.ndarray:
        return self.aligned.limits()

    @property
    def _is_measured(self) -> bool:
        """Whether a continuous likelihood has censored cells."""
        is_continuous = isinstance(self.likelihood, Distribution) and not self.likelihood.family.is_count
        return is_continuous and self.aligned.is_censored

    @property
    def _is_exact(self) -> bool:
        return isinstance(self.likelihood, Exact)

    def _refuse(self, is_bad: np.ndarray, problem: str) -> None:
        if is_bad.any():
            raise ValueError(f"{self.cell(int(is_bad.argmax()))}, {problem}.")

    def cell(self, index: int) -> str:
        """Where an observation is in the data, and what it is."""
        place = self.aligned.where(index)
        if any(total == index for total, _ in self.aligned.taken):
            place += ", less its parts,"
        least, most = self.aligned.observed.values[index], self.aligned.observed.most[index]
        if np.isinf(most):
            return f"{place} holds {least:g} or more"
        return f"{place} holds {least:g}{f' to {most:g}' * bool(most > least)}"

    def _column(self, name: str) -> np.ndarray:
        for total, _ in self.aligned.taken[:1]:
            raise ValueError(
                f"{self.aligned.where(total)} is a total beside some of its "
                f"parts, and {name!r} cannot be shared out between them. Fill in the other parts, or leave it empty."
            )
        return self.aligned.beside(name)

    def _by_observation(self, dimensions: tuple[str, ...], values: Value) -> Value:
        """Values by level, for each observation: their mean over the groups that it covers."""
        own = [self.space.dimensions[axis] for axis in self.readout.axes]
        observed = self.aligned.observed
        if observed.membership is None or not set(dimensions) <= {each.name for each in own}:
            raise ValueError(f"The likelihood of {self.readout.name} is by {dimensions[0]}, but its data are not.")
        placed = laid_out(values, dimensions, [each.name for each in own])
        flat = jnp.broadcast_to(placed, [len(each) for each in own]).ravel()
        return (observed.membership.summed(flat) / observed.membership.sizes)[observed.group]

    def arguments(self, values: Mapping[str, Value]) -> dict[str, Value]:
        def read(part: Par | Column | By, levels: Value) -> Value:
            if isinstance(part, Column):
                return self._column(part.name)
            if isinstance(part, By):
                return self._by_observation((part.dimension,), self.space.in_level_order(part, levels))
            value = values[self.space.names[part]]
            return self._by_observation(part.by, value) if part.by else value

        arguments: Mapping[str, Expr] = self.likelihood.arguments if self.likelihood else {}
        return {name: value_of(argument, read, None) for name, argument in arguments.items()}

    @property
    def is_chance(self) -> bool:
        """Whether the result is a binomial's chance of success, as a prevalence is, and not its expected count."""
        is_binomial = isinstance(self.likelihood, Distribution) and issubclass(
            self.likelihood.family, families.Binomial
        )
        readout = self.readout
        return is_binomial and (readout.formula is not None or any(node.op == "call" for node in walk(readout.parts)))

    def _with_model(self, expected: Value, arguments: Mapping[str, Value]) -> dict[str, Value]:
        """The distribution's arguments, with the one that the model gives."""
        assert isinstance(self.likelihood, Distribution)
        family = self.likelihood.family
        if not issubclass(family, families.Binomial):
            return dict(mean=expected, **arguments)
        return dict(p=expected if self.is_chance else share_of(expected, arguments.get("n", 1.0)), **arguments)

    def pointwise(
        self,
        observed: Value,
        expected: Value,
        arguments: Mapping[str, Value],
        index: Value = None,
        log_factorials: Value = None,
    ) -> Value:
        """Each observation's log-likelihood or, without one, minus its part of the error.

        For a suppressed count, `observed` is the least that it could be. With `index`, it is that observation alone.
        """
        widths = every = self.aligned.observed.widths
        if every is not None and index is not None:
            widths = jnp.asarray(every)[index]
        if self.likelihood is None:
            return -self.errors(observed, expected)
        if isinstance(self.likelihood, Exact):
            return jnp.where(_distance(observed, widths, expected) < 1e-3, 0.0, -jnp.inf)
        if isinstance(self.likelihood, Distribution):
            family, arguments = self.likelihood.family, self._with_model(expected, arguments)
            if self._is_measured:
                limits = self._limits if index is None else jnp.asarray(self._limits)[:, index]
                return log_chance_measured(family, arguments, observed, *limits)
            if log_factorials is not None:
                return family(**arguments).logpdf(observed, log_factorials)  # type: ignore[call-arg]
            if widths is None:
                return family(**arguments).logpdf(observed)
            least, most = jnp.round(observed), jnp.round(observed + jnp.minimum(widths, _WIDEST))
            return log_chance_between(family, arguments, least, most, round(min(every.max(), _WIDEST)))
        return jnp.asarray(self.likelihood.logpdf(observed, expected, **arguments))

    def log_factorials(self, counts: np.ndarray) -> np.ndarray | None:
        """Those that `pointwise` would work out at every call, if it needs any."""
        family = self.likelihood.family if isinstance(self.likelihood, Distribution) else None
        if family not in (families.Poisson, families.NegativeBinomial) or self.aligned.observed.widths is not None:
            return None
        from scipy import special

        return special.gammaln(np.nan_to_num(counts) + 1)

    def errors(self, observed: Value, modelled: Value) -> Value:
        """Each observation's part of the mean absolute error over the data's mean."""
        widths = self.aligned.observed.widths
        scale = abs(observed if widths is None else observed + np.nan_to_num(widths, posinf=0) / 2).sum()
        return _distance(observed, widths, modelled) / (scale + (scale == 0))

    def as_observed(self, drawn: np.ndarray) -> np.ndarray:
        """Simulated observations, each known only as closely as the real one in its cell."""
        observed = self.aligned.observed
        if self._is_measured:
            return np.where((drawn >= self._limits[0]) & (drawn <= self._limits[1]), observed.values, drawn)
        if observed.widths is None:
            return drawn
        for index in np.flatnonzero(np.isinf(observed.widths))[:1]:
            raise CapabilityError(f"{self.cell(index)}, and simulated counts cannot be censored with no upper limit.")
        return coarsened(drawn, observed.values, observed.widths)

    @property
    def can_draw(self) -> bool:
        return self.likelihood is not None and getattr(self.likelihood, "sample", True) is not None

    def require_sampler(self, reason: str) -> None:
        if self.likelihood and not self.can_draw:
            raise CapabilityError(f"{reason} the likelihood of {self.readout.name} needs sample=.")

    def draw(self, expected: np.ndarray, values: Mapping[str, Value], rng: np.random.Generator) -> np.ndarray:
        """Observations as they might have been. `expected` and each of `values` have a leading axis of runs."""
        if isinstance(self.likelihood, Distribution):
            arguments = self.arguments_by_run(expected, values)
            # A lognormal about a model's value of 0 takes its logarithm, and rightly draws 0.
            with np.errstate(divide="ignore"):
                return self.likelihood.family(**self._with_model(expected, arguments)).sample(rng, expected.shape)
        if isinstance(self.likelihood, likelihood):
            return np.asarray(self._own_draws(random_keys(rng, len(expected)), expected, dict(values)))
        return expected

    def arguments_by_run(self, expected: np.ndarray, values: Mapping[str, Value]) -> dict[str, np.ndarray]:
        """The likelihood's arguments, each shaped as `expected` is."""
        return jax.device_get(self._arguments_by_run(dict(values), expected))

    @functools.cached_property
    def _arguments_by_run(self) -> Callable[..., dict[str, Value]]:
        def one(values: dict[str, Value], expected: Value) -> dict[str, Value]:
            arguments = self.arguments(self.space.declared | values)
            return {name: jnp.broadcast_to(value, expected.shape) for name, value in arguments.items()}

        return SharedJit(jax.vmap(one))

    @functools.cached_property
    def _own_draws(self) -> Callable[..., Value]:
        def one(words: Value, expected: Value, values: dict[str, Value]) -> Value:
            key, arguments = jax.random.wrap_key_data(words), self.arguments(self.space.declared | values)
            return self.likelihood.sample(key, expected, **arguments)  # type: ignore[union-attr, call-arg, misc]

        return SharedJit(jax.vmap(one))
