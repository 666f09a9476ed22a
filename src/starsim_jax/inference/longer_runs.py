"""An ODE's runs after a fit, by the same sim lowered to a later stop, so that next week's are the same program."""

import dataclasses
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any

import jax
import numpy as np

from ..backend.devices import default_device
from ..backend.workers import Workers
from ..ensembles.executables import SharedJit
from ..options import options
from ..program.lengthening import begins_with, held_to_stop, only_goes_on
from ..results.results import Results
from ..solvers.model import Model, as_leaf, run_size
from .fit_target import Fittable
from .longer_density import can_end_early, horizon_after
from .runner import Runner

Values = Mapping[str, np.ndarray]
# Runs whose results hold more numbers than this take longer than their compiling, so a later stop would cost time.
_MOST_NUMBERS = 2**26
# Of the limit on memory, the share that the longer results may take.
_MEMORY_SHARE = 0.25


def longer_model(sim: Fittable, names: Collection[str] | None = None, runs: int = 1) -> Model | None:
    """A model that stands still after the sim's stop, and up to there is sure to give the same results; or None.

    Only those with these full `names` are needed, and from so many `runs`.
    """
    own, most = sim.declared_model, min(_MOST_NUMBERS, _MEMORY_SHARE * options.max_memory / 8) / runs
    is_plain = not (own.solver.is_random or sim.lowered.python_parts) and default_device().platform == "cpu"
    if not (is_plain and can_end_early(own) and run_size(own, names) <= most):
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            longer = sim.new(stop=horizon_after(own.program.timeline), verbose=0).declared_model
    # A series may end too soon, or a user's function may raise anything at a later time.
    except Exception:
        return None
    results = {*(names or (each.full_name for each in own.program.readouts))} - held_to_stop(own.program)
    is_same = (
        (longer.solver, list(longer.pars), len(longer.constants)) == (own.solver, list(own.pars), len(own.constants))
        and can_end_early(longer)
        and only_goes_on(longer.program, own.program, results)
        and all(map(begins_with, *([*each.pars.values(), *each.constants] for each in (longer, own))))
    )
    last_step = as_leaf(np.int32(own.program.stepped.timeline.steps))
    return dataclasses.replace(longer, last_step=last_step) if is_same and run_size(longer, names) <= most else None


def _by_longer_model(
    sim: Fittable, names: tuple[str, ...] | None, values: Values, keys: np.ndarray, workers: Workers
) -> Results | None:
    """The results with these full names, or all of them. None if the sim's own model must give them."""
    if (longer := longer_model(sim, names, len(keys))) is None:
        return None
    own, runner, widened = sim.declared_model, Runner(sim, names), dict(values)
    for name in (name for name, x in own.pars.items() if name in values and x.shape != longer.pars[name].shape):
        widened[name] = np.repeat(np.asarray(longer.pars[name])[None], len(keys), 0)
        widened[name][:, : len(own.pars[name])] = values[name]
    runner.model = longer
    return _cut_short(runner(widened, keys, workers).results, own)


def _cut_short(results: Results, own: Model) -> Results:
    """A longer model's runs, as those of the sim's own."""
    t, arrays = jax.tree.map(lambda each: each[:, : own.program.timeline.steps + 1], (results.t, results.arrays))
    for name in held_to_stop(own.program) & arrays.keys():
        arrays[name] = jax.tree.map(lambda each: np.concatenate([each[:, :-1], each[:, -2:-1]], 1), arrays[name])
    pars, constants = jax.tree.map(
        lambda each, like: each[:, : len(like)] if like.ndim else each,
        (results.pars, results.constants),
        (own.pars, own.constants),
    )
    return dataclasses.replace(results, t=t, arrays=arrays, pars=pars, constants=constants, program=own.program)


def longer_run(sim: Fittable) -> Results | None:
    """The results of a sim at its own values, or None if its own model must give them. It raises if the run fails."""
    if (longer := longer_model(sim)) is None:
        return None
    results = jax.tree.map(lambda each: np.asarray(each)[None], longer())
    sim.declared_model.raise_unless_ok(results.status)
    return jax.device_put(jax.tree.map(lambda each: each[0], _cut_short(results, sim.declared_model)))


def one_run(sim: Fittable) -> Results:
    """The results of any sim at its own values."""
    results = longer_run(sim)
    return sim.run_quietly().results if results is None else results


def whole_runs(sim: Fittable, values: Values, keys: np.ndarray, workers: Workers) -> Results:
    """A run of any sim for each of the values and keys."""
    results = _by_longer_model(sim, None, values, keys, workers)
    return Runner(sim)(values, keys, workers).results if results is None else results


def kept_of_runs(
    sim: Fittable,
    keep: Callable[[Results], Any],
    names: Collection[str],
    values: Values,
    keys: np.ndarray,
    workers: Workers,
) -> tuple[Any, np.ndarray]:
    """What `keep` makes of each run's results, of which it reads those with these full names; and each status."""
    results = _by_longer_model(sim, tuple(sorted(set(names))), values, keys, workers)
    if results is None:
        runs = Runner(sim, keep)(values, keys, workers)
        return runs.results, runs.status
    return jax.device_get(SharedJit(jax.vmap(keep))(results)), np.asarray(results.status)
