"""A race between dwell times whose speeds change in time, as a few moments of the run at which they are constant."""

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from ...program.nodes import TIME, Node, operation, static, total, walk
from ..context import Context

# So many moments at most are chosen, from so many times, until all are this close to one in their log speeds.
_MOST_MOMENTS, _SAMPLES, _CLOSE = 6, 48, 0.05
# A share of the speed below which a dwell time is as good as stopped.
_STOPPED = 1e-3


class Moment(NamedTuple):
    """A time, with every trigger either on or off."""

    time: float
    is_on: bool

    def held(self, node: Node) -> Node:
        """A node as it is at this moment, and without its noise."""

        @functools.cache
        def rebuilt(each: Node) -> Node:
            if each is TIME:
                return static(self.time)
            if each.op in ("switch", "noise"):
                return static(np.full(each.shape, float(self.is_on or each.op == "noise")))
            if each.op == "piece":
                return operation("passed", rebuilt(each.args[0]), static(self.time))
            return operation(each.op, *map(rebuilt, each.args), data=each.data, shape=each.shape) if each.args else each

        return rebuilt(node) if is_timed(node) else node


def is_timed(node: Node) -> bool:
    return bool(node.varies) or any(each.operation.is_set_in_run for each in walk([node]))


def moments_of(context: Context, speeds: Sequence[Node]) -> list[Moment]:
    """The moments at which these speeds are most unlike. There are none if they read more than time and triggers."""
    candidates = _candidates(context, speeds)
    if any(is_timed(candidates[0].held(each)) for each in speeds):
        return []
    if len(candidates) == 1:
        return candidates
    # A modifier that is declared to multiply by 1 may be swept, so other values are tried too.
    draw, env = np.random.default_rng(0).uniform, context.env()
    others = {x: env[x] * draw(0.5, 0.9, x.shape) + 0.05 for x in walk(speeds) if x.op == "par" and x in env}
    dates = {x for piece in walk(speeds) if piece.op == "piece" for x in walk(piece.args)}
    trials = [{}, {x: value for x, value in others.items() if x not in dates}]
    position = operation("stack", *_position(speeds))
    found = [[context.number(moment.held(position), each) for each in trials] for moment in candidates]
    if any(x is None for row in found for x in row):
        return [candidates[i] for i in np.unique(np.linspace(0, len(candidates) - 1, _MOST_MOMENTS).astype(int))]
    return [candidates[i] for i in _farthest_apart(np.nan_to_num(np.array(found).reshape(len(found), -1)))]


def weights_of(moments: Sequence[Moment], speeds: Sequence[Node]) -> list[Node]:
    """How near the speeds are to those of each moment, as the run goes. These add up to 1."""
    position, nearness = _position(speeds), []
    for moment in moments:
        gaps = [x - moment.held(x) for x in position]
        nearness.append(static(1.0) / (total(x * x for x in gaps) + static(1e-8)))
    return [each / total(nearness) for each in nearness]


def _position(speeds: Sequence[Node]) -> list[Node]:
    """The log of each one's share of the speeds, since only their ratios decide a race."""
    return [operation("log", each.share_of(total(speeds)) + static(_STOPPED)) for each in speeds]


def _candidates(context: Context, speeds: Iterable[Node]) -> list[Moment]:
    nodes, start, stop = list(walk(speeds)), context.timeline.start, context.timeline.stop
    jumps = [x for each in nodes if each.op == "piece" and (x := context.number(each.args[0])) is not None]
    ends = np.unique(np.clip(np.concatenate([[start, stop], *map(np.ravel, jumps)]), start, stop))
    times = ((ends[:-1] + ends[1:]) / 2)[:: len(ends) // (2 * _SAMPLES) + 1]
    if TIME in nodes or len(jumps) < sum(each.op == "piece" for each in nodes):
        times = np.union1d(times, np.linspace(start, stop, _SAMPLES))
    states = (False, True) if any(each.op == "switch" for each in nodes) else (False,)
    return [Moment(float(time), is_on) for is_on, time in itertools.product(states, times)]


def _farthest_apart(points: Float[np.ndarray, "moments values"]) -> list[int]:
    chosen = [0]
    while len(chosen) < _MOST_MOMENTS:
        distances = np.min([abs(points - points[i]).max(1) for i in chosen], 0)
        if distances.max() <= _CLOSE:
            break
        chosen.append(int(distances.argmax()))
    return chosen
