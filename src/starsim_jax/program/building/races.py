"""For the R0 of agents: dwell times that race, as the hazards that give the same stay and the same shares."""

import functools
import operator
from collections.abc import Sequence

import numpy as np

from ...model import families
from ..nodes import ONE, Node, operation, static, total
from ..program import Clock
from .dwells import scaled_distribution
from .variants import Variant

# Times in the shortest mean, evenly in their logarithm.
_TIMES = np.append(0, np.geomspace(1e-5, 1e3, 4000))
# Below this mean^2 / variance, a few stages of one pace cannot stand for a dwell time in a race.
_WIDE = 2


def raced(exits: Sequence[Variant]) -> dict[Variant, Clock]:
    """One stage for each of a state's dwell times, if they race and one is wide. Otherwise their own stages serve."""
    laws = {x: scaled_distribution(x.compiler, x.dwell) for x in exits if x.dwell is not None and not x.is_scripted}
    racers = {x: (law, scale) for x, (law, scale) in laws.items() if law and law.family is not families.Exponential}
    if len(racers) < 2 or any(
        x.branch or x.factor is not ONE or law.family.cdf is families.Family.cdf for x, (law, _) in racers.items()
    ):
        return {}
    context = exits[0].compiler.context
    ratios = [context.number(x.compiler.moment(law, "stages")) for x, (law, _) in racers.items()]
    if all(ratio is not None and ratio.min() >= _WIDE for ratio in ratios):
        return {}
    means = [scale * x.compiler.moment(law, "mean") for x, (law, scale) in racers.items()]
    unit = functools.reduce(lambda a, b: operation("minimum", a, b), means)

    def down(values: np.ndarray) -> Node:
        return static(values.reshape((-1,) + (1,) * context.groups.rank))

    def lasting(variant: Variant, times: np.ndarray) -> Node:
        law, scale = racers[variant]
        args, limits = variant.compiler.arguments(law), down(times) * unit / scale
        shape = np.broadcast_shapes(limits.shape, () if law.family is families.Choice else total(args).shape)
        return operation("beyond", limits, *args, data=(law.family, law.names), shape=shape)

    def summed(values: Node) -> Node:
        return values.sum([0]).reshape(values.shape[1:])

    # A negative time ends at once.
    before = {x: operation("where", down(_TIMES[:-1]), lasting(x, _TIMES[:-1]), ONE) for x in racers}
    after = {x: lasting(x, _TIMES[1:]) for x in racers}
    during = {x: (before[x] + after[x]) * static(0.5) for x in racers}
    stay = unit * summed(functools.reduce(operator.mul, during.values(), down(np.diff(_TIMES))))
    wins = {
        x: summed(functools.reduce(operator.mul, (during[y] for y in racers if y is not x), before[x] - after[x]))
        for x in racers
    }
    return {x: Clock(x.compiler.slot.owner, 1, wins[x] / stay) for x in racers}
