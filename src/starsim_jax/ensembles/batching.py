"""Running a model many times: in batches that fit a memory budget, on threads, keeping only what is asked for."""

import functools
import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import jax
import numpy as np

from ..arrays import Value, nan_unless
from ..keys import key_words, replicate_keys
from ..model.parameters import plain_value
from ..model.units import Quantity
from ..program.program import resolve, resolve_parameter
from ..results.outbreak import Fate, fates_of
from ..results.results import Results
from ..results.series import as_arrays
from ..settings import options, require_memory
from ..simulator import Model, run_size
from ..workers import Workers

# The numbers that one batch may hold, in about 3 copies. It also bounds the time that Ctrl-C waits for an ODE batch.
_BATCH_NUMBERS, _COPIES = 2**21, 3
# Below the first, a batch spends its time on dispatch. With the second many batches, every core has some.
_EFFICIENT_BATCH, _ENOUGH_BATCHES = 32, 64

ALWAYS_KEPT = ("stopped", "still_infected")
Keep = tuple[str, ...] | Callable[[Results], Any] | None


class Runs(NamedTuple):
    """The runs of one model: `replicates` at each point of a sweep, side by side along one axis."""

    model: Model
    results: Any
    status: np.ndarray
    fates: dict[str, Fate]
    pars: dict[str, np.ndarray]
    keys: np.ndarray
    replicates: int


def read_sweep(model: Model, pars: Any) -> dict[str, np.ndarray]:
    """The values of a sweep by full name, with the points along their first axis."""
    if pars is None:
        return {}
    if not hasattr(pars, "items"):
        raise TypeError(
            f"pars= takes a dict of arrays by name, such as dict(beta=[0.2, 0.3]), not {type(pars).__name__}."
        )
    parameters, sweep = {parameter.name: parameter for parameter in model.program.parameters}, {}
    for name, given in pars.items():
        full = resolve_parameter(name, parameters)
        if full in sweep:
            raise ValueError(f"{full} is given twice, under two names.")
        sweep[full] = np.asarray(
            [plain_value(x, parameters[full].unit, name) for x in given]
            if isinstance(given, list | tuple) and any(isinstance(x, Quantity) for x in given)
            else plain_value(given, parameters[full].unit, name),
            float,
        )
        if not sweep[full].ndim or not len(sweep[full]):
            raise ValueError(f"pars= needs a list of values for {name}. To set one value, use sim.new(pars=...).")
    require_equal_lengths(sweep)
    return sweep


def require_equal_lengths(sweep: Mapping[str, np.ndarray]) -> None:
    if len({len(values) for values in sweep.values()}) > 1:
        lengths = ", ".join(f"{len(values)} of {name}" for name, values in sweep.items())
        raise ValueError(
            f"pars= has {lengths}. Run i takes the i-th of each, so they must be equally many. "
            "For every combination, flatten the arrays of np.meshgrid."
        )


def _called(keep: Callable[[Results], Any], results: Results) -> Any:
    try:
        return keep(results)
    except jax.errors.JAXTypeError as error:
        raise TypeError(
            "The function given as keep= runs under JAX, on one run's results. Write it with jax.numpy, and without "
            "float(), NumPy or if."
        ) from error


def read_keep(model: Model, keep: Any) -> Keep:
    if keep is None or callable(keep):
        # A new object is traced again, so that the function sees the present values of what it closes over.
        return keep and functools.partial(_called, keep)
    names = [keep] if isinstance(keep, str) else list(keep) if isinstance(keep, list | tuple | set) else []
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError(f"keep= takes the names of results, or a function of one run's results, not {keep!r}.")
    if any(name.rpartition(".")[2] == "Rt" for name in names):
        raise ValueError("Rt is worked out from every state. Keep it with a function: keep=lambda r: r['Rt'].values.")
    plan, known = model.program.agents, [each.full_name for each in model.program.readouts]
    known += [] if plan is None else ["modes", "infection_log"][: 1 + plan.has_log]
    return tuple(resolve(name, known, "result") for name in names)


@functools.partial(jax.jit, static_argnums=3)
def _batch(model: Model, pars: dict[str, Value], keys: Value, keep: Keep) -> Any:
    def one(values: dict[str, Value], key: Value) -> Any:
        results = model(values, key)
        if callable(keep):
            # A function such as `peak > 100` would turn a failed run's NaN into a plausible answer.
            kept = jax.tree.map(functools.partial(nan_unless, results.ok), as_arrays(keep(results)))
        else:
            kept = [
                {x: y for x, y in each.items() if keep is None or x in keep or x in ALWAYS_KEPT}
                for each in (results.arrays, results.records)
            ]
        return kept, results.status, fates_of(results) if model.solver.is_random else {}

    return jax.vmap(one)(pars, keys)


