"""The statuses of a run: what each number in `results.status` means, and what to try.

A status of 0 or more is the index of the program's check that failed. All others are in `Status`.

While it steps, a solver or a kernel carries a *failure*: 0 while all is well, and otherwise a positive number that
`status_of` turns into a status. Kernels cannot import this module, so the failures that they report are numbered in
their own files. Saved files hold statuses, so a number must never be given another meaning.
"""

import enum
from typing import Any, Self

import numpy as np

from ..agents import layout
from ..backend.native import tape

OK, PAST_STOP = -1, -2


def status_of(failure: Any) -> Any:
    """The status for a solver's failure, or for an array of them."""
    return PAST_STOP - failure


@enum.unique
class Status(enum.IntEnum):
    """Why a run is not `ok`. Each has a `message`, whose fields `solver_notes.explain` fills in."""

    message: str

    def __new__(cls, value: int, message: str = "") -> Self:
        member = int.__new__(cls, value)
        member._value_, member.message = value, message
        return member

    @property
    def failure(self) -> int:
        """The number by which a solver reports this."""
        return PAST_STOP - self

    OK = OK, "The run is ok."
    PAST_STOP = PAST_STOP, "The run was advanced past the sim's stop."
    BAD_RATE = (
        status_of(tape.BAD_RATE),
        "A rate became negative, infinite or NaN during the run. Check the rates that read counts or call a function: "
        "in a stochastic run a count can be exactly zero, or pass a level that the ODE only nears. A state that is not "
        "people must not turn over more than {most_turnover:,} times in a step.",
    )
    TOO_MANY_LEAPS = (
        status_of(2),
        "One step took more than {most_leaps:,} leaps, since infection spreads or ends very fast against it. Check the "
        "rates' unit, or use a smaller dt or solver='gillespie'.",
    )
    TOO_MANY_PEOPLE = (
        status_of(3),
        "There are {most_people} people or more, too many to count exactly. {to_count_more}, or use solver='ode'.",
    )
    TOO_MANY_AGENTS = (
        status_of(layout.OVER_CAPACITY),
        "More than {solver.capacity[0]:,} agents were made. Add capacity with ss.solvers.abm(max_agents=), or stop a "
        "branching process sooner, with until=.",
    )
    LOG_FULL = (
        status_of(layout.LOG_FULL),
        "There were more than {solver.capacity[1]:,} infections to log. Add capacity with ss.solvers.abm(max_log=).",
    )
    OVERDRAWN = (
        status_of(tape.OVERDRAWN),
        "A register moved more people than a place then held, in any state or group that its row names. Check its "
        "numbers, and the order of its rows.",
    )
    TOO_MANY_EVENTS = (
        status_of(tape.TOO_MANY_EVENTS),
        "The run stopped at {options.max_events:,.0f} events. Use solver='tau', which is close to exact at a cost that "
        "does not grow with them, or raise ss.options.max_events.",
    )
    TOO_MANY_MOVES = (
        status_of(layout.TOO_FAST),
        "An agent made over 1,000 moves at more than a million a step. Look for a cycle of very short stays.",
    )
    TOLERANCE_NOT_MET = (
        status_of(9),
        "The ODE could not meet its tolerance in {most_attempts} substeps of one step. Check that the rates stay "
        "finite, and in the sim's unit. Otherwise use a smaller dt{or_stiff}.{switching}",
    )
    UNSTABLE = (
        status_of(10),
        "{solver.integrator!r} with substeps={solver.substeps} is unstable for these rates: counts went negative or "
        "infinite. Give more substeps, or leave out integrator= so that the steps are chosen for you.{switching}",
    )
    COARSE_DELAY = (
        status_of(11),
        "An outcome's events rise and fall too fast within one step for its delay or dur to be applied to 1e-4 of its "
        "peak. Use a smaller dt, and resample the results if need be.",
    )
    CROWDED = (
        status_of(layout.CROWDED),
        "The capacity for partnerships or waiting deliveries ran out. sim.run() and ss.parallel raise it.",
    )
    TOO_MANY_CONTACTS = (
        status_of(layout.TOO_MANY_EVENTS),
        "An agent had a million contacts within one step. In continuous time, a chance of 1 is an infinite rate: give "
        "a lower one, or use solver=ss.solvers.abm(step='wholestep') to cross one tie a step.",
    )
    # This is for the agents' first formula. Their later ones have the statuses below it, in order, but for
    # `CODE_RAISED`, which they skip.
    BAD_FORMULA = (
        status_of(layout.BAD_FORMULA),
        "The {formula} was out of range for an agent. A rate or a time must be zero or more, a share from 0 to 1, and "
        "none NaN. The time since an event that has not happened is infinite, and a table has no value below its first "
        "bin.",
    )
    CODE_RAISED = -1000, "The run's own Python code raised an error. Run the sim by itself to see where."


def agents_failure(reported: Any) -> Any:
    """The failure for what the agents' kernel reports, whose numbers for formulas run on without a gap."""
    return reported + (reported >= Status.CODE_RAISED.failure)


def failed_formula(status: int) -> int | None:
    """The number of the agents' formula that a status says was out of range, if that is what it says."""
    if status > Status.BAD_FORMULA or status == Status.CODE_RAISED:
        return None
    return Status.BAD_FORMULA - status - (status < Status.CODE_RAISED)


def renumbered(status: Any, solver: Any) -> np.ndarray:
    """Statuses that may be from release 0.1, in which solvers shared -3 and -4, by today's numbers.

    No solver now gives a number that is changed here for it, so today's statuses stay as they are.
    """
    was = {
        "ode": {
            -3: Status.TOLERANCE_NOT_MET if solver.accuracy == "tolerance" else Status.UNSTABLE,
            -4: Status.COARSE_DELAY,
        },
        "gillespie": {-4: Status.TOO_MANY_EVENTS},
        "abm": {-4: Status.TOO_MANY_MOVES},
    }
    status = np.array(status)
    for old, new in was.get(solver.name, {}).items():
        status[status == old] = new
    return status
