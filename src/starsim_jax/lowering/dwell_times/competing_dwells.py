"""Dwell times that race: whether Erlang stages give each its share, and their hazards in the R0 of agents."""

import functools
import operator
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ...model import families
from ...program.dwell_times.masses import with_cdf
from ...program.dynamics import acts_on
from ...program.nodes import ONE, ZERO, Node, operation, static, total
from ...program.program import EVERYONE, DiseaseLayout, ErlangChain, Flow
from ..context import Context
from ..transitions.destinations import STAY
from ..transitions.variants import Variant
from .erlang_mixtures import whole_stages
from .erlang_stages import scaled_distribution
from .race_moments import Moment, is_timed, moments_of

# Times in the shortest mean, evenly in their logarithm. A constant hazard acts at the centre of each run of them.
_RUNS, _IN_RUN = 250, 16
_TIMES = np.append(0, np.geomspace(1e-5, 1e3, _RUNS * _IN_RUN))
# Below this mean^2 / variance, a few stages of one rate cannot stand for a dwell time in a race.
_WIDE = 2
# The error allowed in a chance of winning: a share of itself, and a share of everyone.
_RELATIVE, _ABSOLUTE = 0.01, 2e-4


class Racer(NamedTuple):
    """A dwell time, which is `scale` times a draw, and passes at `speed`."""

    family: type[families.Family]
    names: tuple[str, ...]
    args: tuple[Node, ...]
    scale: Node
    mean: Node
    ratio: Node
    speed: Node = ONE


def erlang_racer(mean: Node, stages: Node) -> Racer:
    return Racer(families.Gamma, ("mean", "shape"), (mean, stages), ONE, mean, stages)


def _racers(exits: Sequence[Variant]) -> dict[Variant, Racer]:
    """The exits that remember how long a person has waited."""
    found = {}
    for each in (each for each in exits if each.dwell is not None and not each.is_scripted):
        assert each.dwell is not None
        compiler, (dist, scale) = each.compiler, scaled_distribution(each.compiler, each.dwell)
        if dist is None and (each.stages or 1) > 1:
            found[each] = erlang_racer(scale, static(float(each.stages or 1)))
        elif dist is not None and dist.family is not families.Exponential:
            mean, ratio = scale * compiler.moment(dist, "mean"), compiler.moment(dist, "stages")
            found[each] = Racer(with_cdf(dist.family), dist.names, tuple(compiler.arguments(dist)), scale, mean, ratio)
    return found


def fields_of(racers: Mapping[Variant, Racer]) -> list[list[Variant]]:
    """Those that race each other: a branch meets every exit that is not one."""
    common = [each for each in racers if not each.branch]
    return [[*common, each] for each in racers if each.branch] or [common]


def shortest_mean(racers: Sequence[Racer]) -> Node:
    return functools.reduce(lambda a, b: operation("minimum", a, b), (each.mean for each in racers))


def survival(racer: Racer, times: Node, unit: Node) -> Node:
    """The share that lasts beyond each of these multiples of `unit`."""
    limits = times * (unit * racer.speed / racer.scale)
    shape = np.broadcast_shapes(limits.shape, () if racer.family is families.Choice else total(racer.args).shape)
    beyond = operation("beyond", limits, *racer.args, data=(racer.family, racer.names), shape=shape)
    # A negative time ends as soon as the clock runs.
    return operation("where", limits, beyond, ONE)


def _outcome(racers: Sequence[Racer], hazard: Node, rank: int) -> tuple[Node, list[Node]]:
    """The mean stay, and each one's chance of ending it, where a constant hazard races too."""
    unit = shortest_mean(racers)

    def down(values: Float[np.ndarray, "points"]) -> Node:
        return static(values.reshape((_RUNS, _IN_RUN) + (1,) * rank))

    def surviving(masses: Node) -> Node:
        if hazard is not ZERO:
            centres = (masses * down((_TIMES[1:] + _TIMES[:-1]) / 2)).sum([1]) / (masses.sum([1]) + static(1e-15))
            masses = masses.sum([1]) * operation("exp", ZERO - hazard * (unit * operation("not_negative", centres)))
        return masses.sum([0, 1]).reshape(masses.shape[2:])

    ends = [(survival(each, down(_TIMES[:-1]), unit), survival(each, down(_TIMES[1:]), unit)) for each in racers]
    during = [(before + after) * static(0.5) for before, after in ends]
    wins = [
        surviving(functools.reduce(operator.mul, during[:i] + during[i + 1 :], before - after))
        for i, (before, after) in enumerate(ends)
    ]
    return unit * surviving(functools.reduce(operator.mul, during, down(np.diff(_TIMES)))), wins


