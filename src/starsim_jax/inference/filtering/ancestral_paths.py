"""Whole runs that agree with the data, and go on past it.

Draws are addressed by key and step, so a path is made again from the places that its ancestors held. The filter keeps
only those numbers, and not its particles' pasts.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from ...backend.arrays import Value, nan_unless
from ...backend.random_keys import derived_key
from ...results.results import Results
from ...solvers.between_steps import stepping
from ...solvers.run_state import RunState, initial_state, results_at_start, take_steps
from ...solvers.status import OK
from .filter_pass import PATHS, ModelAtValues, slot_keys, with_key


def replayed(
    setting: ModelAtValues,
    length: int,
    ancestors: Int[Array, "stops particles"],
    key: Value,
    count: int,
    is_sound: Value,
) -> Results:
    """`count` paths, from the `ancestors` chosen at each stop. They are NaN unless the pass `is_sound`."""
    stops, particles = ancestors.shape
    last = jax.random.choice(jax.random.wrap_key_data(derived_key(key, PATHS)), particles, (count,), count > particles)
    _, slots = lax.scan(lambda slot, row: (row[slot], row[slot]), last.astype(ancestors.dtype), ancestors, reverse=True)
    # After the data, each path has a key of its own.
    slots = jnp.concatenate([slots, particles + jnp.arange(count, dtype=slots.dtype)[None]])
    keys, steps = slot_keys(key, particles + count), np.arange(setting.model.program.stepped.timeline.declared.steps)
    spans = np.minimum(steps // length + 1, stops)
    results = jax.vmap(lambda own: _path(setting, keys[own[0]], keys[own[spans]]), 1)(slots)
    return dataclasses.replace(results, arrays=jax.tree.map(lambda x: nan_unless(is_sound, x), results.arrays))


def _path(setting: ModelAtValues, first_key: Value, keys: Value) -> Results:
    model, program = setting.model, setting.model.program
    burn_in, state = program.stepped.timeline.declared.unrecorded, initial_state(model, {}, setting.env, first_key)

    def step(state: RunState, row: Any) -> tuple[RunState, Any]:
        state, results, _ = take_steps(model, setting.env, with_key(state, row[1]), row[0], 1, True)
        return state, jax.tree.map(lambda each: each[0], results.arrays)

    start = results_at_start(model, state)[1]
    state, rows = lax.scan(step, state, (np.arange(len(keys)), keys))
    arrays = jax.tree.map(lambda one, rest: jnp.concatenate([one, rest])[burn_in:], start, rows)
    for readout in program.readouts if burn_in else ():
        parts, factors = arrays[readout.full_name]
        parts = tuple(x.at[0].set(0) if is_total else x for x, is_total in zip(parts, readout.totals, strict=True))
        arrays[readout.full_name] = parts, factors
    arrays = jax.tree.map(lambda each: nan_unless(state.status == OK, each), arrays)
    records = stepping.records(model.solver, program.stepped, state.solver)
    return Results(
        jnp.asarray(program.timeline.points, float), state.status, arrays, model.pars, model.constants, program, records
    )
