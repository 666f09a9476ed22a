"""`ss.expectation`: a mean over runs, whose gradient is the score-function estimate of the true one."""

import dataclasses
import math
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, UInt32

from ..backend.arrays import Value, is_traced, nan_unless, tangent_of
from ..backend.devices import on_cpu
from ..backend.native.shared import interruptibly
from ..backend.random_keys import replicate_keys
from ..errors import whole_number
from ..options import require_memory
from ..program.nodes import Node, walk
from ..program.program import Program
from ..results.results import Results
from ..results.series import as_arrays
from ..solvers.gradient_guards import guarded
from ..solvers.model import Model, run_size, scored_runs
from ..solvers.stochastic.random_moves import Mode
from ..solvers.stochastic.random_solver import Stochastic
from .linearity import linear_outcomes

# A function with so many outputs that its Jacobian would pass this size gets baselines, but not causality.
_LARGEST_JACOBIAN = 10**7
# Copies of each run's results that a gradient holds at once.
_COPIES = 10


def expectation(
    model: Model,
    fn: Callable[[Results], Any],
    pars: Mapping[str, Any] | None = None,
    key: Value = None,
    n_runs: int = 1000,
) -> Any:
    """The mean of a function of the results over random runs. Its gradient is unbiased, at any count and for any `fn`.

    The runs are those of `ss.parallel` with the same seed.

    Args:
        model: A `sim.model`.
        fn: A JAX function of one run's results, which returns a number, an array or a pytree of them.
        pars: Values by name, in place of the model's own.
        key: A JAX key or a whole number. By default, the sim's `rand_seed`.
        n_runs: The number of runs.

    Returns:
        The mean, in the shape of what `fn` returns.

    Examples:
        >>> model = ss.Sim(ss.SIR(beta=0.2, init_n=1), solver="gillespie").model
        >>> chance = ss.expectation(model, lambda run: run["infection"].values.sum() > 50)
        >>> round(float(chance), 1)  # 1 - 1 / R0
        0.5
    """
    if not isinstance(model, Model):
        raise TypeError(f"ss.expectation takes a model, such as sim.model, not {type(model).__name__}.")
    if not callable(fn):
        raise TypeError(f"fn must be a function of the results, such as lambda r: r['R'].values[-1], not {fn!r}.")
    n_runs, model = whole_number(n_runs, "n_runs="), model.with_pars(pars)
    if not model.solver.is_random:
        results = model()
        model.raise_unless_ok(results.status)
        return jax.tree.map(lambda value: nan_unless(results.ok, value), as_arrays(fn(results)))
    require_memory(_COPIES * n_runs * run_size(model), f"{n_runs:,} runs", "Average several calls with fewer n_runs=")
    if isinstance(model.solver, Stochastic):
        model = dataclasses.replace(model, solver=model.solver.in_mode(Mode.SCORED))
    model, key = model.seeded(key)
    # An even number, so that each half can be the other's baseline.
    with on_cpu(model.solver.is_native):
        keys = replicate_keys(key, np.arange(n_runs + n_runs % 2))
        model = _with_undrawn(model, fn, keys)
        results, log_chances = interruptibly(scored_runs, guarded(model, key), keys)
    model.raise_unless_ok(results.status[:n_runs])
    results = _without_empty_tangents(results, model.undrawn)
    rebuilders = []

    def flat(one: Results) -> Float[Array, " outputs"]:
        values, rebuild = ravel_pytree(as_arrays(fn(one)))
        rebuilders.append(rebuild)
        return values

    values = nan_unless(results.ok[:, None], jax.vmap(flat)(results))
    if is_traced(log_chances):
        values += tangent_of(_score_terms(flat, results, values, log_chances))
    return rebuilders[0](values[:n_runs].mean(0))


