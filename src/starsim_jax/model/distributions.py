"""Distributions. One object serves as a dwell time, a delay, a prior or a likelihood."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..backend.arrays import known_value
from ..errors import checked_options, refuse, whole_number
from . import families, fit_families
from .expressions import Expr, Number, as_expr
from .units import Quantity, time_power
from .user_code.current_run import current_run

# The arguments that set where a distribution lies, and so carry its unit.
LOCATIONS = ("mean", "scale", "low", "high", "values")


@dataclass(frozen=True, eq=False)
class Column(Expr):
    """A column of the data, as an argument of a likelihood."""

    name: str


@dataclass(frozen=True, eq=False)
class Foreign(Expr):
    """Another library's distribution, as the argument of the family that wraps it."""

    given: Any


@dataclass(frozen=True, eq=False)
class Distribution(Expr):
    """A family with its arguments. Those left as None are in `missing`: a likelihood's mean is the model's value."""

    family: type[families.Family]
    names: tuple[str, ...]
    args: tuple[Expr, ...]
    missing: tuple[str, ...] = ()
    is_numeric = False

    def __repr__(self) -> str:
        return f"ss.{self.family.name}({', '.join(f'{name}=...' for name in self.names)})"

    @property
    def arguments(self) -> dict[str, Expr]:
        return dict(zip(self.names, self.args, strict=True))

    @property
    def levels(self) -> tuple[Expr, ...]:
        return tuple(arg for name, arg in self.arguments.items() if name in LOCATIONS)

    def rvs(self, uids: Any) -> np.ndarray:
        """Draw from the distribution, in a module's code.

        Draws are keyed by the module, the distribution's name, the step and the agent, so scenarios stay paired.

        Args:
            uids: The agents to draw for; or one whole number, for that many draws.

        Returns:
            An array with a value for each.
        """
        self.require_drawable("A draw in a module's code")
        return current_run("A draw from a distribution").draws(self, uids)

    def filter(self, uids: Any) -> np.ndarray:
        """Pick agents with the chance of an `ss.bernoulli`, in a module's code.

        Args:
            uids: The agents to pick from.

        Returns:
            The uids of those who were picked.
        """
        if self.family is not families.Bernoulli:
            raise TypeError(
                f"filter() picks agents with a chance, so it needs ss.bernoulli, not ss.{self.family.name}."
            )
        return current_run("filter()").picked(self, uids)

    def require_drawable(self, use: str) -> None:
        if self.family.is_for_fits:
            raise ValueError(f"{use} cannot use ss.{self.family.name}, which is for priors and likelihoods.")

    def require_complete(self, use: str) -> None:
        if self.missing:
            needed = " and ".join(f"{name}=" for name in self.missing)
            raise ValueError(f"ss.{self.family.name} needs {needed} as {use}.")


def argument_expr(value: Any) -> Expr:
    return Column(value) if isinstance(value, str) else as_expr(value)


def _inline(expr: Expr | None) -> np.ndarray | None:
    expr = expr.value if isinstance(expr, Quantity) else expr
    return known_value(expr.value) if isinstance(expr, Number) else None


def _refuse_impossible(family: type[families.Family], args: dict[str, Expr]) -> None:
    """Refuse arguments that no distribution of the family has, and that would be clipped or read as others."""
    values = {name: value for name, arg in args.items() if (value := _inline(arg)) is not None}
    for name in (
        name for name in ("shape", "n", "p", "df", "cv", "concentration") if isinstance(args.get(name), Quantity)
    ):
        if time_power(args[name]):
            refuse(ValueError(f"{name}= of ss.{family.name} is a plain number, so it has no unit."))
    if "p" in values and not np.all((values["p"] >= 0) & (values["p"] <= 1)):
        refuse(ValueError(f"p= of ss.{family.name} is a chance, from 0 to 1, not {values['p']}."))
    if issubclass(family, families.Binomial) and "n" in values and np.any(values["n"] % 1):
        refuse(ValueError(f"n= of ss.{family.name} is a whole number of trials, not {values['n']}."))
    if family is families.Poisson and np.any(values.get("mean", 0) < 0):
        refuse(ValueError(f"mean= of ss.poisson must be zero or more, not {values['mean']}."))
    has_ends = {"low", "high"} <= set(values) and len({getattr(arg, "unit", None) for arg in args.values()}) == 1
    if has_ends and not np.all(values["low"] < values["high"]):
        refuse(ValueError(f"ss.{family.name} needs low below high, not {values['low']} and {values['high']}."))


