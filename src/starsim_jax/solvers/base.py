"""What every solver implements."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp

from ..backend.arrays import Value
from ..model.timeline import Accuracy
from ..program.nodes import Environment
from ..program.notes import Plan, Remarks
from ..program.program import Program
from .stochastic.random_moves import Sampler

Counts = tuple[Value, ...]
# The values at the start, or None if they are traced.
Start = Callable[[], Environment | None]
# The draws made before the first step take the number of a step that no run reaches.
BEFORE_START = 2**31 - 1


class Advanced(NamedTuple):
    """The solver's next state, and for each step the people in each state at its end and each counter's total.

    `failure` is 0, or a number that the solver can explain. A run that is being scored gives each step's
    `log_chance`, up to a constant. `switches` are those of the program, and `census` what agents add up, at each
    step's end. `lateness` is for the outcomes with a fixed delay, by number: in each step, the events that the delay's
    fraction of a step carries into the next, less those that it would if they were spread evenly.
    """

    state: Any
    counts: tuple[tuple[Value, ...], ...]
    totals: tuple[Value, ...]
    failure: Value
    log_chance: Value = None
    switches: tuple[Value, ...] = ()
    census: tuple[Value, ...] = ()
    lateness: Mapping[int, Value] | None = None


def earliest(failures: Value) -> Value:
    """Of each step's failure, the first that is one, or 0."""
    return failures[jnp.argmax(failures > 0)]


class Solver(ABC):
    """A way to run a program. It is static under `jit`, so it holds options only and is hashable by value."""

    name: ClassVar[str]
    is_random: ClassVar[bool] = False
    has_agents: ClassVar[bool] = False
    # Whether it runs in native code, which only a CPU has.
    is_native: ClassVar[bool] = False
    # Whether Python starts its runs, and lends them memory.
    is_hosted = False
    # Up to this many numbers, the whole Jacobian by forward mode costs less than one reverse pass.
    most_forward: ClassVar[int] = 3
    # Whether a reverse derivative keeps the counts of every step, so that a long run must be cut into chunks.
    has_adjoint: ClassVar[bool] = True

    def _changed(self, **fields: Any) -> Self:
        """A copy with fields that are not options, and so cannot be given to `dataclasses.replace`."""
        solver = copy.copy(self)
        vars(solver).update(fields)
        return solver

    def __str__(self) -> str:
        return self.name

    @property
    def has_tolerance(self) -> bool:
        """Whether a run is `ok` only if its results are within a stated error."""
        return False

    @property
    def accuracy(self) -> Accuracy:
        """What the inner step is chosen for. A solver that was given its steps by name takes them as written."""
        if getattr(self, "substeps", None) or getattr(self, "step", None) == "wholestep":
            return "written"
        return "contract" if self.is_random else "tolerance" if self.has_tolerance else "written"

    def resolve(self, program: Program, start: Start) -> Self:
        """This solver, with any option fixed that follows from the values at the `start`."""
        return self

    @abstractmethod
    def remark(self, program: Program, start: Start, remarks: Remarks) -> None:
        """Add what this solver approximates or is poor at, in this program."""

    def plan(self, program: Program, start: Start) -> Plan:
        """What runs where, for `describe()`."""
        return Plan("the whole run in one compiled call")

    def with_current_limits(self) -> Self:
        """This solver, with any limit that it takes from `ss.options` as that now stands."""
        return self

    def enlarged(self, program: Program, failure: int) -> Self | None:
        """This solver with more room, if that would mend the failure. The run is otherwise the same."""
        return None

    def working_numbers(self, program: Program) -> int:
        """About how many numbers a run holds besides its results."""
        return 0

    def opening(self, program: Program) -> str | None:
        """A line to print as a run starts, in place of R0."""
        return None

    def state_layout(self, program: Program) -> Any:
        """Models can share a state only if this is equal. Native code would read past the end of another's."""
        return self.name, program if self.is_random else None

    def resumable(self, program: Program, state: Any) -> Any:
        """The state from `init`, made fit to be advanced more than once."""
        return state

    def records(self, program: Program, state: Any) -> dict[str, Value]:
        """What the run has recorded so far, besides its series."""
        return {}

    def census(self, state: Any) -> tuple[Value, ...]:
        """The personal values that are results, added up by group."""
        return ()

    def sampler(self, state: Any, step: Value, name: str) -> Sampler | None:
        """The draws of something done between steps, or None if it is done to expected values."""
        return None

    def adjusted(self, program: Program, env: Environment) -> Environment:
        """The values of the program's leaves, as this solver uses them."""
        return env

    def gradient_faults(self, program: Program, env: Callable[[Value], Environment], key: Value) -> dict[str, Value]:
        """Each reason that a gradient could be wrong, and whether it holds. `env(x)` moves the values by `x`."""
        return {}

    @abstractmethod
    def init(self, program: Program, env: Environment, key: Value) -> Any:
        """The state at the start: a pytree with a `counts` field. `env` holds each state's initial count."""

    @abstractmethod
    def advance(
        self, program: Program, env: Environment, state: Any, first: Value, steps: int, forward: bool
    ) -> Advanced:
        """Take `steps` steps from step number `first`. With `forward`, no reverse derivative will be asked for."""

    def explain_in(self, program: Program, failure: int) -> str:
        """`explain`, for a solver that can name the part of the program at fault."""
        return self.explain(failure)

    @abstractmethod
    def explain(self, failure: int) -> str:
        """Why a run was not `ok`, and what to try."""
