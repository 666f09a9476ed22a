"""Which solver runs a model, and why."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from ..backend.devices import refuse_fork
from ..errors import CapabilityError, refuse, unknown
from ..lowering.pipeline import Lowered, lower
from ..lowering.survey.agent_reasons import plain_reasons
from ..model.scenario import Scenario
from ..program.notes import NeedsAgentsError, Reason, Remarks
from ..program.program import Program
from .abm import abm
from .base import Solver
from .binomial import binomial
from .gillespie import gillespie
from .ode import ode
from .tau import tau

SOLVERS: dict[str, type[Solver]] = {"ode": ode, "binomial": binomial, "tau": tau, "gillespie": gillespie, "abm": abm}
# The line that a run prints gives this many reasons for agents. `describe()` has them all.
_MOST_REASONS = 2
_WHY_ODE = "every part of the model has a compartmental form"


def named_solver(given: Any) -> Solver | None:
    """The solver that `solver=` asks for, or None for 'auto'."""
    if isinstance(given, Solver):
        return given
    if given in SOLVERS.values():
        return given()
    if given not in ("auto", *SOLVERS):
        raise ValueError(unknown("solver", given, ["auto", *SOLVERS]) + " An integrator goes in ss.solvers.ode(...).")
    return None if given == "auto" else SOLVERS[given]()


def _sentence(text: str) -> str:
    return text[0].upper() + text[1:]


def _refusal(given: Any, diseases: Iterable[Any], reason: str, options: str) -> CapabilityError:
    names = ", ".join(repr(disease.name) for disease in diseases if disease.is_disease) or "the sim"
    solver = str(named_solver(given) or "auto")
    return CapabilityError(f"cannot run {names} with solver={solver!r}.\n     {reason}.\n     Options: {options}.")


def _as_agents(scenario: Scenario, reasons: Iterable[Reason] = ()) -> Lowered:
    lowered = lower(replace(scenario, as_agents=True))
    for reason in reasons:
        lowered.remarks.need_agents(reason)
    return lowered


def lower_for(given: Any, scenario: Scenario, is_strict: bool) -> Lowered:
    """The scenario as its solver needs it. With `is_strict`, 'auto' prefers agents to Erlang stages."""
    refuse_fork()
    solver = named_solver(given)
    if isinstance(solver, abm) or (solver is None and plain_reasons(scenario)):
        return _as_agents(scenario)
    try:
        lowered = lower(scenario)
    except NeedsAgentsError as error:
        if solver is None:
            return _as_agents(scenario, [error.reason])
        text = error.reason.refusal or _sentence(error.reason.text)
        raise _refusal(given, scenario.diseases, text, f"use solver='abm', or {error.reason.instead}") from None
    reasons = lowered.remarks.needs_agents + (lowered.remarks.inexact if is_strict else [])
    return _as_agents(scenario, reasons) if solver is None and reasons else lowered


def _why_agents(remarks: Remarks) -> str:
    texts = list(dict.fromkeys(reason.text for reason in remarks.needs_agents))
    more = len(texts) - _MOST_REASONS
    return "; ".join(texts[:_MOST_REASONS] + [f"and {more} more"] * (more > 0))


def choose_solver(given: Any, program: Program, remarks: Remarks) -> tuple[Solver, str]:
    """The solver, and the reason to print for it."""
    solver = named_solver(given)
    if program.agents is not None:
        if solver is None:
            return abm(), _why_agents(remarks)
        return solver, "requested, by events" if isinstance(solver, abm) and solver.step == "events" else "requested"
    for reason in (each for each in remarks.needs_agents if each.instead):
        text = f"{_sentence(reason.text)},\n     and a compartmental run has no individuals"
        raise _refusal(given, program.diseases, text, f"use solver='abm', or {reason.instead}")
    if solver:
        return solver, "requested"
    if program.nodes("noise"):
        options = "use solver='binomial', 'tau' or 'gillespie'; or solver='ode', which takes the noise at its mean"
        raise _refusal(given, program.diseases, "It has ss.noise, and 'auto' never picks a stochastic solver", options)
    return ode(), _WHY_ODE


def describe_choice(given: Any, lowered: Lowered) -> Iterator[str]:
    """Lines for `describe()`: each part that needs agents and, if a solver was named, what 'auto' would do."""
    needs = lowered.remarks.needs_agents
    yield from (f"{reason.part}: {reason.text}" for reason in needs)
    if named_solver(given) is None:
        return
    if needs:
        yield f"'auto' would choose abm: {_why_agents(lowered.remarks)}"
    else:
        yield (
            "'auto' would refuse ss.noise" if lowered.program.nodes("noise") else f"'auto' would choose ode: {_WHY_ODE}"
        )


def refuse_approximations(given: Any, program: Program, remarks: Remarks) -> None:
    if refused := [note.text for note in remarks.notes if note.is_approximation]:
        exact = "use solver='abm'" if remarks.needs_agents and not program.agents else "declare a form that is exact"
        options = f"leave out approximations=, or {exact}{', such as ss.erlang' if remarks.inexact else ''}"
        refuse(_refusal(given, program.diseases, f"approximations='error' refuses this: {'; '.join(refused)}", options))
