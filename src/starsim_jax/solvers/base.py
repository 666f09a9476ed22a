"""What every solver implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple, Self

from ..arrays import Value
from ..program.nodes import Known
from ..program.program import Program


class Advanced(NamedTuple):
    """The solver's next state, and for each step the people in each state at its end and each counter's total."""

    state: Any
    counts: tuple[tuple[Value, ...], ...]
    totals: tuple[Value, ...]
    ok: Value


class Solver(ABC):
    """A way to run a program. It is static under `jit`, so it holds options only and is hashable by value."""

    name: ClassVar[str]

    def __str__(self) -> str:
        return self.name

    def settled(self, program: Program, start: Callable[[], Known | None]) -> Self:
        """This solver, with any option fixed that follows from the values at the `start` (None if they are traced)."""
        return self

    @abstractmethod
    def init(self, program: Program, known: Known, key: Value) -> Any:
        """The state at the start: a pytree with a `counts` field. `known` holds each state's initial count."""

    @abstractmethod
    def advance(self, program: Program, known: Known, state: Any, first: Value, steps: int, forward: bool) -> Advanced:
        """Take `steps` steps from step number `first`. With `forward`, only forward derivatives will be asked for."""

    @abstractmethod
    def failure(self) -> str:
        """Why a run was not `ok`, and what to try."""
