"""What a delivery gives people: vaccines, tests and treatments."""

from typing import Any

from ..errors import checked_options, refuse
from ..io.remembered_calls import remembered
from .expressions import as_expr, optional_expr
from .transitions import Arrow, States, dwell_distribution


class Vaccine:
    """A vaccine, which `ss.vaccinate` delivers.

    Args:
        efficacy: The share by which it lowers the hazard of infection or, unless it is `leaky`, the share of people
            whom it wholly protects. The default is 1, so give 0 for a vaccine that only blocks transmission.
        waning: The time until it is lost, as a mean or a distribution; or the rate at which it is; or a function of
            the time since the dose, which gives the share of its effects that is left. By default it lasts.
        leaky: Whether it protects everyone in part, rather than some wholly and the rest not at all.
        name: Its name, as a dimension of the results and before its parameters' names.
        rel_trans: The factor on what the infected pass on while they hold it, whether or not it protected them. By
            default they transmit as others do.

    Examples:
        >>> vaccine = ss.Vaccine(efficacy=0.6, rel_trans=0.5, waning=ss.months(6))
        >>> sim = ss.Sim(ss.SIR(), interventions=ss.vaccinate(vaccine, coverage=0.7))
    """

    @remembered
    @checked_options("ss.Vaccine")
    def __init__(
        self, efficacy: Any = 1.0, waning: Any = None, leaky: bool = True, name: str = "vaccine", rel_trans: Any = None
    ) -> None:
        self.rel_trans = optional_expr(rel_trans)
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
    def roles(self) -> dict[str, Any]:
        """Its values. Each becomes a slot, and its number a parameter, such as `vaccine.efficacy`."""
        return {"efficacy": self.efficacy, "waning": self.waning, "rel_trans": self.rel_trans}

    @property
    def levels(self) -> tuple[str, ...]:
        return ("none", "protected") if self.leaky else ("none", "protected", "unprotected")


class Diagnostic:
    """A test, which `ss.screen` delivers.

    Args:
        sensitivity: The share of those in the states that it detects who test positive.
        specificity: The share of everyone else who test negative.
        detects: The states that it detects, such as `E | I`. The default is the infected ones.
        result_delay: The time until the result is known, as a length or a distribution. The result is that of the day
            of the test. A delay needs agents; by default there is none.

    Examples:
        >>> test = ss.screen(ss.Diagnostic(sensitivity=0.9, specificity=0.99), when=ss.schedule(every=7), coverage=0.2)
        >>> test.positive
        screen.positive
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
    """A cure, which `ss.treat` delivers.

    Args:
        cure: The share of the infected whom it cures, by default all, who go where recovery leads. Or the moves that it
            makes, such as `I >> R` or a list of them.
        efficacy: The share who make those moves. The default is all.

    Examples:
        >>> sir = ss.SIR()
        >>> ss.treat(ss.Treatment(cure=sir.I >> sir.R, efficacy=0.8), when=ss.schedule(every=7)).cured
        treat.cured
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
    if not all(isinstance(item, Arrow) for item in items):
        return ()
    return tuple(Arrow(state, x.destination) for x in items for state in getattr(x.source, "members", [x.source]))
