"""Refusing changes to contacts or beta that `R0=` would undo, by scaling transmission back to the same R0."""

import functools
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...backend.arrays import Value, known_value
from ...errors import refuse
from ..leaves import scale_node
from ..nodes import walk
from ..program import DiseaseLayout, Program
from .next_generation import disease_free, infected_rows, next_generation, with_declared_R0

# What stands for a traced number. It leaves no group empty and no factor at zero, so it hides no dependence.
_ANY = 0.5


def R0_parameters(disease: DiseaseLayout) -> list[str]:
    """The full names of the parameters in a disease's `R0=`."""
    return [node.data for node in walk([disease.R0] if disease.R0 else []) if node.op == "par"]


def restated_R0(program: Program, names: Collection[str]) -> list[str]:
    """The parameters to give beside these, so that each `R0=` holds at their new values."""
    affected = (disease for disease in program.diseases if any(name in names for name in disease.rescaled))
    return [name for disease in affected for name in R0_parameters(disease) if name not in names]


def refuse_rescaling(disease: str, change: str) -> None:
    refuse(
        ValueError(
            f"{change}, but R0= of {disease} would scale transmission back to the same R0. For a scenario with other "
            "contacts or another beta, change the network or the infection with ss.modify, which acts after R0=. If "
            "R0 is meant to hold with the new values, give it beside them, in the same pars=."
        )
    )


def differs(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Where two results differ by more than rounding."""
    return ~np.isclose(a, b, rtol=max(1e-9, 100 * np.finfo(a.dtype).eps), atol=0, equal_nan=True)


def _numbers(value: Value) -> np.ndarray:
    known = known_value(value)
    return np.full(np.shape(value), _ANY) if known is None else known.astype(float)


def _now(function: Any, static: tuple[Any, ...], *values: Any) -> Any:
    """A jitted function's numbers, even inside a transformed one."""
    values = jax.tree.map(_numbers, values)
    with jax.core.eval_context():
        return jax.device_get(function(*static, *values))


@functools.partial(jax.jit, static_argnums=0)
def _scales(
    program: Program, pars: dict[str, Value], constants: Sequence[Value], points: dict[str, Float[Array, "points ..."]]
) -> Float[Array, "points diseases"]:
    def at(point: dict[str, Value]) -> Float[Array, " diseases"]:
        env = with_declared_R0(program, program.bind(pars | point, constants))
        return jnp.stack([env[scale_node(index)] for index in range(len(program.diseases))])

    return jax.lax.map(at, points)


def refuse_undone_points(
    program: Program,
    pars: Mapping[str, Value],
    constants: Sequence[Value],
    points: Mapping[str, np.ndarray],
    change: str = "is given a new value",
) -> None:
    """Refuse values that change the factor by which an `R0=` scales transmission, unless R0 is among them.

    `points` has them by full name, with a row for each set of values.
    """
    for index, disease in enumerate(program.diseases):
        names = [name for name in disease.rescaled if name in points]
        if not names or program.hides_R0 or not points.keys().isdisjoint(R0_parameters(disease)):
            continue
        # Every parameter has rows, so that one compiled program serves whichever are given. The first is as it was.
        rows = {x: np.repeat(_numbers(pars[x])[None], 1 + len(points[names[0]]), 0) for x in disease.rescaled}
        for name in names:
            np.moveaxis(rows[name], 0, -1)[..., 1:] = np.moveaxis(points[name], 0, -1)
        if changed := [name for name in names if differs(rows[name].astype(np.float32), rows[name][0]).any()]:
            scales = _now(_scales, (program,), dict(pars), tuple(constants), rows)[:, index]
            if differs(scales, scales[0]).any():
                refuse_rescaling(disease.family, f"{' or '.join(changed)} {change}")


def refuse_undone(
    program: Program, pars: Mapping[str, Value], constants: Sequence[Value], given: Mapping[str, Value]
) -> None:
    """Refuse one set of values if it changes the factor by which an `R0=` scales transmission.

    A traced value may be anything, so it is refused if the factor depends on it.
    """
    rescaled = {name for disease in program.diseases for name in disease.rescaled}
    if rescaled.isdisjoint(given):
        return
    traced = [x for x, value in given.items() if x in rescaled and value is not pars[x] and known_value(value) is None]
    # A larger value, since a date that moved earlier could pass the start.
    values = {name: 1.1 * _numbers(pars[name]) + 0.01 if name in traced else _numbers(x) for name, x in given.items()}
    change = "is traced, and so may take any value" if traced else "is given a new value"
    refuse_undone_points(program, pars, constants, {name: x[None] for name, x in values.items()}, change)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _level(program: Program, index: int, pars: dict[str, Value], constants: Sequence[Value]) -> tuple[Value, Value]:
    scale = with_declared_R0(program, program.bind(pars, constants))[scale_node(index)]
    return scale, next_generation(program, index, disease_free(program, index, program.bind(pars, constants))).rates


def transmission_level(
    program: Program, index: int, pars: Mapping[str, Value], constants: Sequence[Value]
) -> tuple[np.ndarray, np.ndarray]:
    """The factor that `R0=` applies; and before it, the rate at which a case in each state and group infects each.

    The rates leave out stages and the library's own dimensions, so those of two programs can be compared.
    """
    disease = program.diseases[index]
    scale, rates = _now(_level, (program, index), dict(pars), tuple(constants))
    states = np.repeat([x.state for x in disease.blocks], [x.size for x in disease.blocks])[infected_rows(disease)]
    groups = int(np.prod(disease.shape[program.added :]))
    added = int(np.prod(disease.shape)) // groups
    rates = rates.reshape(-1, groups, len(states), added, groups).sum(0).max(2)
    return scale, rates[:, np.unique(states, return_index=True)[1]]
