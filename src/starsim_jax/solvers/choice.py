"""Which solver runs a model, and why."""

from typing import Any

from ..errors import CapabilityError, not_available, unknown
from ..program.notes import Remarks
from .base import Solver
from .ode import ode

SOLVERS: dict[str, type[Solver]] = {"ode": ode}
_UNAVAILABLE = ("binomial", "tau", "gillespie", "abm")


def named_solver(given: Any) -> Solver | None:
    """The solver that `solver=` asks for, or None for 'auto'."""
    if isinstance(given, Solver):
        return given
    if given in SOLVERS.values():
        return given()
    if given in _UNAVAILABLE:
        raise not_available(f"solver={given!r}", "Use solver='ode'.")
    if given not in ("auto", *SOLVERS):
        raise ValueError(unknown("solver", given, ["auto", *SOLVERS]) + " An integrator goes in ss.solvers.ode(...).")
    return None if given == "auto" else SOLVERS[given]()


def choose_solver(given: Any, remarks: Remarks, approximations: str | None, diseases: list[str]) -> tuple[Solver, str]:
    """The solver, and the reason to print for it."""
    solver = named_solver(given)
    opening = f"cannot run {', '.join(map(repr, diseases))} with solver={str(solver or 'auto')!r}.\n     "
    if solver is None and remarks.needs_agents:
        raise CapabilityError(
            f"{opening}It needs agents ({'; '.join(remarks.needs_agents)}), and this version has no agent solver.\n"
            "     Options: use solver='ode' for the standard approximation, which is then noted."
        )
    refused = [note.text for note in remarks.notes if note.is_approximation and approximations == "error"]
    if refused:
        raise CapabilityError(
            f"{opening}approximations='error' refuses this: {'; '.join(refused)}.\n"
            "     Options: leave out approximations=, or declare a form that is exact, such as ss.erlang."
        )
    return (solver, "requested") if solver else (ode(), "every part of the model has a compartmental form")
