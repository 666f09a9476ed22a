"""Distributions. One object serves as a dwell time, a delay, a prior or a likelihood."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..backend.arrays import known_value
from ..errors import checked_options, refuse, whole_number
from . import families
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
        """In a module's code, a draw for each of these agents; or, given a number, that many draws."""
        return current_run("A draw from a distribution").draws(self, uids)

    def filter(self, uids: Any) -> np.ndarray:
        """In a module's code, those of these agents whom an `ss.bernoulli` picks."""
        if self.family is not families.Bernoulli:
            raise TypeError(
                f"filter() picks agents with a chance, so it needs ss.bernoulli, not ss.{self.family.name}."
            )
        return current_run("filter()").picked(self, uids)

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
    """Numbers that no distribution of the family has, and that would be clipped or read as others."""
    values = {name: value for name, arg in args.items() if (value := _inline(arg)) is not None}
    for name in (name for name in ("shape", "n", "p") if isinstance(args.get(name), Quantity)):
        if time_power(args[name]):
            refuse(ValueError(f"{name}= of ss.{family.name} is a plain number, so it has no unit."))
    if "p" in values and not np.all((values["p"] >= 0) & (values["p"] <= 1)):
        refuse(ValueError(f"p= of ss.{family.name} is a chance, from 0 to 1, not {values['p']}."))
    if family is families.Binomial and "n" in values and np.any(values["n"] % 1):
        refuse(ValueError(f"n= of ss.binom is a whole number of trials, not {values['n']}."))
    if family is families.Poisson and np.any(values.get("mean", 0) < 0):
        refuse(ValueError(f"mean= of ss.poisson must be zero or more, not {values['mean']}."))
    has_ends = {"low", "high"} <= set(values) and len({getattr(arg, "unit", None) for arg in args.values()}) == 1
    if has_ends and not np.all(values["low"] < values["high"]):
        refuse(ValueError(f"ss.uniform needs low below high, not {values['low']} and {values['high']}."))


def _declare(family: type[families.Family], **given: Any) -> Distribution:
    args = {name: argument_expr(value) for name, value in given.items() if value is not None}
    for name, arg in args.items():
        value = _inline(arg)
        must_be_positive = name in ("std", "shape", "scale", "n") or (
            name == "mean" and family not in (families.Normal, families.Constant, families.Poisson)
        )
        if value is not None and not np.all(np.isfinite(value) & ((value > 0) | (not must_be_positive))):
            kind = "a positive" if must_be_positive else "a finite"
            raise ValueError(f"{name}= of ss.{family.name} must be {kind} number, not {value}.")
    _refuse_impossible(family, args)
    return Distribution(family, tuple(args), tuple(args.values()), tuple(name for name in given if name not in args))


@checked_options("ss.normal")
def normal(mean: Any = None, std: Any = None) -> Distribution:
    """A normal distribution."""
    return _declare(families.Normal, mean=mean, std=std)


@checked_options("ss.lognormal")
def lognormal(mean: Any = None, std: Any = None) -> Distribution:
    """A lognormal, by its own mean and standard deviation, not those of its logarithm."""
    return _declare(families.LogNormal, mean=mean, std=std)


@checked_options("ss.expon")
def expon(mean: Any = None) -> Distribution:
    """An exponential distribution."""
    return _declare(families.Exponential, mean=mean)


@checked_options("ss.gamma")
def gamma(mean: Any = None, std: Any = None, shape: Any = None, scale: Any = None) -> Distribution:
    """A gamma, by `mean` and `std`, `mean` and `shape`, or `shape` and `scale`."""
    if (std is not None and (shape is not None or scale is not None)) or (scale is not None and mean is not None):
        raise ValueError("ss.gamma takes mean= and std=, mean= and shape=, or shape= and scale=.")
    if scale is not None:
        return _declare(families.Gamma, shape=shape, scale=scale)
    return _declare(families.Gamma, mean=mean, **({"std": std} if shape is None else {"shape": shape}))


@checked_options("ss.erlang")
def erlang(stages: int, mean: Any = None) -> Distribution:
    """The sum of `stages` equal exponentials."""
    return _declare(families.Erlang, mean=mean, shape=whole_number(stages, "stages= of ss.erlang"))


@checked_options("ss.weibull")
def weibull(shape: Any = None, scale: Any = None) -> Distribution:
    """A Weibull distribution."""
    return _declare(families.Weibull, shape=shape, scale=scale)


@checked_options("ss.uniform")
def uniform(low: Any = 0.0, high: Any = 1.0) -> Distribution:
    """A uniform distribution."""
    return _declare(families.Uniform, low=low, high=high)


@checked_options("ss.beta_dist")
def beta_dist(mean: Any = None, std: Any = None) -> Distribution:
    """A beta distribution, by its mean and standard deviation."""
    if isinstance(mean, int | float) and isinstance(std, int | float) and not std**2 < mean * (1 - mean):
        raise ValueError(f"ss.beta_dist needs a mean between 0 and 1 and std^2 below mean * (1 - mean): {mean}, {std}.")
    return _declare(families.Beta, mean=mean, std=std)


def constant(value: Any) -> Distribution:
    """Exactly this value, for everyone."""
    return _declare(families.Constant, mean=value)


def bernoulli(p: Any = None) -> Distribution:
    """1 with chance `p`, otherwise 0."""
    return _declare(families.Bernoulli, p=p)


def choice(values: Any, p: Any = None) -> Distribution:
    """One of `values` (or of 0 to `values` - 1), with chances `p` or equal ones."""
    values = np.arange(values) if isinstance(values, int) else np.asarray(values)
    p = np.full(len(values), 1 / len(values)) if p is None else np.asarray(p, dtype=float)
    if p.shape != values.shape or (p < 0).any() or abs(p.sum() - 1) > 1e-6:
        raise ValueError(f"ss.choice needs a chance for each value, adding to 1, not {p}.")
    return _declare(families.Choice, values=values, p=p)


@checked_options("ss.poisson")
def poisson(mean: Any = None) -> Distribution:
    """A Poisson count."""
    return _declare(families.Poisson, mean=mean)


@checked_options("ss.nbinom")
def nbinom(n: Any = None, mean: Any = None) -> Distribution:
    """A negative binomial count, with variance `mean + mean^2 / n`."""
    return _declare(families.NegativeBinomial, mean=mean, n=n)


@checked_options("ss.binom")
def binom(n: Any = None, p: Any = None) -> Distribution:
    """Successes in `n` trials. As a likelihood, `n` may name a data column."""
    return _declare(families.Binomial, n=n, p=p)
