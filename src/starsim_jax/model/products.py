"""What a delivery gives people: vaccines, tests and treatments."""

from typing import Any

from ..errors import checked_options, not_available
from .expressions import Function, as_expr, optional_expr
from .transitions import Arrow, States, dwell_distribution


class Vaccine:
    """Lowers its holder's hazard of infection by `efficacy` or, unless `leaky`, wholly protects that share of them.

    `waning` is the mean time until it is lost, or the rate. Its `name` is a dimension of the results.
    """

    @checked_options("ss.Vaccine")
    def __init__(self, efficacy: Any = 1.0, waning: Any = None, leaky: bool = True, name: str = "vaccine") -> None:
        self.efficacy, self.waning, self.leaky, self.name = as_expr(efficacy), optional_expr(waning), leaky, name
        distribution = None if self.waning is None else dwell_distribution(self.waning)
        if isinstance(self.waning, Function) or (distribution and distribution.family.name != "expon"):
            raise not_available(
                "Waning that follows the time since each dose",
                "Give its mean time, or declare the vaccinated as a state with that dwell time.",
            )

    @property
    def levels(self) -> tuple[str, ...]:
        return ("none", "protected") if self.leaky else ("none", "protected", "unprotected")


class Diagnostic:
    """A test that finds `sensitivity` of those in the states that it `detects`, by default the infected."""

    @checked_options("ss.Diagnostic", unavailable=("result_delay",))
    def __init__(self, sensitivity: Any = 1.0, specificity: Any = 1.0, detects: States | None = None) -> None:
        self.sensitivity, self.specificity = as_expr(sensitivity), as_expr(specificity)
        if not isinstance(detects, States | None):
            raise TypeError(f"detects= of ss.Diagnostic takes states, such as E | I, not {detects!r}.")
        self.detects = None if detects is None else detects.members


class Treatment:
    """Cures the share `cure` of the infected, who go where recovery leads.

    `cure` may instead be the moves that it makes, such as `I >> R`, with `efficacy` as the share.
    """

    @checked_options("ss.Treatment")
    def __init__(self, cure: Any = None, efficacy: Any = None) -> None:
        self.moves = as_moves(cure)
        if not self.moves and cure is not None and efficacy is not None:
            raise ValueError("ss.Treatment takes the share cured once: as cure=, or as efficacy= beside a move.")
        share = efficacy if self.moves or cure is None else cure
        self.cure = as_expr(1.0 if share is None else share)


def as_moves(given: Any) -> tuple[Arrow, ...]:
    """The moves such as `S >> V` in a value, or none if it is something else."""
    items = tuple(given) if isinstance(given, list | tuple) else (given,)
    return items if all(isinstance(item, Arrow) for item in items) else ()
