"""Whole people at the start: the number in each state is kept, and their groups are drawn in proportion."""

import math
import zlib
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from ...backend.arrays import Value, namespace, share_of
from ...errors import refuse
from ...program.leaves import count_node
from ...program.nodes import ZERO, Environment, evaluate
from ...program.notes import Remarks
from ...program.program import DiseaseLayout, Program
from ...program.seeding import SeedTotals
from ...program.shapes import ByGroup, Key
from .rounding import NUDGE, rounded, with_tangent_of

# One number for each cell in which a total is kept. The axes of the groups that it is summed over have length 1.
ByCell: TypeAlias = Float[Array, "*cells"]


class _Part(NamedTuple):
    """The people who start in one state, or at one level of a dimension.

    Attributes:
        name: What its draws are addressed by.
        people: Its fractional people, by group.
        totals: Its whole total for each cell of the axes `by`.
        by: The axes along which totals are kept.
    """

    name: str
    people: ByGroup
    totals: ByCell
    by: tuple[int, ...]


def _uniforms(key: Key | None, name: str, count: int) -> Float[Array, " count"]:
    """Uniform draws, addressed by name. With no key they are at their mean."""
    if key is None:
        return jnp.full(count, 0.5)
    named = jax.random.fold_in(jax.random.wrap_key_data(key), np.uint32(zlib.crc32(name.encode())))
    return jax.random.uniform(named, (count,))


def _systematic(
    wanted: Float[Array, "rows columns"],
    totals: Float[Array, "rows 1"],
    key: Key | None,
    name: str,
    blocks: Int[np.ndarray, " columns"] | int = 0,
) -> Float[Array, "rows columns"]:
    """Systematic sampling: each number is rounded up with the chance of its fraction, and each row keeps its total.

    The columns are taken in a random order. Those of one of the `blocks` go together, so it keeps its total, rounded.
    """
    rows, columns = wanted.shape
    if columns == 1:
        return totals
    offsets, of_blocks, own = jnp.split(_uniforms(key, name, rows + 2 * columns), [rows, rows + columns])
    order = jnp.lexsort((own, of_blocks[np.broadcast_to(blocks, columns)]))
    wanted = wanted[:, order]
    floors = jnp.floor(wanted + NUDGE)
    parts = jnp.where(wanted - floors > NUDGE, wanted - floors, 0.0)
    left = jnp.clip(totals - floors.sum(1, keepdims=True), 0, (parts > 0).sum(1, keepdims=True))
    # Where the total was itself rounded up, a chance could pass 1, and the others then share what is over.
    chances = jnp.minimum(parts * share_of(left, parts.sum(1, keepdims=True)), 1)
    spare = (parts > 0) * (1 - chances)
    chances += spare * share_of(jnp.maximum(left - chances.sum(1, keepdims=True), 0), spare.sum(1, keepdims=True))
    running = jnp.cumsum(chances, 1)
    is_last = running >= running[:, -1:]
    taken = jnp.where(is_last, left, jnp.minimum(jnp.floor(running + offsets[:, None]), left))
    return jnp.zeros_like(floors).at[:, order].set(floors + jnp.diff(taken, prepend=0.0))


def _summed_to(people: Float[Value, "*groups"], by: Sequence[int]) -> ByCell:
    return people.sum(tuple(axis for axis in range(people.ndim) if axis not in by), keepdims=True)


def _seeded_people(seeds: SeedTotals, people: Sequence[Float[Value, "*groups"]]) -> ByGroup:
    """The people whom `seeds` are, by group."""
    if seeds.axis is None:
        return people[seeds.level]
    return namespace(*people).take(sum(people), np.array([seeds.level]), seeds.axis)


def _at_least_one(sums: ByCell, scale: Value) -> ByCell:
    """Infected agents in each cell that they were given for: at least one for a whole person, and one in all."""
    xp = namespace(sums, scale)
    sums = xp.where(sums * scale > 1 - NUDGE, xp.maximum(sums, 1), sums)
    total = sums.sum()
    # The reciprocal of a tiny total would overflow.
    return sums / xp.where((total > 0) & (total < 1), total, 1.0)


def _with_seeds_raised(disease: DiseaseLayout, people: Sequence[ByGroup], scale: Value) -> list[ByGroup]:
    """The people in each state, with seeds that are too few to be an agent scaled up."""
    people = list(people)
    for seeds in (each for each in disease.seeding.seeds if each.are_infected):
        sums = _summed_to(_seeded_people(seeds, people), seeds.by)
        factor = share_of(_at_least_one(sums, scale), sums)
        if seeds.axis is None:
            people[seeds.level] = people[seeds.level] * factor
        else:
            is_level = np.indices(disease.shape, sparse=True)[seeds.axis] == seeds.level
            people = [each * jnp.where(is_level, factor, 1.0) for each in people]
    return people


