"""`sim.gradient`: derivatives by parameter, as plain numbers."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ..backend.compiling import compiler, fresh_jit
from ..lowering.dwell_times.erlang_mixtures import shaping_parameters
from ..model.parameters import Par
from ..program.names import resolve, short_names
from ..results.results import Results
from .gradient_guards import guarded
from .model import Model


def _with_close_bounds(value: np.ndarray) -> Par:
    return Par(value, bounds=(value - 1e-3 * abs(value), value + 1e-3 * abs(value)))


def gradient(
    model: Model,
    of: str | Callable[[Results], Any],
    pars: Sequence[str] | None,
    rebuilt: Callable[[dict[str, Par]], Model],
) -> dict[str, Any]:
    """The derivative of a result in each of some parameters.

    `rebuilt` gives the model with some parameters declared anew.
    """
    wanted = [pars] if isinstance(pars, str) else pars or model.pars
    start = {name: model.pars[name] for name in (resolve(each, model.pars, "parameter") for each in wanted)}
    if shaping := start.keys() & shaping_parameters(model.program):
        # Bounds make a dwell time a mixture of stages, whose shape has a derivative.
        model = rebuilt({name: _with_close_bounds(np.asarray(start[name])) for name in shaping})

    def value(values: dict[str, Any]) -> Any:
        results = model.at_same_R0(values)()
        output: Any = results[of] if isinstance(of, str) else of(results)
        return jnp.asarray(getattr(output, "values", output), float)

    model.raise_unless_ok(model().status)
    if model.solver.is_random:
        # Outside jit, a refusal is a plain exception.
        jax.jvp(lambda values: guarded(*model.at_same_R0(values).seeded(None)).pars, (start,), (start,))
    outputs, inputs = math.prod(jax.eval_shape(value, start).shape), sum(map(jnp.size, start.values()))
    traced = fresh_jit((jax.jacrev if outputs < inputs else jax.jacfwd)(value)).trace(start)
    derivatives = compiler(traced, ())()(start)
    return {
        short: np.asarray(derivatives[name])[()]
        for name, short in short_names(model.pars).items()
        if name in derivatives
    }
