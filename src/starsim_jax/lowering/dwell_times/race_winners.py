"""Small changes to the rates of racing stages, which give each dwell time its true chance of winning.

A rare winner comes from the tails, where stages are least like the distribution. Its chance is also very sensitive to
its stage rate, so a change of under 1% in that makes up for several percent.
"""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...errors import CapabilityError, refuse, use_of_earlier_work
from ...model import families
from ...program.dwell_times.race_stage_rates import TIMES
from ...program.nodes import ONE, ZERO, Node, operation, static, total
from ...program.notes import NeedsAgentsError, Reason
from ...program.program import ErlangChain
from ..context import Context
from ..transitions.destinations import STAY
from ..transitions.variants import Variant
from .competing_dwells import Racer, dists_and_stages, erlang_racer, fields_of, shortest_mean, survival
from .erlang_mixtures import Component
from .race_moments import Moment, is_timed, moments_of, weights_of

Dwell = ErlangChain | list[Component]
# The most that a log rate is changed.
_MOST_CHANGE = 0.5
# Where a speed reads the counts, the race is solved at these ratios of the means. Only long tails reach the far ones.
_FAR = np.array([5, 6, 7, 8, 10])
_LOG_SPEEDS = np.concatenate([-_FAR[::-1], np.linspace(-4, 4, 25), _FAR]) * np.log(2)
_TINY = static(1e-12)
_INSTEAD = "ask for them by name, with stages="


def with_true_winners(context: Context, exits: Sequence[Variant], dwells: dict[Variant, Dwell]) -> dict[Variant, Dwell]:
    """The stages of one state's dwell times, at the rates that make their races end as the distributions' would."""
    true, inexact = dists_and_stages(context, exits)
    fields = [x for x in fields_of(true) if len(x) > 1 and not inexact.keys().isdisjoint(x)]
    # A change of rate is harmless only where it ends the stay. So an exact chain keeps its rate if it also runs in a
    # race that needs no change, in a branch with no race, or beside a dwell time after which people may stay.
    kept = {x for field in fields_of(true) if field not in fields for x in field}
    kept |= {x for field in fields if any(map(_may_stay, field)) for x in field if x not in inexact}
    if any(x.branch and x not in true for x in exits):
        kept |= {x for x in true if not x.branch and x not in inexact}
    found = [_changes(context, {x: true[x] for x in field}, dwells, kept) for field in fields]
    found = [each for each in found if each]
    changes: dict[Variant, Node] = {}
    for own in found:
        # Only ratios of rates matter, so each branch follows the one change that the exits common to all can have.
        common = {x: _mean([each[x] for each in found]) for x in own if not x.branch}
        offset = _mean([common[x] - own[x] for x in common]) if len(found) > 1 else ZERO
        changes |= common | {x: change + offset for x, change in own.items() if x.branch}
    return dwells | {x: _faster(dwells[x], operation("exp", change)) for x, change in changes.items()}


def _may_stay(variant: Variant) -> bool:
    return any(end.dest == STAY for end in variant.ends)


def _mean(nodes: Sequence[Node]) -> Node:
    return total(nodes) / static(float(len(nodes)))


def _faster(dwell: Dwell, factor: Node) -> Dwell:
    if isinstance(dwell, list):
        return [each._replace(chain=replace(each.chain, stage_rate=each.chain.stage_rate * factor)) for each in dwell]
    return replace(dwell, stage_rate=dwell.stage_rate * factor)


def _is_conveyor(dwell: Dwell) -> bool:
    return isinstance(dwell, ErlangChain) and dwell.conveyor is not None


def _changes(
    context: Context, field: Mapping[Variant, Racer], dwells: Mapping[Variant, Dwell], kept: set[Variant]
) -> dict[Variant, Node]:
    """The change in the log stage rate of each that has stages. A conveyor, and any of `kept`, have none."""
    fixed = tuple(i for i, x in enumerate(field) if _is_conveyor(dwells[x]) or x in kept)
    if moments := moments_of(context, [x.factor / racer.mean for x, racer in field.items()]):
        changes = _at_moments(context, field, dwells, fixed, moments)
    else:
        changes = _by_relative_speed(context, field, dwells, fixed)
    return {x: change for x, change in zip(field, changes, strict=False) if not _is_conveyor(dwells[x])}


def _at_moments(
    context: Context,
    field: Mapping[Variant, Racer],
    dwells: Mapping[Variant, Dwell],
    fixed: tuple[int, ...],
    moments: Sequence[Moment],
) -> list[Node]:
    """Where speeds change in time, the changes are found at a few moments, and follow the nearest of those."""
    curves = _curves({x: racer._replace(speed=x.factor) for x, racer in field.items()}, dwells, context.groups.rank)
    found = []
    for moment in moments:
        *own, error = (_by_group(each) for each in _solved(moment.held(curves), fixed))
        found.append(own)
        _require_close(context, list(field), error)
    speeds = [x.factor / racer.mean for x, racer in field.items()]
    weights = weights_of(moments, speeds) if len(moments) > 1 else [ONE]
    return [total(x * weight for x, weight in zip(each, weights, strict=True)) for each in zip(*found, strict=True)]