def _declare(family: type[families.Family], **given: Any) -> Distribution:
    args = {name: argument_expr(value) for name, value in given.items() if value is not None}
    for name, arg in args.items():
        value = _inline(arg)
        must_be_positive = name in ("std", "shape", "scale", "n", "df", "cv", "concentration") or (
            name == "mean" and family.support[0] == 0 and family not in (families.Constant, families.Poisson)
        )
        if value is not None and not np.all(np.isfinite(value) & ((value > 0) | (not must_be_positive))):
            kind = "a positive" if must_be_positive else "a finite"
            raise ValueError(f"{name}= of ss.{family.name} must be {kind} number, not {value}.")
    _refuse_impossible(family, args)
    return Distribution(family, tuple(args), tuple(args.values()), tuple(name for name in given if name not in args))


@checked_options("ss.normal")
def normal(mean: Any = None, std: Any = None) -> Distribution:
    """Give a normal distribution.

    Like every distribution here, it serves as a dwell time, a delay, a prior or a likelihood. Each argument may be a
    number or a parameter and, in a likelihood, the name of a column of the data.

    Args:
        mean: The mean. Leave it out of a likelihood, where it is the model's value.
        std: The standard deviation.

    Returns:
        The distribution.

    Examples:
        >>> R0 = ss.par(2.5, prior=ss.normal(mean=2.5, std=0.5))
        >>> round(ss.SIR(R0=R0).R0(), 2)
        2.5
    """
    return _declare(families.Normal, mean=mean, std=std)


@checked_options("ss.lognormal")
def lognormal(mean: Any = None, std: Any = None, cv: Any = None) -> Distribution:
    """Give a lognormal distribution, by its own mean and standard deviation.

    If its logarithm has the mean `mu` and the standard deviation `sigma`, then `mean` is `exp(mu + sigma**2 / 2)` and
    `std` is `mean * sqrt(exp(sigma**2) - 1)`.

    Args:
        mean: The mean, which is not that of its logarithm. Leave it out of a likelihood.
        std: The standard deviation, which is not that of its logarithm.
        cv: In place of `std`, its ratio to the mean. In a likelihood, the scatter then grows with the model's value.

    Returns:
        The distribution.

    Examples:
        >>> round(ss.SIR(beta=0.3, dur_inf=ss.lognormal(mean=ss.days(6), std=ss.days(2))).R0(), 2)
        1.8
    """
    if std is not None and cv is not None:
        raise ValueError("ss.lognormal takes std= or cv=, which is std / mean, and not both.")
    return _declare(families.LogNormal, mean=mean, **({"std": std} if cv is None else {"cv": cv}))


@checked_options("ss.expon")
def expon(mean: Any = None) -> Distribution:
    """Give an exponential distribution.

    As a dwell time, it is what a plain number means.

    Args:
        mean: The mean, which is one over the rate.

    Returns:
        The distribution.

    Examples:
        >>> round(ss.SIR(beta=0.3, dur_inf=ss.expon(mean=5)).R0(), 2)
        1.5
    """
    return _declare(families.Exponential, mean=mean)


