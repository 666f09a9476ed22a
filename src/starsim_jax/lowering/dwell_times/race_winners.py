"""Small changes to the rates of racing stages, which give each dwell time its true chance of winning.

A rare winner comes from the tails, where stages are least like the distribution. Its chance is also very sensitive to
its stage rate, so a change of under 1% in that makes up for several percent.
"""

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
from .race_moments import is_timed, moments_of, weights_of

Dwell = ErlangChain | list[Component]
# The most that a log rate is changed; and the same if the counts will change the race from the one tested.
_MOST_CHANGE, _MOST_IF_UNKNOWN = 0.5, 0.02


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
    """The change in the log stage rate of each that has stages. A conveyor, and any of `kept`, have none.

    Where speeds change in time, the changes are found at a few moments, and follow the nearest of those.
    """
    speeds = [x.factor / racer.mean for x, racer in field.items()]
    moments = moments_of(context, speeds)
    # Speeds that read the counts are not known beforehand.
    if not moments and any(is_timed(node) for racer in field.values() for node in (racer.mean, racer.ratio)):
        return {}
    racers = {
        x: racer._replace(speed=x.factor if moments or not is_timed(x.factor) else ONE) for x, racer in field.items()
    }
    times = static(TIMES.reshape((-1,) + (1,) * context.groups.rank))
    unit = shortest_mean(list(racers.values()))

    def staged(variant: Variant) -> Node:
        dwell, racer = dwells[variant], racers[variant]
        if _is_conveyor(dwell):
            return survival(racer, times, unit)
        chains = [(x.share, x.chain) for x in dwell] if isinstance(dwell, list) else [(ONE, dwell)]
        return total(share * survival(_racer(x)._replace(speed=racer.speed), times, unit) for share, x in chains)

    curves = operation("stack", *(survival(x, times, unit) for x in racers.values()), *map(staged, racers))
    fixed = tuple(i for i, x in enumerate(racers) if _is_conveyor(dwells[x]) or x in kept)
    groups = curves.shape[2:] if np.prod(curves.shape[2:]) > 1 else ()
    data, found = (fixed, _MOST_CHANGE if moments else _MOST_IF_UNKNOWN), []
    for held in [moment.held(curves) for moment in moments] or [curves]:
        table = operation("race_stage_rates", held, data=data, shape=(len(racers) + 1, *curves.shape[2:]))
        *own, error = (operation("take", table, ZERO, data=i).reshape(groups) for i in range(len(racers) + 1))
        found.append(own)
        if moments:
            _require_close(context, list(racers), error)
    weights = weights_of(moments, speeds) if len(moments) > 1 else [ONE]
    changes = [total(x * weight for x, weight in zip(each, weights, strict=True)) for each in zip(*found, strict=True)]
    return {x: change for x, change in zip(racers, changes, strict=True) if not _is_conveyor(dwells[x])}


def _racer(chain: ErlangChain) -> Racer:
    stages = static(float(chain.stages)) - (chain.first or ZERO)
    racer = erlang_racer(stages / chain.stage_rate, stages)
    return racer._replace(family=families.Exponential, names=("mean",), args=(racer.mean,)) if stages is ONE else racer


def _require_close(context: Context, field: Sequence[Variant], error: Node) -> None:
    names = " and ".join(each.label for each in field)
    text, instead = f"Stages cannot give {names} their chances in their race", "ask for them by name, with stages="
    declared = context.number(error)
    if declared is None or not declared.max() > 1:
        problem = f"{text} at these values, by {{}} times the error allowed. Use solver='abm', or {instead}."
        context.require(error, problem, high=1.0)
    elif use_of_earlier_work() is None:
        raise NeedsAgentsError(Reason(f"dwell time: {field[0].compiler.slot.owner}", text, instead))
    else:
        refuse(CapabilityError(f"{text}. Use solver='abm', or {instead}."))