def _with_undrawn(model: Model, fn: Callable[[Results], Any], keys: UInt32[Array, "runs 2"]) -> Model:
    """Drawing an outcome that `fn` is linear in only adds noise to a gradient, and has none at a whole weight."""
    has_chances = any(outcome.drawing and outcome.drawing.chances for outcome in model.program.outcomes)
    if not has_chances or not any(map(is_traced, (*model.pars.values(), *model.constants))):
        return model
    runs = jax.eval_shape(scored_runs, model, keys)[0]
    example = jax.tree.map(lambda each: jax.ShapeDtypeStruct(each.shape[1:], each.dtype), runs)
    return dataclasses.replace(model, undrawn=linear_outcomes(lambda one: as_arrays(fn(one)), example))


def _is_drawn(program: Program, node: Node, undrawn: frozenset[int]) -> bool:
    """Whether a result is made of the draws alone, with no parameter between them and it."""
    if node.op == "sum":
        return _is_drawn(program, node.args[0], undrawn)
    if node.op == "counter" and not program.has_continuous_counts:
        return all(
            each.op in ("flow", "add", "sum", "multiply", "static") for each in walk([program.counters[node.data]])
        )
    if node.op == "outcome":
        return program.outcomes[node.data].drawing is not None and node.data not in undrawn
    return node.op == "count"


def _without_empty_tangents(results: Results, undrawn: frozenset[int]) -> Results:
    """Zero tangents would meet any infinite slope of `fn`, as of a square root at 0, and make NaN."""
    arrays = dict(results.arrays)
    for readout in results.program.readouts:
        parts, factors = arrays[readout.full_name]
        held = [
            lax.stop_gradient(x) if _is_drawn(results.program, y, undrawn) else x
            for x, y in zip(parts, readout.parts, strict=True)
        ]
        arrays[readout.full_name] = (tuple(held), factors)
    return dataclasses.replace(results, arrays=arrays, t=lax.stop_gradient(results.t))


def _score_terms(
    flat: Callable[[Results], Float[Array, " outputs"]],
    results: Results,
    values: Float[Array, "runs outputs"],
    log_chances: Float[Array, "runs steps"],
) -> Float[Array, "runs outputs"]:
    """For each run, zeros whose derivatives, of any order, are what the draws' chances add to those of the mean.

    The function is split into a linear part and the rest. In the linear part, the result at each time is weighted
    by the draws up to then alone. Each half of the runs takes its slopes and baselines from the other, which keeps
    the estimate unbiased. The weights are those of DiCE (Foerster and others, 2018).
    """
    so_far = jnp.cumsum(jnp.pad(log_chances - lax.stop_gradient(log_chances), ((0, 0), (1, 0))), 1)
    weights, fixed = jnp.expm1(so_far), lax.stop_gradient(results)
    series, structure = jax.tree.flatten(fixed.arrays)
    example = jax.tree.map(lambda each: each[0], fixed)
    is_causal = values.shape[1] * sum(math.prod(each.shape[1:]) for each in series) <= _LARGEST_JACOBIAN

    def half(own: slice, other: slice) -> Float[Array, "half outputs"]:
        rest = values[own] - lax.stop_gradient(values[other]).mean(0)
        if not is_causal:
            return rest * weights[own, -1:]
        means = [each[other].mean(0) for each in series]
        derivatives = jax.jacrev(lambda x: flat(dataclasses.replace(example, arrays=jax.tree.unflatten(structure, x))))(
            means
        )
        terms = rest * weights[own, -1:]
        for derivative, each, mean in zip(derivatives, series, means, strict=True):
            derivative = jnp.nan_to_num(lax.stop_gradient(derivative), posinf=0.0, neginf=0.0).reshape(
                len(derivative), -1
            )
            later = (weights[own, -1:] - weights[own]).reshape(weights[own].shape + (1,) * (each.ndim - 2))
            terms -= ((each[own] - mean) * later).reshape(len(terms), -1) @ derivative.T
        return terms

    even, odd = np.s_[::2], np.s_[1::2]
    return jnp.stack([half(even, odd), half(odd, even)], 1).reshape(values.shape)