@checked_options("ss.gamma")
def gamma(mean: Any = None, std: Any = None, shape: Any = None, scale: Any = None) -> Distribution:
    """Give a gamma distribution, by `mean` and `std`, `mean` and `shape`, or `shape` and `scale`.

    Args:
        mean: The mean, `shape * scale`. Leave it out of a likelihood.
        std: The standard deviation, `sqrt(shape) * scale`.
        shape: The shape, which has no unit. As a dwell time, a whole one is exact in compartments.
        scale: The scale, which is one over the rate.

    Returns:
        The distribution.

    Examples:
        >>> round(ss.SIR(beta=0.3, dur_inf=ss.gamma(shape=2, scale=ss.days(3))).R0(), 2)
        1.8
    """
    if (std is not None and (shape is not None or scale is not None)) or (scale is not None and mean is not None):
        raise ValueError("ss.gamma takes mean= and std=, mean= and shape=, or shape= and scale=.")
    if scale is not None:
        return _declare(families.Gamma, shape=shape, scale=scale)
    return _declare(families.Gamma, mean=mean, **({"std": std} if shape is None else {"shape": shape}))


@checked_options("ss.erlang")
def erlang(stages: int, mean: Any = None) -> Distribution:
    """Give an Erlang distribution: the sum of several equal exponentials.

    As a dwell time, it is exact in compartments.

    Args:
        stages: The number of exponentials.
        mean: The mean of their sum.

    Returns:
        The distribution.

    Examples:
        >>> round(ss.SIR(beta=0.3, dur_inf=ss.erlang(3, mean=6)).R0(), 2)
        1.8
    """
    return _declare(families.Erlang, mean=mean, shape=whole_number(stages, "stages= of ss.erlang"))


@checked_options("ss.weibull")
def weibull(shape: Any = None, scale: Any = None) -> Distribution:
    """Give a Weibull distribution, whose mean is `scale * gamma(1 + 1 / shape)`.

    Args:
        shape: The shape, which has no unit. Above 1, the hazard rises with time.
        scale: The scale.

    Returns:
        The distribution.

    Examples:
        >>> round(ss.SIR(beta=0.3, dur_inf=ss.weibull(shape=1.4, scale=ss.days(8))).R0(), 2)
        2.19
    """
    return _declare(families.Weibull, shape=shape, scale=scale)


@checked_options("ss.uniform")
def uniform(low: Any = 0.0, high: Any = 1.0) -> Distribution:
    """Give a uniform distribution.

    Args:
        low: The least value.
        high: The greatest value.

    Returns:
        The distribution.

    Examples:
        >>> beta = ss.par(0.3, prior=ss.uniform(0.1, 0.5))
        >>> float(ss.Sim(ss.SIR(beta=beta)).model.pars["sir.beta"])
        0.3
    """
    return _declare(families.Uniform, low=low, high=high)


@checked_options("ss.beta_dist")
def beta_dist(mean: Any = None, std: Any = None) -> Distribution:
    """Give a beta distribution, by its mean and standard deviation.

    Args:
        mean: The mean, between 0 and 1. For the shapes `a` and `b`, it is `a / (a + b)`.
        std: The standard deviation, whose square must be below `mean * (1 - mean)`.

    Returns:
        The distribution.

    Examples:
        >>> p_death = ss.par(0.02, prior=ss.beta_dist(mean=0.02, std=0.01))
        >>> float(ss.Sim(ss.SIR(p_death=p_death)).model.pars["sir.p_death"])
        0.02
    """
    if isinstance(mean, int | float) and isinstance(std, int | float) and not std**2 < mean * (1 - mean):
        raise ValueError(f"ss.beta_dist needs a mean between 0 and 1 and std^2 below mean * (1 - mean): {mean}, {std}.")
    return _declare(families.Beta, mean=mean, std=std)


@checked_options("ss.constant")
def constant(value: Any) -> Distribution:
    """Give a distribution that is exactly one value.

    As a dwell time it is a fixed delay, where a plain number would be the mean of an exponential.

    Args:
        value: The value.

    Returns:
        The distribution.

    Examples:
        >>> round(ss.SIR(beta=0.3, dur_inf=ss.constant(5)).R0(), 2)
        1.5
    """
    return _declare(families.Constant, mean=value)