def dists_and_stages(context: Context, exits: Sequence[Variant]) -> tuple[dict[Variant, Racer], dict[Variant, Racer]]:
    """A state's dwell times, if there are several; and the Erlang stages of those for which they are not exact."""
    if sum(each.dwell is not None for each in exits) < 2 or context.scenario.exact_dwells:
        return {}, {}
    true, staged = _racers(exits), {}
    for each, racer in true.items():
        if each.stages:
            true[each] = erlang_racer(racer.mean, static(float(each.stages)))
        elif racer.family not in (families.Constant, families.Erlang):
            ratio = context.number(racer.ratio)
            if ratio is None or racer.family is not families.Gamma or not np.allclose(ratio, whole_stages(ratio)):
                staged[each] = racer if ratio is None else erlang_racer(racer.mean, static(whole_stages(ratio)))
    return true, staged


def misjudged(context: Context, exits: Sequence[Variant]) -> set[Variant]:
    """The dwell times of races whose winners Erlang stages would get wrong. A rare winner depends on the tails."""
    (true, staged), found = dists_and_stages(context, exits), set[Variant]()

    def shares(dists: Mapping[Variant, Racer], field: list[Variant], moments: Sequence[Moment]) -> np.ndarray | None:
        # Exits for different groups never meet. One whose speed reads the counts may meet any other.
        racers = [dists[x]._replace(speed=x.factor if moments or not is_timed(x.factor) else ONE) for x in field]
        wins = operation("stack", *_outcome(racers, ZERO, context.groups.rank)[1])
        return context.number(operation("stack", *(moment.held(wins) for moment in moments)) if moments else wins)

    for field in (each for each in fields_of(true) if len(each) > 1 and not staged.keys().isdisjoint(each)):
        moments = moments_of(context, [x.factor / true[x].mean for x in field])
        wanted, made = shares(true, field, moments), shares(true | staged, field, moments)
        if wanted is None or made is None or np.any(abs(made - wanted) > _RELATIVE * wanted + _ABSOLUTE):
            found |= staged.keys() & field
    return found


def wide_race(exits: Sequence[Variant], chains: Mapping[Variant, object]) -> dict[Variant, Racer]:
    """For agents: a state's dwell times, if one is wide and is raced or modified. Otherwise their own stages serve."""
    racers, context = _racers(exits), exits[0].compiler.context
    is_modified = any(x.factor is not ONE and isinstance(y := chains[x], ErlangChain) and y.conveyor for x in racers)
    if not (is_modified or any(len(each) > 1 for each in fields_of(racers))):
        return {}
    if any(x.extra is not ZERO or any(end.dest == STAY for end in x.ends) for x in racers):
        return {}
    if all((ratio := context.number(each.ratio)) is not None and ratio.min() >= _WIDE for each in racers.values()):
        return {}
    return {variant: racer._replace(speed=variant.factor) for variant, racer in racers.items()}


def with_races(
    flows: Sequence[Flow],
    diseases: Sequence[DiseaseLayout],
    races: Sequence[Mapping[Variant, Racer]],
    made: Mapping[Variant, Sequence[int | None]],
) -> tuple[Flow, ...]:
    """The flows, with each racer's as the hazard that gives the same stay and the same shares. `made` are its own."""
    result = list(flows)
    for race in races:
        own = {i: (x, end) for x in race for i, end in zip(made[x], x.ends, strict=True) if i is not None}
        index = next(iter(race)).compiler.disease_index
        disease, parts = diseases[index], {i: list[Flow]() for i in own}
        exits = [
            flow
            for i, flow in enumerate(flows)
            if i not in own and flow.disease_index == index and flow.timing == "hazard" and flow.dest != EVERYONE
        ]
        for block in sorted({block for i in own for block in acts_on(flows[i], disease)}):
            inside = [i for i in own if block in acts_on(flows[i], disease)]
            field = list(dict.fromkeys(own[i][0] for i in inside))
            hazard = total(flow.rate for flow in exits if block in acts_on(flow, disease))
            stay, wins = _outcome([race[each] for each in field], hazard, len(disease.shape))
            for i in inside:
                rate = wins[field.index(own[i][0])] / stay * own[i][1].share
                is_split = len(acts_on(flows[i], disease)) > 1
                parts[i].append(replace(flows[i], rate=rate, block=block if is_split else flows[i].block))
        for i, (first, *others) in parts.items():
            result[i] = first
            result += others
    return tuple(result)
