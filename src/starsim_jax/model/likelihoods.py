"""Likelihoods that are not one of the distributions."""

from collections.abc import Callable
from typing import Any, ClassVar

from ..io.remembered_calls import remembered
from .distributions import argument_expr


class likelihood:
    """A likelihood of your own, written with JAX.

    Args:
        logpdf: A function `logpdf(observed, expected, **pars)` that gives the log density of each of an array of
            observations.
        sample: A function `sample(key, expected, **pars)` that draws observations with a JAX key. Predictive bands need
            it.
        **pars: Their other arguments. Each is a number, a parameter, which is fitted with the rest, or the name of a
            column of the data.

    Examples:
        >>> def laplace(observed, expected, width):
        ...     return -abs(observed - expected) / width
        >>> ss.likelihood(laplace, width=5.0)
        likelihood(laplace, width=5.0)
    """

    @remembered
    def __init__(self, logpdf: Callable[..., Any], sample: Callable[..., Any] | None = None, **pars: Any) -> None:
        if not callable(logpdf) or not (sample is None or callable(sample)):
            raise TypeError("ss.likelihood takes functions: logpdf(observed, expected, **pars), and perhaps sample.")
        self.logpdf, self.sample = logpdf, sample
        self.arguments = {name: argument_expr(value) for name, value in pars.items()}


class Exact:
    """The likelihood of a count that is known without error, for a stochastic sim: `ss.exact`.

    Examples:
        >>> dict(recovery=ss.exact)  # For likelihood= of sim.fit()
        {'recovery': ss.exact}
    """

    arguments: ClassVar[dict[str, Any]] = {}

    def __repr__(self) -> str:
        return "ss.exact"


exact = Exact()
