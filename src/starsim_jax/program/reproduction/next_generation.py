"""The basic and the effective reproduction number, R0 and Rt, from the next-generation matrix.

The method is that of Diekmann, Heesterbeek and Roberts (2010).
"""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ...backend.arrays import share_of
from ...errors import CapabilityError
from ...options import require_memory
from ..dynamics import add_flows, blocks_of, by_state, disease_change, flows_in, placed, shifted
from ..leaves import count_node, scale_node
from ..nodes import ONE, Environment, Varies, evaluate, operation
from ..program import DiseaseLayout, Flow, Program
from ..shapes import ByCompartment, ByGroup, Flag, Scalar
from ..time_leaves import at_time
from ..value_checks import initial_env
from .time_by_age import aging_by_birthday, time_by_age

# Each squaring doubles the number of generations, so 2^40 of them separate the dominant eigenvalue from the rest.
_SQUARINGS = 40
_SETTLING = 50


def infected_rows(disease: DiseaseLayout) -> np.ndarray:
    rows = [
        range(r.start, r.stop)
        for block, r in zip(disease.blocks, disease.rows, strict=True)
        if block.state in disease.infected
    ]
    return np.array([row for each in rows for row in each], dtype=int)


def matrix_size(disease: DiseaseLayout) -> int:
    return len(infected_rows(disease)) * math.prod(disease.shape)


def spectral_radius(matrix: Float[Array, "kinds kinds"]) -> Float[Array, ""]:
    """The dominant eigenvalue of a matrix with no negative entry; unlike `eigvals`, it has every derivative."""
    if len(matrix) == 1:
        return matrix[0, 0]

    def squared(power: Float[Array, "kinds kinds"], _: None) -> tuple[Float[Array, "kinds kinds"], None]:
        power = power @ power
        return power / power.sum(), None

    # The shift makes the dominant eigenvalue the only one of its size, even if infection alternates between groups.
    size = jax.lax.stop_gradient(matrix.sum(0).max())
    shifted = share_of(matrix, size) + 0.1 * jnp.eye(len(matrix))
    projector, _ = jax.lax.scan(squared, shifted, length=_SQUARINGS)
    return (matrix @ projector).sum() / projector.sum()


