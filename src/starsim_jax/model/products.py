"""What a delivery gives people: vaccines, tests and treatments."""

from typing import Any

from ..errors import checked_options, refuse
from ..io.remembered_calls import remembered
from .expressions import as_expr, optional_expr
from .transitions import Arrow, States, dwell_distribution


class Vaccine:
    """Lowers its holder's hazard of infection by `efficacy` or, unless `leaky`, wholly protects that share of them.

    `waning` is the time until it is lost, as a mean or a distribution; or the rate; or a function of the time since
    the dose, which gives the share of the efficacy that is left. Its `name` is a dimension of the results.
    """

    @remembered
    @checked_options("ss.Vaccine")
    def __init__(self, efficacy: Any = 1.0, waning: Any = None, leaky: bool = True, name: str = "vaccine") -> None:
        self.efficacy, self.leaky, self.name = as_expr(efficacy), as_flag(leaky, "leaky= of ss.Vaccine"), name
        self.fading: Any = waning if callable(waning) else None
        self.waning = None if self.fading else optional_expr(waning)
        distribution = None if self.waning is None else dwell_distribution(self.waning)
        self.is_timed = distribution is not None and distribution.family.name != "expon"
        if self.fading and not leaky:
            raise ValueError(
                "A vaccine that is not leaky protects wholly or not at all. Give waning= as a distribution."
            )

    @property
    def levels(self) -> tuple[str, ...]:
        return ("none", "protected") if self.leaky else ("none", "protected", "unprotected")


class Diagnostic:
    """A test that finds `sensitivity` of those in the states that it `detects`, by default the infected.

    Its result is that of the day of the test, and comes `result_delay` later.
    """

    @remembered
    @checked_options("ss.Diagnostic")
    def __init__(
        self, sensitivity: Any = 1.0, specificity: Any = 1.0, detects: States | None = None, result_delay: Any = None
    ) -> None:
        self.result_delay = optional_expr(result_delay)
        self.sensitivity, self.specificity = as_expr(sensitivity), as_expr(specificity)
        if not isinstance(detects, States | None):
            raise TypeError(f"detects= of ss.Diagnostic takes states, such as E | I, not {detects!r}.")
        self.detects = None if detects is None else detects.members


class Treatment:
    """Cures the share `cure` of the infected, who go where recovery leads.

    `cure` may instead be the moves that it makes, such as `I >> R`, with `efficacy` as the share.
    """

    @remembered
    @checked_options("ss.Treatment")
    def __init__(self, cure: Any = None, efficacy: Any = None) -> None:
        self.moves = as_moves(cure)
        if not self.moves and cure is not None and efficacy is not None:
            raise ValueError("ss.Treatment takes the share cured once: as cure=, or as efficacy= beside a move.")
        share = efficacy if self.moves or cure is None else cure
        self.cure = as_expr(1.0 if share is None else share)


def as_flag(given: Any, what: str) -> bool:
    if given not in (True, False):
        refuse(TypeError(f"{what} is True or False, not {given!r}."))
    return bool(given)


def as_moves(given: Any) -> tuple[Arrow, ...]:
    """The moves such as `S >> V` in a value, or none if it is something else."""
    items = tuple(given) if isinstance(given, list | tuple) else (given,)
    return items if all(isinstance(item, Arrow) for item in items) else ()