@checked_options("ss.bernoulli")
def bernoulli(p: Any = None) -> Distribution:
    """Give a Bernoulli distribution: 1 with the chance `p`, and otherwise 0.

    In a module's code, its `filter(uids)` picks agents with that chance.

    Args:
        p: The chance, from 0 to 1.

    Returns:
        The distribution.

    Examples:
        >>> people = ss.People(1000, smokes=ss.bernoulli(0.2))
        >>> list(people.attributes)
        ['smokes']
    """
    return _declare(families.Bernoulli, p=p)


@checked_options("ss.choice")
def choice(values: Any, p: Any = None) -> Distribution:
    """Give a distribution over some values.

    Args:
        values: The values; or a whole number `n`, for 0 to `n - 1`.
        p: The chance of each, which add to 1. By default they are equal.

    Returns:
        The distribution.

    Examples:
        >>> round(ss.SIR(beta=0.3, dur_inf=ss.choice([4, 5, 6], p=[0.25, 0.5, 0.25])).R0(), 2)
        1.5
    """
    values = np.arange(values) if isinstance(values, int) else np.asarray(values)
    p = np.full(len(values), 1 / len(values)) if p is None else np.asarray(p, dtype=float)
    if p.shape != values.shape or (p < 0).any() or abs(p.sum() - 1) > 1e-6:
        raise ValueError(f"ss.choice needs a chance for each value, adding to 1, not {p}.")
    return _declare(families.Choice, values=values, p=p)


@checked_options("ss.poisson")
def poisson(mean: Any = None) -> Distribution:
    """Give a Poisson distribution of counts.

    Args:
        mean: The mean. Leave it out of a likelihood, where it is the model's value.

    Returns:
        The distribution.

    Examples:
        >>> S, I = ss.states("S I")
        >>> infection = S >> I @ 0.3 * I
        >>> ss.Disease(infection=infection, cases=ss.outcome(infection, likelihood=ss.poisson())).cases.likelihood
        ss.poisson()
    """
    return _declare(families.Poisson, mean=mean)


@checked_options("ss.nbinom")
def nbinom(n: Any = None, mean: Any = None) -> Distribution:
    """Give a negative binomial distribution of counts, whose variance is `mean + mean**2 / n`.

    Args:
        n: The size, also called `k`. The smaller it is, the greater the overdispersion.
        mean: The mean. Leave it out of a likelihood, where it is the model's value.

    Returns:
        The distribution.

    Examples:
        >>> ss.nbinom(n=ss.par(10, bounds=[1, 1000]))  # A likelihood whose size is fitted
        ss.nbinom(n=...)
    """
    return _declare(families.NegativeBinomial, mean=mean, n=n)


@checked_options("ss.binom")
def binom(n: Any = None, p: Any = None) -> Distribution:
    """Give a binomial distribution: the successes in `n` trials.

    Args:
        n: The number of trials. In a likelihood, it may name a column of the data.
        p: The chance of success. Leave it out of a likelihood, where it is the model's value.

    Returns:
        The distribution.

    Examples:
        >>> ss.binom(n="tested")  # A likelihood for the positives in a survey
        ss.binom(n=...)
    """
    return _declare(families.Binomial, n=n, p=p)


@checked_options("ss.betabinom")
def betabinom(n: Any = None, concentration: Any = None) -> Distribution:
    """Give a beta-binomial likelihood: a binomial whose chance varies about the model's from one sample to the next.

    Its variance is `n * p * (1 - p) * (concentration + n) / (concentration + 1)`.

    Args:
        n: The number of trials, which may name a column of the data.
        concentration: The sum of the beta's two shapes. The smaller it is, the greater the overdispersion.

    Returns:
        The distribution.

    Examples:
        >>> ss.betabinom(n="tested", concentration=ss.par(100, bounds=[2, 1e4]))
        ss.betabinom(n=..., concentration=...)
    """
    return _declare(fit_families.BetaBinomial, n=n, p=None, concentration=concentration)


