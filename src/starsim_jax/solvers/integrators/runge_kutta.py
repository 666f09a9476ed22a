"""The other integrators: fixed substeps of RK4 or Euler, and diffrax. Each crosses one segment at a time."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax

from ...backend.arrays import Value
from ...backend.interrupts import is_stopped
from ...backend.loops import unrolling
from .ode_system import Problem, Segment, Solution, System
from .tsit5 import MOST_ATTEMPTS, like

# (derivative of (counts, totals) by segment lengths, their values at the start, is this for reverse mode) -> (end, ok)
Crossing = Callable[[Callable[[Value, Any], Any], Any, bool], tuple[Any, Value]]
# A count this far below zero, as a share of everyone, means that the steps are too long to be stable.
_UNSTABLE = 1e-6


def integrate(system: System, crossing: Crossing, is_reverse: bool, problem: Problem) -> tuple[Solution, None]:
    def cross(carry: Any, segment: Segment) -> tuple[Any, Any]:
        def derivative(at: Value, values: Any) -> Any:
            return jax.tree.map(
                lambda k: k * segment.length, system.derivatives(problem.fixed, segment, at, values[0])[:2]
            )

        def crossed() -> tuple[Any, Value]:
            return crossing(derivative, start, is_reverse)

        start = carry[0], system.zero_totals()
        if problem.stop_flag is None:
            (counts, totals), ok = crossed()
        else:
            is_over = is_stopped(problem.stop_flag, segment.start)
            (counts, totals), ok = lax.cond(is_over, lambda: (start, jnp.array(False)), crossed)
        for each in system.states(counts) if system.program.has_conveyors else counts:
            each = jnp.asarray(each)
            ok &= each.min() >= -_UNSTABLE * jnp.abs(each).sum()
            ok &= jnp.isfinite(each.sum())
        return (counts, carry[1] & ok), (system.states(counts), totals)

    step = jax.checkpoint(cross, prevent_cse=False) if is_reverse else cross
    unroll = unrolling() if getattr(crossing, "func", None) is fixed_steps else 1
    (counts, ok), (states, totals) = lax.scan(step, (problem.counts, jnp.array(True)), problem.segments, unroll=unroll)
    return Solution(counts, problem.step, ok, states, totals), None


def pull_back(
    system: System, crossing: Crossing, problem: Problem, _: None, cotangent: Solution, wanted: Problem
) -> Any:
    def solve(moving: Problem) -> Solution:
        solution = integrate(system, crossing, True, eqx.combine(moving, problem))[0]
        return like(cotangent, solution)

    return jax.vjp(solve, wanted)[1](cotangent)[0]


def _moved(values: Any, length: Value, derivative: Any) -> Any:
    return jax.tree.map(lambda y, k: y + length * k, values, derivative)


def fixed_steps(
    name: str, substeps: int, derivative: Callable[[Value, Any], Any], start: Any, _: bool
) -> tuple[Any, Value]:
    h = 1 / substeps

    def substep(values: Any, at: Value) -> tuple[Any, None]:
        k1 = derivative(at, values)
        if name == "euler":
            return _moved(values, h, k1), None
        k2 = derivative(at + h / 2, _moved(values, h / 2, k1))
        k3 = derivative(at + h / 2, _moved(values, h / 2, k2))
        k4 = derivative(at + h, _moved(values, h, k3))
        return _moved(values, h / 6, jax.tree.map(lambda a, b, c, d: a + 2 * (b + c) + d, k1, k2, k3, k4)), None

    return lax.scan(substep, start, h * jnp.arange(substeps, dtype=float))[0], jnp.array(True)


def through_diffrax(method: Any, rtol: float, atol: float) -> Crossing:
    import diffrax

    named = {"dopri5": diffrax.Dopri5, "tsit5": diffrax.Tsit5, "stiff": diffrax.Kvaerno5}
    solver = named[method]() if isinstance(method, str) else method
    if not isinstance(solver, diffrax.AbstractAdaptiveSolver):
        raise ValueError(
            f"integrator= needs a diffrax solver with an error estimate, such as diffrax.Dopri8(), not {method!r}."
        )
    return functools.partial(_diffrax_crossing, solver, diffrax.PIDController(rtol, atol))


def _diffrax_crossing(solver: Any, controller: Any, derivative: Any, start: Any, is_reverse: bool) -> tuple[Any, Value]:
    import diffrax

    # Unlike the default adjoint, this one also has forward derivatives, which a Hessian takes.
    adjoint = diffrax.DirectAdjoint() if is_reverse else diffrax.ForwardMode()
    most = 1e12 * lax.stop_gradient(1 + sum(jnp.abs(each).sum() for each in start[0]))

    def bounded(values: Value) -> Value:
        # An implicit method's trial step may diverge, and its derivative raises if the Jacobian there is not finite.
        return jnp.where(jnp.abs(values) < most, values, 0.0)

    term = diffrax.ODETerm(lambda at, values, _: derivative(at, jax.tree.map(bounded, values)))
    solution = diffrax.diffeqsolve(
        term,
        solver,
        0.0,
        1.0,
        1.0,
        start,
        stepsize_controller=controller,
        adjoint=adjoint,
        max_steps=MOST_ATTEMPTS,
        throw=False,
    )
    return jax.tree.map(lambda values: values[-1], solution.ys), solution.result == diffrax.RESULTS.successful