class Job:
    """The runs of one model, checked against the memory limit and ready to start. `keys` has one for each run."""

    def __init__(
        self, model: Model, replicates: int, sweep: Mapping[str, np.ndarray], keep: Keep, keys: np.ndarray | None = None
    ) -> None:
        self.model, self.replicates, self.sweep, self.keep, self.keys = model, replicates, sweep, keep, keys
        self.count = replicates * max(map(len, sweep.values()), default=1)
        working, besides = _COPIES * run_size(model), model.solver.working_numbers(model.program.stepped)
        wanted = max(min(_EFFICIENT_BATCH, self.count / 2), self.count / _ENOUGH_BATCHES, 1)
        # The size does not depend on the threads, so that they cannot change even the rounding of a run.
        self.size = 2 ** int(math.log2(max(min(wanted, _BATCH_NUMBERS * _COPIES / (working + besides)), 1)))
        self._unseeded = model.seeded(None)[0]
        self._traced = _batch.trace(self._unseeded, *self._inputs(0), keep)
        kept = sum(math.prod(x.shape[1:]) for x in jax.tree.leaves(self._traced.out_info))
        self.numbers = self.count * (kept + 1 + sum(x[0].size for x in sweep.values()))
        self.working = (working + besides) * self.size

    def _inputs(self, first: int, size: int | None = None) -> tuple[dict[str, np.ndarray], np.ndarray]:
        """The last batch is filled out by repeating its last run."""
        runs = np.minimum(first + np.arange(size or self.size), self.count - 1)
        points, replicates = np.divmod(runs, self.replicates)
        keys = replicate_keys(key_words(self.model.seed), replicates) if self.keys is None else self.keys[runs]
        return {name: values[points] for name, values in self.sweep.items()}, keys

    def run(self, team: Workers) -> Runs:
        compiled = self._traced.lower().compile()
        outputs = jax.tree.map(lambda x: np.empty((self.count, *x.shape[1:]), x.dtype), self._traced.out_info)

        def fill(first: int) -> None:
            team.tick()
            done = min(self.size, self.count - first)
            batch = compiled(self._unseeded, *self._inputs(first))
            for target, values in zip(jax.tree.leaves(outputs), jax.tree.leaves(batch), strict=True):
                target[first : first + done] = np.asarray(values)[:done]
            team.tick(done)

        team.map(fill, range(0, self.count, self.size))
        kept, status, fates = outputs
        if larger := self.model.with_more_room(status):
            team.tick(-self.count)
            again = Job(larger, self.replicates, self.sweep, self.keep, self.keys)
            threads_for([again])
            return again.run(team)
        pars, keys = self._inputs(0, self.count)
        results = kept if callable(self.keep) else self._as_results(kept, status, pars)
        return Runs(self.model, results, status, fates, pars, keys, self.replicates)

    def _as_results(self, kept: list[dict[str, Any]], status: np.ndarray, pars: dict[str, np.ndarray]) -> Results:
        model = self.model

        def for_each_run(value: Value) -> np.ndarray:
            return np.broadcast_to(np.asarray(value), (self.count, *np.shape(value)))

        values = jax.tree.map(for_each_run, model.pars)
        for name, swept in pars.items():
            values[name] = np.broadcast_to(
                swept.reshape(swept.shape + (1,) * (values[name].ndim - swept.ndim)), values[name].shape
            )
        t, constants = for_each_run(model.program.timeline.points), tuple(map(for_each_run, model.constants))
        return Results(t, status, kept[0], values, constants, model.program, kept[1])  # type: ignore[arg-type]


def threads_for(jobs: list[Any]) -> int:
    """As many threads as the memory limit leaves room for. Refuses jobs whose results alone would pass it."""
    kept, working = sum(job.numbers for job in jobs), max(job.working for job in jobs)
    what = f"The results of {sum(job.count for job in jobs):,} runs"
    require_memory(kept + working, what, "Keep less of each run, with keep=, or make fewer")
    return max(min(options.threads(), int((options.max_memory / 8 - kept) // working)), 1)
