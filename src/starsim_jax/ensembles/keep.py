"""`keep=`: what is held of each run."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax

from ..backend.arrays import nan_unless
from ..program.names import is_among, resolve
from ..program.program import Program
from ..results.outbreak_size import fates_of
from ..results.results import Results
from ..results.series import as_arrays

Keep = tuple[str, ...] | Callable[[Results], Any] | None


def _called(keep: Callable[[Results], Any], results: Results) -> Any:
    try:
        return keep(results)
    except jax.errors.JAXTypeError as error:
        raise TypeError(
            "The function given as keep= runs under JAX, on one run's results. Write it with jax.numpy, and without "
            "float(), NumPy or if."
        ) from error


def read_keep(program: Program, keep: Any) -> Keep:
    if keep is None or callable(keep):
        return keep and functools.partial(_called, keep)
    names = [keep] if isinstance(keep, str) else list(keep) if isinstance(keep, list | tuple | set) else []
    if not names or not all(isinstance(name, str) for name in names):
        raise TypeError(f"keep= takes the names of results, or a function of one run's results, not {keep!r}.")
    if any(name.rpartition(".")[2] == "Rt" for name in names):
        raise ValueError("Rt is worked out from every state. Keep it with a function: keep=lambda r: r['Rt'].values.")
    if any(name.rpartition(".")[2] == "growth_rate" and not is_among(name, _keepable(program)) for name in names):
        raise ValueError("growth_rate is worked out from the infected states. Keep those, and then read it.")
    return tuple(sorted({resolve(name, _keepable(program), "result") for name in names}))


def _keepable(program: Program) -> list[str]:
    records = [] if program.agents is None else ["modes", "infection_log"][: 1 + program.agents.has_log]
    return [*(each.full_name for each in program.readouts), *records]


def keep_of_each(sims: Sequence[Any], keep: Any) -> list[Any]:
    """Each scenario's `keep`, without the names that only others have, such as the results of their deliveries."""
    if len(sims) < 2 or not isinstance(keep, list | tuple | set) or not all(isinstance(name, str) for name in keep):
        return [keep] * len(sims)
    known = [_keepable(sim.init().lowered.program) for sim in sims]
    real = [name for name in keep if any(is_among(name, each) for each in known)]
    return [
        [name for name in keep if name not in real or is_among(name, each) or _may_be_of_code(sim, name)] or keep
        for sim, each in zip(sims, known, strict=True)
    ]


def _may_be_of_code(sim: Any, name: str) -> bool:
    """The results of a module written as code are known only once it runs."""
    return any(name.rpartition(".")[0] in ("", module.name) for module in sim.scenario.code)


def kept_of(results: Results, keep: Keep, is_random: bool) -> tuple[Any, Any, Any]:
    """What a function returned, or else the named arrays and records; the status; and each disease's fate."""
    if callable(keep):
        # A function such as `peak > 100` would turn a failed run's NaN into a plausible answer.
        kept = jax.tree.map(functools.partial(nan_unless, results.ok), as_arrays(keep(results)))
    else:
        names = keep and (*keep, "stopped", *["unfinished"] * ("infection_log" in keep))
        kept = [
            {x: y for x, y in each.items() if names is None or x in names} for each in (results.arrays, results.records)
        ]
    return kept, results.status, fates_of(results) if is_random else {}