class NextGeneration(NamedTuple):
    """A next-generation matrix: the cases of each kind (rows) that one of each kind (columns) causes.

    A kind is a first state and a group. `rates` has the cases of each kind that one person in each infected
    compartment causes in a unit of time.
    """

    matrix: Float[Array, "kinds kinds"]
    is_linear: Flag | bool
    rates: Float[Array, "kinds infected"]

    def where_defined(self, numbers: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
        return jnp.where(jnp.isfinite(numbers) & self.is_linear, numbers, jnp.nan)

    def eigenvalue(self) -> Scalar:
        return self.where_defined(spectral_radius(self.matrix))

    def by_place(self, shape: tuple[int, ...], axis: int) -> Float[Array, " places"]:
        """What one case in each place causes, wherever that is. `axis` is that of places in the groups' `shape`.

        Cases elsewhere count as if they were in the place itself, and the eigenvalue of what is left weighs its kinds.
        """
        kinds = (len(self.matrix) // math.prod(shape), *shape)
        anywhere = self.matrix.reshape(kinds + kinds).sum(1 + axis)
        within = len(self.matrix) // shape[axis]
        blocks = jnp.moveaxis(anywhere, len(kinds) + axis, 0).reshape(shape[axis], within, within)
        return self.where_defined(jax.vmap(spectral_radius)(blocks))


def reproduction_number(program: Program, index: int, env: Environment) -> Scalar:
    """The cases caused by one case, with the time and the counts held as in `env`. NaN where it is not defined."""
    return next_generation(program, index, env).eigenvalue()


def next_generation(program: Program, index: int, env: Environment) -> NextGeneration:
    """The next-generation matrix, with the time and the counts held as in `env`.

    Infecting a vector is a generation. Shedding into a reservoir is not: it is part of a case's course.
    """
    if program.hides_R0:
        raise CapabilityError(f"There is no reproduction number to work out, since {program.hides_R0}.")
    disease, rows, own = program.diseases[index], infected_rows(program.diseases[index]), flows_in(program, index)
    entering = [x for x in own if x.infects and x.source not in disease.infected and x.dest in disease.infected]
    shedding = [
        flow
        for flow in entering
        if flow.source is None and not flow.spares_source and flow.dest in disease.environmental
    ]
    infections = [flow for flow in entering if flow not in shedding]
    size, groups = matrix_size(disease), math.prod(disease.shape)
    if not infections:
        return NextGeneration(jnp.zeros((groups, groups)), False, jnp.zeros((groups, size)))
    what = f"The next-generation matrix of {size:,} infected compartments"
    require_memory(4 * size * disease.compartments * groups, what, "Use fewer groups or stages")
    entries = sorted({flow.dest for flow in infections if flow.dest is not None})
    held = _with_flows(program, env)
    spread, first = np.eye(disease.compartments)[:, rows], count_node(index, 0, disease.shape)

    def counts_of(infected: Float[Array, " infected"]) -> ByCompartment:
        return jnp.tensordot(spread, infected.reshape((len(rows), *disease.shape)), 1)

    def caused(flows: list[Flow], infected: Float[Array, " infected"]) -> list[ByGroup]:
        """By state, the people per unit time whom these flows bring there."""
        carried = by_state(disease, blocks_of(disease, counts_of(infected)))
        trial = _held_fixed(env)
        # The infected are taken out of the first state, so that a population that is added up stays as it is.
        others = sum(
            env[count_node(index, x, disease.shape)] - carried[x] for x in disease.infected - disease.environmental
        )
        trial[operation("carrier", first)] = env[first] + others
        trial |= {operation("carrier", count_node(index, x, disease.shape)): carried[x] for x in disease.infected}
        by_entry = [jnp.zeros(disease.shape)] * len(disease.states)
        for flow in flows:
            assert flow.dest is not None
            at_risk = (
                jnp.ones(disease.shape) if flow.source is None else env[count_node(index, flow.source, disease.shape)]
            )
            if flow.block is not None and (share := disease.blocks[flow.block].share) is not None:
                at_risk = at_risk * evaluate(share, held)
            by_entry[flow.dest] += shifted(disease, flow, evaluate(flow.rate, trial) * at_risk)
        return by_entry

    def new_cases(infected: Float[Array, " infected"]) -> Float[Array, " kinds"]:
        return jnp.stack(
            [cases for state, cases in enumerate(caused(infections, infected)) if state in entries]
        ).ravel()

    aging = aging_by_birthday(program, own)

    def progress(infected: Float[Array, " infected"]) -> Float[Array, " infected"]:
        derivative = disease_change(disease, [x for x in own if x not in aging], held, counts_of(infected))[0]
        return (derivative + placed(disease, caused(shedding, infected), held) if shedding else derivative)[
            rows
        ].ravel()

    def arrive(cases: Float[Array, " kinds"]) -> Float[Array, " infected"]:
        by_entry = dict(zip(entries, cases.reshape((len(entries), *disease.shape)), strict=True))
        return placed(disease, [by_entry.get(state) for state in range(len(disease.states))], held)[rows].ravel()

    nobody = jnp.zeros(size)
    transmission = jax.jacfwd(new_cases)(nobody)
    decay, cases = -jax.jacfwd(progress)(nobody), jax.jacfwd(arrive)(jnp.zeros(len(entries) * groups))
    if aging:
        older = jax.jacfwd(lambda infected: disease_change(disease, aging, held, counts_of(infected))[0][rows].ravel())
        time_spent = time_by_age(program, disease, rows, decay, older(nobody), cases)
    else:
        time_spent = jnp.linalg.solve(decay, cases)
    return NextGeneration(transmission @ time_spent, _is_linear(new_cases, transmission, disease, held), transmission)


def _held_fixed(env: Environment) -> Environment:
    """What is not worked out again from other counts. A modifier that R0 has turned off stays off."""
    return {
        node: value
        for node, value in env.items()
        if node.varies < Varies.WITH_COUNTS or not node.args or node.op == "intervention"
    }


def _with_flows(program: Program, env: Environment) -> Environment:
    held = dict(env)
    people = [
        placed(each, [held[count_node(i, state, each.shape)] for state in range(len(each.states))], held)
        for i, each in enumerate(program.diseases)
    ]
    add_flows(program, held, people)
    return held


def _is_linear(
    new_cases: Callable[[Float[Array, " infected"]], Float[Array, " kinds"]],
    transmission: Float[Array, "kinds infected"],
    disease: DiseaseLayout,
    env: Environment,
) -> Flag:
    """Whether a few cases transmit in proportion to their number, as they do not under `I.n ** 0.9`."""
    sizes = jnp.broadcast_to(
        evaluate(disease.healthy, env), (transmission.shape[1] // math.prod(disease.shape), *disease.shape)
    )
    few = 1e-9 * sizes.ravel()
    none, some = new_cases(0 * few), new_cases(few)
    rounding = 100 * jnp.finfo(few.dtype).eps * none
    return jnp.all(jnp.abs(some - none - transmission @ few) <= 0.01 * jnp.abs(some - none) + rounding)


def at_start(program: Program, env: Environment) -> Environment:
    return initial_env(program, env | at_time(program, env, np.array(program.timeline.start)))


def basic_reproduction_number(program: Program, index: int, env: Environment) -> Scalar:
    return reproduction_number(program, index, disease_free(program, index, env))


def disease_free(program: Program, index: int, env: Environment) -> Environment:
    """Where R0 is taken: the start, with everyone in the first state, no modifier, and cycles at their average."""
    env = env | at_time(program, env, np.array(program.timeline.start))
    env |= {node: jnp.zeros(node.shape) for node in program.nodes("intervention")}
    for each, disease in enumerate(program.diseases):
        sizes = jnp.broadcast_to(evaluate(disease.healthy, env), disease.shape)
        env |= {count_node(each, state, disease.shape): sizes * (state == 0) for state in range(len(disease.states))}
    for cycle in reversed(program.nodes("cycle")):
        env[cycle] = evaluate(cycle.args[1], dict(env))
    if program.diseases[index].environmental - program.diseases[index].infected:
        env |= _environment_at_rest(program, index, env)
    return env


def _environment_at_rest(program: Program, index: int, env: Environment) -> Environment:
    """The uninfected counts that are not people, where they settle without infection.

    Implicit Euler steps that lengthen become Newton's method, but still leave an unstable equilibrium, and keep a
    total that nothing changes.
    """
    disease, env = program.diseases[index], dict(env)
    resting = sorted(disease.environmental - disease.infected)
    start = [jnp.broadcast_to(evaluate(node, env), disease.shape) for node in disease.initial]
    flows = [flow for flow in flows_in(program, index) if disease.is_continuous(flow)]
    # Vectors that start infected would otherwise be susceptible.
    reached = {flow.dest: flow.source for flow in flows if flow.infects and flow.source in resting}
    for _ in disease.environmental:
        reached |= {x.dest: reached[x.source] for x in flows if x.source in reached and x.dest in disease.infected}
    for state, susceptible in reached.items():
        start[susceptible or 0] += start[state or 0] if state in disease.infected else 0.0
    counts = placed(disease, [each if state in resting else None for state, each in enumerate(start)], env)
    rows = np.flatnonzero(disease.rows_in(resting))
    fixed = _held_fixed(env)

    def as_env(values: Float[Array, " resting"]) -> tuple[ByCompartment, Environment]:
        every = jnp.zeros_like(counts).at[rows].set(values.reshape((len(rows), *disease.shape)))
        people = by_state(disease, blocks_of(disease, every))
        return every, {count_node(index, state, disease.shape): people[state] for state in resting}

    def derivative(values: Float[Array, " resting"]) -> Float[Array, " resting"]:
        every, leaves = as_env(values)
        return disease_change(disease, flows, fixed | leaves, every)[0][rows].ravel()

    turnover = disease_change(disease, flows, fixed | as_env(counts[rows].ravel())[1], counts)[1] + 1e-30

    def settle(values: Float[Array, " resting"], length: Scalar) -> tuple[Float[Array, " resting"], None]:
        jacobian = jax.jacfwd(derivative)(values)
        stage_rate = jax.lax.stop_gradient(jnp.maximum(2 * jnp.diag(jacobian).max(), turnover / length))
        return values + jnp.linalg.solve(stage_rate * jnp.eye(len(values)) - jacobian, derivative(values)), None

    return as_env(jax.lax.scan(settle, counts[rows].ravel(), np.minimum(2.0 ** np.arange(_SETTLING), 1e6))[0])[1]


def with_declared_R0(program: Program, env: Environment) -> Environment:
    """`env`, with transmission scaled so that each disease that declares an R0 has it, in its fittest strain."""
    declared = {index: disease for index, disease in enumerate(program.diseases) if disease.R0 is not None}
    unscaled, scales = {index: basic_reproduction_number(program, index, dict(env)) for index in declared}, {}
    for index, disease in declared.items():
        strains = [
            unscaled[i] for i, other in declared.items() if (other.family, other.R0) == (disease.family, disease.R0)
        ]
        scales[scale_node(index)] = evaluate(disease.R0 or ONE, dict(env)) / functools.reduce(jnp.maximum, strains)
    return env | scales
