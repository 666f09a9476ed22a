"""What the stochastic solvers share: whole people at the start, their state, and the ways that a run can fail."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Self

import jax.numpy as jnp
import numpy as np

from ...backend.arrays import Value, without_gradient
from ...backend.native.draws import Stream
from ...backend.native.generator import address
from ...backend.native.tape import BAD_RATE
from ...program.dynamics import stacked, sum_of
from ...program.leaves import count_node
from ...program.nodes import Environment
from ...program.notes import Remarks
from ...program.program import Program
from ..base import BEFORE_START, Solver, Start
from ..between_steps.continuous_counts import MOST_TURNOVER
from .gradient_faults import score_faults
from .random_moves import Mode, Sampler, entered
from .whole_start import remark_on_seeds, whole_sizes, whole_start

TOO_MANY_PEOPLE = 3
BAD_RATE_MESSAGE = (
    "A rate became negative, infinite or NaN during the run. Check the rates that read counts or call a function: in a "
    "stochastic run a count can be exactly zero, or pass a level that the ODE only nears. A state that is "
    f"not people must not turn over more than {MOST_TURNOVER:,} times in a step."
)
_WHOLE_START = (
    "ss.expectation and the particle filter have no derivative in the people at the start (total_pop, init_n, "
    "init_prev or init), who are rounded to whole numbers. Differentiate by the other parameters only."
)


class RandomState(NamedTuple):
    """The counts of each disease, shaped (compartments, *groups), and the run's key.

    `log_chance` is that of draws not yet reported, and `events` the number taken one at a time so far.
    Within a step, `capacity_left` has the places left under each capacity, by the number of its pulse.
    """

    counts: tuple[Value, ...]
    key: Value
    log_chance: Value
    events: Value
    capacity_left: Mapping[int, Value] | None = None


def failure_of(program: Program, counts: Sequence[Value]) -> Value:
    """A sampler given a bad rate returns NaN. Past the last whole number that a float holds, people would be lost."""
    people = [
        x * ~disease.rows_in(disease.environmental) if disease.environmental else x
        for disease, x in zip(program.diseases, counts, strict=True)
    ]
    return failure_by_number(jnp.stack([each.sum() for each in people]).max())


def failure_by_number(people: Value) -> Value:
    return jnp.where(
        people < 2 / jnp.finfo(people.dtype).eps, 0, jnp.where(jnp.isnan(people), BAD_RATE, TOO_MANY_PEOPLE)
    )


class Stochastic(Solver):
    is_random = True
    mode: Mode

    def in_mode(self, mode: Mode) -> Self:
        return self._changed(mode=mode)

    def remark(self, program: Program, start: Start, remarks: Remarks) -> None:
        if (env := start()) is not None:
            remark_on_seeds(program, env, remarks, 1.0, "people")

    def sampler(self, state: RandomState, step: Value, name: str) -> Sampler | None:
        part = address(name)[0] | np.uint32(2**31)
        return None if self.mode is Mode.EXPECTED else Sampler(self.mode, Stream(state.key, step, part))

    def adjusted(self, program: Program, env: Environment) -> Environment:
        return env | whole_sizes(program, env)

    def gradient_faults(self, program: Program, env: Callable[[Value], Environment], key: Value) -> dict[str, Value]:
        return score_faults(program, env) if self.mode is Mode.SCORED else {}

    def init(self, program: Program, env: Environment, key: Value) -> RandomState:
        sampler, counts = Sampler(self.mode, Stream(key, BEFORE_START)), []
        start = whole_start(program, env, None if self.mode is Mode.EXPECTED else key)
        for index, (disease, whole) in enumerate(zip(program.diseases, start, strict=True)):
            people = [env[count_node(index, state, disease.shape)] for state in range(len(disease.states))]
            if self.mode is Mode.SCORED:
                whole = [
                    x if i in disease.environmental else without_gradient(_WHOLE_START)(x) for i, x in enumerate(whole)
                ]
            drawn = entered(
                program, index, env, [None if i in disease.environmental else x for i, x in enumerate(whole)], sampler
            )
            environmental = entered(
                program, index, env, [x if i in disease.environmental else None for i, x in enumerate(people)], None
            )
            counts.append(stacked(disease, list(map(sum_of, zip(drawn, environmental, strict=True)))))
        return RandomState(tuple(counts), key, sampler.log_chance, jnp.zeros(()))

    def explain(self, failure: int) -> str:
        return explain_too_many() if failure == TOO_MANY_PEOPLE else BAD_RATE_MESSAGE


def explain_too_many() -> str:
    is_single = jnp.result_type(float) == jnp.float32
    limit, remedy = (
        ("2^24", "Set JAX_ENABLE_X64=1")
        if is_single
        else ("2^53", "Check the rates of birth, stop a branching process with until=")
    )
    return f"There are {limit} people or more, too many to count exactly. {remedy}, or use solver='ode'."
