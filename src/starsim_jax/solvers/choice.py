"""Which solver runs a model, and why."""

from typing import Any

from ..errors import CapabilityError, not_available, unknown
from ..program.notes import Remarks
from ..program.program import Program
from .base import Solver
from .binomial import binomial
from .gillespie import gillespie
from .ode import ode
from .tau import tau

SOLVERS: dict[str, type[Solver]] = {"ode": ode, "binomial": binomial, "tau": tau, "gillespie": gillespie}
_UNAVAILABLE = ("abm",)


def named_solver(given: Any) -> Solver | None:
    """The solver that `solver=` asks for, or None for 'auto'."""
    if isinstance(given, Solver):
        return given
    if given in SOLVERS.values():
        return given()
    if given in _UNAVAILABLE:
        raise not_available(f"solver={given!r}", f"Use one of {', '.join(SOLVERS)}.")
    if given not in ("auto", *SOLVERS):
        raise ValueError(unknown("solver", given, ["auto", *SOLVERS]) + " An integrator goes in ss.solvers.ode(...).")
    return None if given == "auto" else SOLVERS[given]()


def _refusal(given: Any, program: Program, reason: str, options: str) -> CapabilityError:
    names = ", ".join(repr(course.name) for course in program.courses)
    solver = str(named_solver(given) or "auto")
    return CapabilityError(f"cannot run {names} with solver={solver!r}.\n     {reason}.\n     Options: {options}.")


def choose_solver(given: Any, program: Program, remarks: Remarks) -> tuple[Solver, str]:
    """The solver, and the reason to print for it."""
    if solver := named_solver(given):
        return solver, "requested"
    if remarks.needs_agents:
        reason = f"It needs agents ({'; '.join(remarks.needs_agents)}), and this version has no agent solver"
        raise _refusal(given, program, reason, "use solver='ode' for the standard approximation, which is then noted")
    if program.nodes("noise"):
        options = "use solver='binomial', 'tau' or 'gillespie'; or solver='ode', which takes the noise at its mean"
        raise _refusal(given, program, "It has ss.noise, and 'auto' never picks a stochastic solver", options)
    return ode(), "every part of the model has a compartmental form"


def refuse_approximations(given: Any, program: Program, remarks: Remarks) -> None:
    if refused := [note.text for note in remarks.notes if note.is_approximation]:
        options = "leave out approximations=, or declare a form that is exact, such as ss.erlang"
        raise _refusal(given, program, f"approximations='error' refuses this: {'; '.join(refused)}", options)