def _by_relative_speed(
    context: Context, field: Mapping[Variant, Racer], dwells: Mapping[Variant, Dwell], fixed: tuple[int, ...]
) -> list[Node]:
    """Speeds that read the counts are not known beforehand, so the changes are tabulated, and read as the run goes."""
    varying = [x.factor if is_timed(x.factor) else ONE for x in field]
    first, *others = dict.fromkeys(varying)
    if len(others) > 1 or any(is_timed(node) for racer in field.values() for node in (racer.mean, racer.ratio)):
        _refuse_stages(list(field), "as it follows the counts in this way")
        return []
    racers = {x: racer._replace(speed=ONE if is_timed(x.factor) else x.factor) for x, racer in field.items()}
    side = dict(zip(field, varying, strict=True))
    # The table's middle is the even race, in which each side's shortest mean is the same.
    means = {
        factor: shortest_mean([_at_its_speed(racers[x]) for x in field if side[x] is factor])
        for factor in (first, *others)
    }
    unit = shortest_mean(list(racers.values()))
    racers = {x: racer._replace(speed=racer.speed * means[side[x]] / unit) for x, racer in racers.items()}
    curves = _curves(racers, dwells, context.groups.rank)
    logs = np.outer([each is first for each in varying] * 2, _LOG_SPEEDS if others else 0.0)
    curves = operation("at_speeds", curves, static(logs), shape=(*curves.shape[:2], logs.shape[1], *curves.shape[2:]))
    ratio = first * (means[others[0]] / means[first]) / operation("maximum", others[0], _TINY) if others else ONE
    *changes, error = (_interpolated(each, ratio) for each in _solved(curves, fixed))
    # The ramps add up to a hair under 0 where there is no error.
    _require_close(context, list(field), operation("maximum", error, ZERO))
    return changes


def _at_its_speed(racer: Racer) -> Racer:
    return racer._replace(mean=racer.mean / operation("maximum", racer.speed, _TINY))


def _interpolated(table: Node, ratio: Node) -> Node:
    """A table by `_LOG_SPEEDS`, at a ratio of speeds. It is a sum of ramps, which every solver can evaluate."""
    rows = [_by_group(operation("take", table, ZERO, data=i)) for i in range(table.shape[0])]
    at = operation("log", operation("maximum", ratio, static(np.exp(_LOG_SPEEDS[0]))))
    slopes = [(b - a) / static(gap) for a, b, gap in zip(rows, rows[1:], np.diff(_LOG_SPEEDS), strict=False)]
    bends = [b - a for a, b in itertools.pairwise([ZERO, *slopes, ZERO])] if slopes else []
    ramps = (operation("maximum", at - static(knot), ZERO) for knot in _LOG_SPEEDS)
    return rows[0] + total(bend * ramp for bend, ramp in zip(bends, ramps, strict=False))


def _curves(racers: Mapping[Variant, Racer], dwells: Mapping[Variant, Dwell], rank: int) -> Node:
    """The share that lasts beyond each of `TIMES`: for each distribution, and then for its stages."""
    times, unit = static(TIMES.reshape((-1,) + (1,) * rank)), shortest_mean(list(racers.values()))

    def staged(variant: Variant) -> Node:
        dwell, racer = dwells[variant], racers[variant]
        if _is_conveyor(dwell):
            return survival(racer, times, unit)
        chains = [(x.share, x.chain) for x in dwell] if isinstance(dwell, list) else [(ONE, dwell)]
        return total(share * survival(_racer(x)._replace(speed=racer.speed), times, unit) for share, x in chains)

    return operation("stack", *(survival(x, times, unit) for x in racers.values()), *map(staged, racers))


def _solved(curves: Node, fixed: tuple[int, ...]) -> list[Node]:
    """Each racer's change, and then the error that is left."""
    rows = curves.shape[0] // 2 + 1
    table = operation("race_stage_rates", curves, data=(fixed, _MOST_CHANGE), shape=(rows, *curves.shape[2:]))
    return [operation("take", table, ZERO, data=i) for i in range(rows)]


def _by_group(node: Node) -> Node:
    return node.reshape(node.shape if np.prod(node.shape) > 1 else ())


def _racer(chain: ErlangChain) -> Racer:
    stages = static(float(chain.stages)) - (chain.first or ZERO)
    racer = erlang_racer(stages / chain.stage_rate, stages)
    return racer._replace(family=families.Exponential, names=("mean",), args=(racer.mean,)) if stages is ONE else racer


def _what_fails(field: Sequence[Variant]) -> str:
    return f"Stages cannot give {' and '.join(each.label for each in field)} their chances in their race"


def _require_close(context: Context, field: Sequence[Variant], error: Node) -> None:
    declared = context.number(error)
    if declared is None or not declared.max() > 1:
        problem = f"at these values, by {{}} times the error allowed. Use solver='abm', or {_INSTEAD}."
        context.require(error, f"{_what_fails(field)} {problem}", high=1.0)
    else:
        _refuse_stages(field)


def _refuse_stages(field: Sequence[Variant], why: str = "") -> None:
    text = f"{_what_fails(field)} {why}".rstrip()
    if use_of_earlier_work() is None:
        raise NeedsAgentsError(Reason(f"dwell time: {field[0].compiler.slot.owner}", text, _INSTEAD))
    refuse(CapabilityError(f"{text}. Use solver='abm', or {_INSTEAD}."))
