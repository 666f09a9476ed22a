"""The interface of a solver: `init` makes a state, and `advance` takes steps from it.

What else differs between solvers lies beside them: statuses in `status.py`, and words in `solver_notes.py`.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias, TypeVar

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from ..model.timeline import Accuracy
from ..program.nodes import Environment
from ..program.program import Program
from ..program.shapes import ByCompartment, ByStep, Key, StepNumber

# For each disease, the people in each compartment and group.
Counts: TypeAlias = tuple[ByCompartment, ...]
# The values at the start, or None if they are traced.
Start = Callable[[], Environment | None]
# The draws made before the first step take the number of a step that no run reaches.
BEFORE_START = 2**31 - 1


class Advanced(NamedTuple):
    """What `Solver.advance` returns.

    Attributes:
        state: The solver's state after the last step.
        counts: For each disease, the people in each state at each step's end.
        totals: Each counter's total over each step.
        failure: 0, or the `Status.failure` of the first thing that went wrong.
        log_chance: For a run that is being scored, the log probability of each step's draws, up to a constant.
        switches: Whether each of the program's triggers is on at each step's end.
        census: Each personal value that agents add up, at each step's end.
        lateness: By the index of an outcome with a fixed delay, the events that the delay's fraction of a step
            carries into the next step, less those that it would if they were spread evenly.
    """

    state: Any
    counts: tuple[tuple[ByStep, ...], ...]
    totals: tuple[ByStep, ...]
    failure: Any
    log_chance: Float[Array, " steps"] | None = None
    switches: tuple[ByStep, ...] = ()
    census: tuple[ByStep, ...] = ()
    lateness: Mapping[int, ByStep] | None = None


class Solver(ABC):
    """A way to run a program. It is static under `jit`, so it holds options only and is hashable by value."""

    name: ClassVar[str]
    is_random: ClassVar[bool] = False
    has_agents: ClassVar[bool] = False
    # Whether it runs in native code, which only a CPU has.
    is_native: ClassVar[bool] = False
    # Up to this many numbers, the whole Jacobian by forward mode costs less than one reverse pass.
    most_forward: ClassVar[int] = 3
    # Whether a reverse derivative keeps the counts of every step, so that a long run must be cut into chunks.
    has_adjoint: ClassVar[bool] = True

    @abstractmethod
    def init(self, program: Program, env: Environment, key: Key) -> Any:
        """The state at the start: a pytree with a `counts` field. `env` holds each state's initial count."""

    @abstractmethod
    def advance(
        self, program: Program, env: Environment, state: Any, first: StepNumber, steps: int, forward: bool
    ) -> Advanced:
        """Take `steps` steps from step number `first`. With `forward`, no reverse derivative will be asked for."""

    def resolve(self, program: Program, start: Start) -> Self:
        """This solver, with any option fixed that follows from the values at the `start`."""
        return self

    def adjusted(self, program: Program, env: Environment) -> Environment:
        """The values of the program's leaves as this solver uses them, such as sizes in whole people."""
        return env

    @property
    def accuracy(self) -> Accuracy:
        """What the inner step is chosen for: 'contract', 'tolerance', or 'written' if the user gave the steps."""
        return "contract"

    def __str__(self) -> str:
        return self.name


AnySolver = TypeVar("AnySolver", bound=Solver)


def with_fields(solver: AnySolver, **fields: Any) -> AnySolver:
    """A copy with fields that are not options, and so cannot be given to `dataclasses.replace`."""
    solver = copy.copy(solver)
    vars(solver).update(fields)
    return solver


def earliest(failures: Int[Array, " steps"]) -> Int[Array, ""]:
    """The first failure among those of some steps, or 0 if there is none."""
    return failures[jnp.argmax(failures > 0)]
