"""Counts that stay real numbers beside random people, such as a reservoir: Runge-Kutta steps, with the people held."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ...backend.arrays import Value, varying_like
from ...backend.loops import repeated
from ...program.dynamics import amount_of, blocks_of, disease_change, state_counts
from ...program.nodes import Environment, Varies, evaluate
from ...program.program import EVERYONE, Program
from ...program.shapes import ByCompartment, ByGroup, Scalar
from ..integrators.runge_kutta import fixed_steps

_BASE, _DEPTH = 8, 4
# No compartment turns over by more than this in a substep.
_TURNOVER = 0.5
MOST_TURNOVER = int(_BASE**_DEPTH * _TURNOVER)


def continuous_flows(program: Program, index: int) -> list[int]:
    disease = program.diseases[index]
    return [
        i
        for i, flow in enumerate(program.flows)
        if flow.disease_index == index and flow.timing != "pulse"
        if disease.is_continuous(flow) or (flow.source == EVERYONE and disease.continuous != disease.environmental)
    ]


def with_continuous(
    program: Program, counts: Sequence[ByCompartment], continuous_counts: dict[int, ByCompartment]
) -> list[ByCompartment]:
    """The counts of each disease, with the continuous ones taken from `continuous_counts`."""
    return [
        jnp.where(disease.rows_in(disease.continuous), continuous_counts[i], counts[i])
        if i in continuous_counts
        else counts[i]
        for i, disease in enumerate(program.diseases)
    ]


def integrate_continuous(
    program: Program,
    diseases: Iterable[int],
    env: Environment,
    counts: Sequence[ByCompartment],
    length: Scalar | float,
    forward: bool,
) -> tuple[dict[int, ByCompartment], dict[int, ByGroup]]:
    """The continuous counts of these diseases after a time of `length`, and the total of each of their flows.

    NaN if too fast.
    """
    flows = {index: continuous_flows(program, index) for index in diseases if program.diseases[index].continuous}
    if not flows:
        return {}, {}
    held = {node: value for node, value in env.items() if node.varies < Varies.WITH_COUNTS}

    def change(continuous_counts: dict[int, ByCompartment]) -> tuple[Any, Value]:
        now = held | state_counts(program, with_continuous(program, counts, continuous_counts))
        derivatives, amounts, fastest = {}, dict[int, ByGroup](), jnp.zeros(())
        for index, own in flows.items():
            disease, chosen = program.diseases[index], {i: program.flows[i] for i in own}
            derivatives[index], hazard = disease_change(disease, chosen.values(), now, continuous_counts[index])
            blocks, fastest = blocks_of(disease, continuous_counts[index]), jnp.maximum(fastest, hazard)
            amounts |= {i: amount_of(disease, x, evaluate(x.rate, now), blocks) for i, x in chosen.items()}
        return (derivatives, amounts), fastest

    start = {i: counts[i] * program.diseases[i].rows_in(program.diseases[i].continuous) for i in flows}
    (_, amounts), fastest = change(start)
    needed = jnp.maximum(jnp.ceil(lax.stop_gradient(fastest * length) / _TURNOVER), 1)
    substeps = jnp.where(needed <= _BASE**_DEPTH, needed, 0)

    def derivative(_: Value, values: Any) -> Any:
        return jax.tree.map(functools.partial(jnp.multiply, length / needed), change(values[0])[0])

    carry = varying_like((0.0, (start, jax.tree.map(jnp.zeros_like, amounts))), (counts, list(held.values())))
    _, values = repeated(
        lambda now: now[0] < substeps,
        lambda now: (now[0] + 1, fixed_steps("rk4", 1, derivative, now[1], False)[0]),
        carry,
        forward,
        _BASE,
        _DEPTH,
    )
    return jax.tree.map(lambda value: jnp.where(substeps > 0, value, jnp.nan), values)
