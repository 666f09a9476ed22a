"""Refusing a gradient that would be wrong, at the moment that it is asked for."""

import functools
from dataclasses import replace
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Array, Float, UInt32

from ..backend.arrays import Value, is_traced, known_value
from ..errors import CapabilityError
from ..program.dynamics import as_counts, people_by_state
from ..program.nodes import Environment, tabulate, walk
from ..program.program import Program, nodes_in
from ..program.reproduction.next_generation import at_start
from ..program.shapes import Key
from .between_steps import stepping
from .stochastic.gradient_faults import pathwise_faults, score_faults
from .stochastic.leaping import MUTED, Leaping
from .stochastic.random_moves import Mode
from .stochastic.random_solver import Stochastic


def guarded(model: Any, key: UInt32[Value, "2"]) -> Any:
    """The model, wrapped so that differentiating through it raises if the gradient would be wrong."""
    has_faults = model.program.agents is None and any(map(is_traced, (*model.pars.values(), *model.constants)))
    return _identity(model, key) if has_faults else model


@jax.custom_jvp
def _identity(model: Any, key: Key) -> Any:
    return model


@functools.partial(_identity.defjvp, symbolic_zeros=True)
def _checked(primals: Any, tangents: Any) -> tuple[Any, Any]:
    (model, key), (output_tangents, _) = primals, tangents
    program = model.program
    # Outcomes are drawn under a gradient only where the draws are scored.
    drawn = program.outcomes if getattr(model.solver, "mode", None) is Mode.SCORED else ()
    chances = tuple(
        outcome.drawing.chances for i, outcome in enumerate(drawn) if outcome.drawing and i not in model.undrawn
    )
    read = set(walk(nodes_in((program.diseases, program.flows, program.pulses, chances))))
    leaves = program.bind(output_tangents.pars, output_tangents.constants)
    moving = tuple(
        x for x, tangent in leaves.items() if x in read and x.op != "scale" and not isinstance(tangent, SymbolicZero)
    )
    sound = jnp.ones(())
    for reason, is_faulty in _faults(jax.lax.stop_gradient(model), key, moving).items() if moving else ():
        if (known := known_value(is_faulty)) is None:
            sound = eqx.error_if(sound, is_faulty, reason)
        elif known:
            raise CapabilityError(reason)
    return model, jax.tree.map(
        lambda x: x if isinstance(x, SymbolicZero) else x * sound.astype(x.dtype), output_tangents
    )


@functools.partial(jax.jit, static_argnums=2)
def _faults(model: Any, key: Key, moving: tuple[Any, ...]) -> dict[str, Value]:
    """Each reason that a gradient in the `moving` leaves could be wrong, and whether it holds."""

    def env(shift: Value) -> Any:
        """Each number moves at a pace of its own, so that no two cancel."""
        leaves = model.program.bind(model.pars, model.constants)
        for index, node in enumerate(moving):
            paces = 2 + np.cos(index + np.arange(leaves[node].size) / 7).reshape(leaves[node].shape)
            leaves[node] = leaves[node] + shift * paces
        return model.known_from(leaves)

    program = model.program.stepped
    outcomes = (replace(x, drawing=None) if i in model.undrawn else x for i, x in enumerate(program.outcomes))
    program = replace(program, outcomes=tuple(outcomes)) if model.undrawn else program
    solver = model.solver
    if isinstance(solver, Stochastic) and solver.mode is Mode.SCORED:
        return score_faults(program, env)
    if isinstance(solver, Leaping) and solver.mode is Mode.SAMPLED and program.cases:
        return pathwise_faults(program, env, functools.partial(_infected, solver, program, key))
    return {}


def _infected(
    solver: Leaping, program: Program, key: Key, env: Environment, is_expected: bool, muted: Value
) -> list[Float[Array, "times *groups"]]:
    """For each disease, the infected by time and group: on the expected path, or in the run."""
    solver = solver.in_mode(Mode.EXPECTED) if is_expected else solver
    env = env if muted is None else env | {MUTED: muted}
    state = stepping.start(solver, program, at_start(program, dict(env)), key)
    people = stepping.advance(solver, program, env, state, 0, program.timeline.steps, True).counts
    rows = jax.tree.map(lambda a, b: jnp.concatenate([a[None], b]), people_by_state(program, state.counts), people)
    return tabulate([cases.infected for cases in program.cases], {}, as_counts(program, rows))
