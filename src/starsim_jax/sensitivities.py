"""`sim.gradient`: derivatives by parameter, as plain numbers."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from .guards import guarded
from .program.names import resolve, short_names
from .results.results import Results
from .simulator import Model


def gradient(model: Model, of: str | Callable[[Results], Any], pars: Sequence[str] | None) -> dict[str, Any]:
    wanted = [pars] if isinstance(pars, str) else pars or model.pars
    start = {name: model.pars[name] for name in (resolve(each, model.pars, "parameter") for each in wanted)}

    def value(values: dict[str, Any]) -> Any:
        results = model.at_same_R0(values)()
        output: Any = results[of] if isinstance(of, str) else of(results)
        return jnp.asarray(getattr(output, "values", output), float)

    model.raise_unless_ok(model().status)
    if model.solver.is_random:
        # Outside jit, a refusal is a plain exception.
        jax.jvp(lambda values: guarded(*model.at_same_R0(values).seeded(None)).pars, (start,), (start,))
    outputs, inputs = math.prod(jax.eval_shape(value, start).shape), sum(map(jnp.size, start.values()))
    slopes = jax.jit((jax.jacrev if outputs < inputs else jax.jacfwd)(value))(start)
    return {short: np.asarray(slopes[name])[()] for name, short in short_names(model.pars).items() if name in slopes}