def _with_rounded_total(name: str, people: ByGroup, by: tuple[int, ...], key: Key | None) -> _Part:
    """A part whose total is the nearest whole number."""
    sums = _summed_to(people, by)
    total = jnp.floor(sums.sum() + 0.5 + NUDGE).reshape(1, 1)
    return _Part(name, people, _systematic(sums.reshape(1, -1), total, key, f"{name} given").reshape(sums.shape), by)


def _with_drawn_totals(name: str, levels: Sequence[ByGroup], by: tuple[int, ...], key: Key | None) -> list[_Part]:
    """Parts whose totals are drawn together, so that what is one person in all is never two."""
    sums = jnp.stack([_summed_to(each, by) for each in levels], -1)
    cells = sums.reshape(-1, len(levels))
    total = jnp.floor(cells.sum() + jnp.clip(_uniforms(key, f"{name} total", 1), NUDGE, 1 - NUDGE))[None]
    totals = _systematic(cells, _systematic(cells.sum(1)[None], total, key, f"{name} given").T, key, name)
    return [_Part(f"{name} {i}", x, totals[:, i].reshape(sums.shape[:-1]), by) for i, x in enumerate(levels)]


def _allocate(part: _Part, weights: ByGroup, totals: ByCell, added: int, key: Key | None) -> ByGroup:
    """The `totals` of a part, shared out within their cells in proportion to `weights`.

    Each level of the first declared dimension that is left gets its share to within one.
    """
    order = (*part.by, *(axis for axis in range(weights.ndim) if axis not in part.by))
    wanted = (weights * share_of(totals, _summed_to(weights, part.by))).transpose(order)
    shape = [1 if axis in part.by else size for axis, size in enumerate(weights.shape)]
    blocks = next((x.ravel() for x in np.indices(shape)[added:] if x.any()), 0)
    rows = _systematic(wanted.reshape(totals.size, -1), totals.reshape(-1, 1), key, part.name, blocks)
    return rows.reshape(wanted.shape).transpose(np.argsort(order))


def _allocate_in_turn(
    spare: ByGroup, parts: Sequence[_Part], others: ByGroup, added: int, key: Key | None
) -> list[ByGroup]:
    """Whole people for each of the parts in turn, from the `spare` in each group, and last those left for `others`."""
    taken = []
    for position, part in enumerate(parts):
        rest = sum((each.people for each in parts[position + 1 :]), others)
        is_alone = rest <= NUDGE * jnp.minimum(part.people, 1)
        left = jnp.maximum(part.totals - _summed_to(spare * is_alone, part.by), 0)
        drawn = _allocate(part, ~is_alone * spare * share_of(part.people, part.people + rest), left, added, key)
        taken.append(jnp.where(is_alone, spare, jnp.minimum(drawn, spare)))
        spare = spare - taken[-1]
    return [*taken, spare]


def _drawn_sizes(
    program: Program,
    disease: DiseaseLayout,
    sizes: Float[Value, "*groups"],
    everyone: Float[Value, "*groups"],
    key: Key | None,
) -> ByGroup:
    """Whole groups, whose levels of the dimensions that go with states are drawn, one dimension after another.

    `everyone` is their fractional `sizes`, with the seeds raised.
    """
    axes, given = disease.seeding.axes, tuple(sorted({axis for x in disease.seeding.seeds for axis in x.by}))
    sizes = rounded(sizes.sum(axes, keepdims=True), program.added)
    for position, axis in enumerate(axes):
        name, later = program.dimensions[axis].name, axes[position + 1 :]
        levels = jnp.split(everyone.sum(later, keepdims=True), disease.shape[axis], axis)
        seeds = {x.level: x for x in disease.seeding.seeds if x.axis == axis and x.level}
        seeded = sorted(seeds, key=lambda level: (not seeds[level].are_infected, level))
        unseeded = [level for level in range(1, len(levels)) if level not in seeds]
        parts = [_with_rounded_total(f"{name} level {x}", levels[x], seeds[x].by, key) for x in seeded]
        parts += _with_drawn_totals(name, [levels[x] for x in unseeded], given, key) if unseeded else []
        taken = dict(
            zip((*seeded, *unseeded, 0), _allocate_in_turn(sizes, parts, levels[0], program.added, key), strict=True)
        )
        sizes = jnp.concatenate([taken[level] for level in range(len(levels))], axis)
    return sizes


def whole_sizes(program: Program, env: Environment, scale: Value = 1.0) -> Environment:
    """The sizes of the groups, as whole agents of `scale` people each. Those that go with states wait to be drawn."""
    sizes = (disease.sizes for disease in program.diseases if not disease.seeding.axes)
    return {node: rounded(evaluate(node, dict(env)) / scale, program.added) * scale for node in sizes}


