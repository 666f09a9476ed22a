"""The deterministic solver."""

import functools
import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..backend.loops import one_loop, reversible_loop
from ..errors import checked_options, unknown, whole_number
from ..model.timeline import Accuracy
from ..program.dynamics import change, placed
from ..program.leaves import LAST_STEP, count_node
from ..program.nodes import Environment
from ..program.outcome_timing import cuts_steps, lengths_of
from ..program.program import Program
from ..program.shapes import Key, StepNumber
from ..program.value_checks import where_rows
from .base import Advanced, Counts, Solver, Start
from .integrators import adjoint, runge_kutta, tsit5
from .integrators.ode_system import Problem, Solution, System
from .integrators.segments import find_segments
from .status import Status

FIXED = ("rk4", "euler")
DWELLS = ("erlang", "exact")
DIFFRAX = ("dopri5", "tsit5", "stiff")


class OdeState(NamedTuple):
    """The state of an ODE's run: each disease's counts, and the length of step to try next."""

    counts: Counts
    step: Float[Array, ""]


@dataclass(frozen=True, init=False)
class ode(Solver):
    """The solver of ordinary differential equations: the deterministic model, which never dies out.

    Args:
        integrator: By default, steps are chosen during the run to keep every series within 1e-4 of its peak. 'rk4' and
            'euler' take fixed steps. 'dopri5', 'tsit5', 'stiff' and any adaptive diffrax solver run through diffrax.
        substeps: The number of fixed steps in each `dt`. By default 1 for 'euler'; for 'rk4', enough that at the
            start nothing changes by a quarter in one. Given alone, it means 'rk4'.
        rtol: The relative tolerance of a diffrax integrator; by default, 1e-8.
        atol: Its absolute tolerance, in people; by default, 1e-10.
        dwells: 'erlang' makes each dwell time of Erlang stages, and 'exact' takes its distribution as it is.

    Examples:
        >>> sim = ss.Sim(ss.SIR(), solver=ss.solvers.ode("rk4", substeps=4)).run()
    """

    name = "ode"
    integrator: Any
    substeps: int | None
    rtol: float | None
    atol: float | None
    dwells: str

    @checked_options("ss.solvers.ode")
    def __init__(
        self,
        integrator: Any = None,
        substeps: int | None = None,
        rtol: float | None = None,
        atol: float | None = None,
        dwells: str = "erlang",
    ) -> None:
        if dwells not in DWELLS:
            raise ValueError(unknown("value of dwells=", dwells, DWELLS))
        if integrator is None and substeps is not None:
            integrator = "rk4"
        is_diffrax = integrator in DIFFRAX or type(integrator).__module__.startswith("diffrax.")
        if integrator is not None and integrator not in FIXED and not is_diffrax:
            raise ValueError(unknown("integrator", integrator, FIXED + DIFFRAX))
        if substeps is not None and is_diffrax:
            raise ValueError(f"substeps= is for 'rk4' and 'euler'; {integrator!r} chooses its own steps.")
        if (rtol is not None or atol is not None) and not is_diffrax:
            raise ValueError(f"rtol= and atol= are for the diffrax integrators: {', '.join(DIFFRAX)}.")
        if is_diffrax:
            rtol, atol = 1e-8 if rtol is None else rtol, 1e-10 if atol is None else atol
            if not (0 < rtol < 1 and 0 < atol < math.inf):
                raise ValueError(f"rtol= must be between 0 and 1, and atol= positive, not {rtol} and {atol}.")
        substeps = None if substeps is None else whole_number(substeps, "substeps=")
        vars(self).update(integrator=integrator, substeps=substeps, rtol=rtol, atol=atol, dwells=dwells)

    @property
    def accuracy(self) -> Accuracy:
        return "written" if self.integrator in FIXED else "tolerance"

    def resolve(self, program: Program, start: Start) -> Self:
        if self.integrator not in FIXED or self.substeps is not None:
            return self
        if self.integrator == "euler":
            return replace(self, substeps=1)
        with jax.ensure_compile_time_eval():
            if (env := start()) is None:
                raise ValueError("'rk4' cannot choose its substeps from traced values. Give substeps=.")
            return replace(self, substeps=_quarter_rule(program, env, self.init(program, env, None).counts))

    def init(self, program: Program, env: Environment, key: Key | None) -> OdeState:
        counts = tuple(
            placed(disease, [env[count_node(index, state, disease.shape)] for state in range(len(disease.states))], env)
            for index, disease in enumerate(program.diseases)
        )
        return OdeState(counts, jnp.asarray(program.timeline.dt, float))

    def advance(
        self, program: Program, env: Environment, state: OdeState, first: StepNumber, steps: int, forward: bool
    ) -> Advanced:
        cutting = {index: outcome for index, outcome in enumerate(program.outcomes) if cuts_steps(outcome)}
        tails = [
            lengths_of(x.delay, dict(env), program.timeline.dt, len(x.shape)).fraction
            for x in cutting.values()
            if x.delay
        ]
        system, segments = System(program), find_segments(program, env, first, steps, tails)
        solution = self._solve(system, system.problem(env, state.counts, state.step, segments), forward)
        states, totals, lateness = solution.states, solution.totals, {}
        if LAST_STEP in env and segments.reach is not None:
            # A step's interpolant takes its segments to be of the usual length.
            kept = functools.partial(where_rows, segments.length > 0)
            states = jax.tree.map(kept, states, system.states(solution.counts))
            totals = tuple(kept(each, 0.0) for each in totals)
        if (cuts := segments.cuts) is not None:
            by_step = functools.partial(
                jax.ops.segment_sum, segment_ids=cuts.step, num_segments=steps, indices_are_sorted=True
            )
            for (index, outcome), tail, is_late in zip(cutting.items(), tails, cuts.is_late, strict=True):
                lateness[index] = by_step(totals[outcome.moments[0]][:, None] * (is_late - tail))
            states, totals = jax.tree.map(lambda values: values[cuts.last], states), tuple(map(by_step, totals))
        state = OdeState(solution.counts, jax.lax.stop_gradient(solution.step))
        status = Status.UNSTABLE if self.integrator in FIXED else Status.TOLERANCE_NOT_MET
        return Advanced(state, states, totals, jnp.where(solution.ok, 0, status.failure), lateness=lateness)

    def _solve(self, system: System, problem: Problem, forward: bool) -> Solution:
        integrate: Any = functools.partial(tsit5.integrate, system)
        pull_back: Any = functools.partial(adjoint.pull_back, system)
        if self.integrator is not None:
            crossing: Any = functools.partial(runge_kutta.fixed_steps, self.integrator, self.substeps or 1)
            if self.rtol is not None and self.atol is not None:
                crossing = runge_kutta.through_diffrax(self.integrator, self.rtol, self.atol)
            integrate = functools.partial(runge_kutta.integrate, system, crossing, False)
            pull_back = functools.partial(runge_kutta.pull_back, system, crossing)
        if forward:
            return one_loop(lambda each: integrate(each)[0], problem)
        return reversible_loop(integrate, pull_back, problem)


def _quarter_rule(program: Program, env: Environment, counts: Counts) -> int:
    """Enough substeps that, at the start, no compartment turns over or grows by more than a quarter in one."""
    fastest = 0.0
    for arrays in zip(counts, *change(program, dict(env), counts), strict=True):
        people, derivative, hazard = map(np.asarray, arrays)
        is_filled = people > 1e-9 * people.sum()
        fastest = max(fastest, float(hazard), (derivative[is_filled] / people[is_filled]).max())
    return max(math.ceil(4 * fastest * program.timeline.dt - 1e-9), 1)