@checked_options("ss.student_t")
def student_t(df: Any = None, mean: Any = None, scale: Any = None) -> Distribution:
    """Give Student's t distribution, as a prior or a likelihood whose heavy tails allow for outliers.

    Args:
        df: The degrees of freedom. At 1 it is the Cauchy distribution, and as they grow it becomes the normal.
        mean: The centre. Leave it out of a likelihood, where it is the model's value.
        scale: The scale. The standard deviation is `scale * sqrt(df / (df - 2))`.

    Returns:
        The distribution.

    Examples:
        >>> ss.student_t(df=4, scale="error")  # A likelihood
        ss.student_t(df=..., scale=...)
    """
    return _declare(fit_families.StudentT, df=df, mean=mean, scale=scale)


@checked_options("ss.truncnorm")
def truncnorm(mean: Any = None, std: Any = None, low: Any = 0.0, high: Any = None) -> Distribution:
    """Give a normal distribution that is cut off at `low` and `high`, as a prior or a likelihood.

    Args:
        mean: The normal's mean, before it is cut. Leave it out of a likelihood, where it is the model's value.
        std: The normal's standard deviation, before it is cut.
        low: The least value, or None for no least.
        high: The greatest value, or None for no greatest.

    Returns:
        The distribution.

    Examples:
        >>> ss.truncnorm(mean=0, std=0.1)  # A half-normal prior
        ss.truncnorm(mean=..., std=..., low=...)
    """
    ends = {"low": (low, -math.inf), "high": (high, math.inf)}
    given = {name: x for name, (x, far) in ends.items() if x is not None and not (isinstance(x, float) and x == far)}
    return _declare(fit_families.TruncatedNormal, mean=mean, std=std, **given)


@checked_options("ss.dirichlet")
def dirichlet(concentration: Any = 1.0) -> Distribution:
    """Give a Dirichlet prior, for an array of shares that add to 1 along its last axis.

    Args:
        concentration: A number for each share, or one for all. A share's mean is its part of their sum, and the larger
            that sum, the closer it keeps to its mean. At 1, any shares are as likely as any others.

    Returns:
        The distribution.

    Examples:
        >>> weekdays = ss.periodic(7 * ss.par([1 / 7] * 7, prior=ss.dirichlet(10), name="weekday"))
        >>> ss.Sim(ss.SIR(beta=0.3 * weekdays)).model.pars["sir.weekday"].shape
        (7,)
    """
    return _declare(fit_families.Dirichlet, concentration=concentration)


# NumPyro's constraints that are bounds on each element alone.
_BOUNDS = {"Real", "Positive", "Nonnegative", "GreaterThan", "GreaterThanEq", "LessThan", "LessThanEq", "Interval"}
_BOUNDS |= {"UnitInterval", "OpenInterval", "SoftplusPositive"}


def is_numpyros(given: Any) -> bool:
    return any(kind.__module__.startswith("numpyro.distributions") for kind in type(given).__mro__)


def as_prior(given: Any, label: str) -> Distribution:
    """One of our distributions, or one of NumPyro's as ours."""
    if isinstance(given, Distribution):
        return given
    if not (is_numpyros(given) and hasattr(given, "log_prob")):
        raise TypeError(f"The prior of {label} must be a distribution, such as ss.normal(2, 1), not {given!r}.")
    name, limits = type(given).__name__, type(fit_families.limits_of(given)).__name__.lstrip("_")
    if name == "Dirichlet":
        return dirichlet(np.asarray(given.concentration))
    if name == "ImproperUniform":
        raise ValueError(f"The prior of {label} is NumPyro's {name}, which has no draws. Give bounds= in its place.")
    if limits not in _BOUNDS:
        raise ValueError(
            f"The prior of {label} must be continuous, with no constraint but bounds, and NumPyro's {name} is not."
        )
    return Distribution(fit_families.NumPyro, ("given",), (Foreign(given),))