def _fractional(program: Program, env: Environment, index: int, scale: Value) -> list[ByGroup]:
    """The agents in each state at the start, by group. Those who are only counted are left out."""
    disease = program.diseases[index]
    counts = (env[count_node(index, state, disease.shape)] for state in range(len(disease.states)))
    return [x * (state not in disease.continuous) / scale for state, x in enumerate(counts)]


def whole_start(program: Program, env: Environment, key: Key | None, scale: Value = 1.0) -> list[list[ByGroup]]:
    """For each disease, the whole people in each state and group, with the derivative of the fractional ones.

    Args:
        program: The program.
        env: Each state's count at the start, and the whole size of each group.
        key: The words of the run's key, or None for a start that does not depend on luck.
        scale: The people that each agent stands for.
    """
    fractional = [_fractional(program, env, index, scale) for index in range(len(program.diseases))]
    people, scale = lax.stop_gradient((jax.tree.map(jnp.asarray, fractional), scale))
    raised, found = (
        [_with_seeds_raised(disease, x, scale) for disease, x in zip(program.diseases, people, strict=True)],
        [],
    )
    for index, disease in enumerate(program.diseases):
        by = {seeds.level: seeds.by for seeds in disease.seeding.seeds if seeds.axis is None}
        states = [i for i, x in enumerate(disease.initial) if x is not ZERO and i not in disease.continuous]
        states.sort(key=lambda state: (state not in disease.infected, state == 0, state))
        parts = [
            _with_rounded_total(f"{disease.name} {disease.states[x]}", raised[index][x], by.get(x, ()), key)
            for x in states
        ]
        if program.is_branching and program.agents is not None:
            taken = [_allocate(part, part.people, part.totals, program.added, key) for part in parts]
        else:
            if not disease.seeding.axes:
                sizes = jnp.round(lax.stop_gradient(evaluate(disease.sizes, env)) / scale)
            elif program.agents is None:
                sizes = _drawn_sizes(program, disease, sum(people[index]), sum(raised[index]), key)
            elif not index:
                # An agent has one group for all of its diseases, each of which has raised its own seeds.
                everyone = jnp.stack([sum(each) for each in raised]).max(0)
                sizes = _drawn_sizes(program, disease, sum(people[0]), everyone, key)
            taken = _allocate_in_turn(
                jnp.broadcast_to(sizes, disease.shape), parts[:-1], parts[-1].people, program.added, key
            )
        whole = dict(zip(states, taken, strict=True))
        found.append(
            [with_tangent_of(whole.get(i, jnp.zeros(disease.shape)), x) for i, x in enumerate(fractional[index])]
        )
    return found


def remark_on_seeds(program: Program, env: Environment, remarks: Remarks, scale: float, whom: str) -> None:
    """Say if rounding changes the seeds by over 1%, and refuse any that overflow. Each of `whom` is `scale` people."""
    for index, disease in enumerate(program.diseases):
        people = [np.asarray(each) for each in _fractional(program, env, index, scale)]
        sizes = np.sum(people, 0).sum(disease.seeding.axes, keepdims=True)
        has_capacity = sizes > 0
        if not program.is_branching and (has_capacity & (sizes < 1)).any():
            with jax.ensure_compile_time_eval():
                has_capacity = np.asarray(rounded(sizes, program.added)) > 0
        given, whole = dict[str, float](), dict[str, int]()
        # A disease that is tracked within another's groups has no states of its own.
        counted = {"", *(each.name for each in program.diseases)}
        for seeds in (
            x for x in disease.seeding.seeds if x.are_infected and (x.axis is None or x.disease not in counted)
        ):
            name, own = seeds.disease, _seeded_people(seeds, people)
            sums = _summed_to(own, seeds.by)
            wanted = _at_least_one(sums, scale)
            is_lost = _summed_to(own * has_capacity, seeds.by) == 0
            if (is_lost & (wanted >= 1)).any() or (is_lost.all() and sums.any()):
                refuse(
                    ValueError(
                        f"{name} is seeded in a group that is too small to have any {whom}. Merge it with another, "
                        f"or give more {whom}{', with n_agents=' * (program.agents is not None)}."
                    )
                )
            given[name] = given.get(name, 0.0) + float(sums.sum())
            whole[name] = whole.get(name, 0) + math.floor(wanted.sum() + 0.5 + NUDGE)
        for name, count in given.items():
            if abs(count - whole[name]) > 0.01 * count + 1e-9:
                remarks.caution(f"{name} starts with {count:.3g} infected {whom}, who are rounded to {whole[name]}")
