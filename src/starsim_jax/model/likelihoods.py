"""Likelihoods that are not one of the distributions."""

from collections.abc import Callable
from typing import Any, ClassVar

from ..io.remembered_calls import remembered
from .distributions import argument_expr


class likelihood:
    """One's own `logpdf(observed, expected, **pars)`, written with JAX, for arrays of observations.

    Each of `pars` is a number, a parameter, which is fitted with the rest, or the name of a data column. Predictive
    bands need `sample(key, expected, **pars)`, which draws observations with a JAX key.
    """

    @remembered
    def __init__(self, logpdf: Callable[..., Any], sample: Callable[..., Any] | None = None, **pars: Any) -> None:
        if not callable(logpdf) or not (sample is None or callable(sample)):
            raise TypeError("ss.likelihood takes functions: logpdf(observed, expected, **pars), and perhaps sample.")
        self.logpdf, self.sample = logpdf, sample
        self.arguments = {name: argument_expr(value) for name, value in pars.items()}


class Exact:
    """A count observed without error."""

    arguments: ClassVar[dict[str, Any]] = {}

    def __repr__(self) -> str:
        return "ss.exact"


exact = Exact()
