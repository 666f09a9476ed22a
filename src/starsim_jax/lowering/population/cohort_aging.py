"""Aging by cohorts: people leave an age group when they reach its upper age, and not at a constant rate.

Each group is divided by time of birth, along a hidden dimension. Nobody changes cohort, so errors do not add up over a
life. Aging is still a flow, whose rate is the hazard at which a cohort is crossing its group's upper age at that time.
Crossing is even over a cohort's span, with edges smoothed so that the rate is bounded and the total flow has no ripple.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from jaxtyping import Shaped

from ...errors import CapabilityError, refuse
from ...model.dimensions import Dimension
from ...program.leaves import count_node, flow_node
from ...program.nodes import ONE, TIME, ZERO, Node, evaluate, operation, piece, static, substituted, walk
from ...program.program import DiseaseLayout, Flow, Program
from ...program.reproduction.time_by_age import AGING
from ..context import Context
from ..survey.added_dimensions import COHORT

# A factor of 1 that marks an inflow as births, who join the newest cohort. Other arrivals are of any age in a group.
NEWBORN = operation("beside", ONE, ZERO)
# A cohort spans this share of the narrowest group, and at most so many years, unless that would take too many.
_SHARE_OF_GROUP, _LONGEST, _MOST_COHORTS = 1 / 16, 1.0, 256
# In spans of a cohort: one over the scale of its edges, and the margin beyond which nobody is left in it.
_SHARPNESS, _MARGIN = 6.0, 3
_SPARE = 2 * _MARGIN + 3
_NOBODY = 1e-6


def _clipped(value: Node, low: float, high: float) -> Node:
    return operation("minimum", operation("maximum", value, static(low)), static(high))


def _logistic(value: Node) -> Node:
    return ONE / (ONE + operation("exp", _clipped(value * static(-_SHARPNESS), -40.0, 40.0)))


def _not_crossed(left: Node) -> Node:
    """The share of a cohort below an age that its youngest reach in `left` spans."""
    return operation("log1p", _logistic(left - ONE) * static(math.expm1(_SHARPNESS))) * static(1 / _SHARPNESS)


def _crossing(left: Node) -> Node:
    """The derivative of `_not_crossed`."""
    return _logistic(left) * _logistic(ONE - left) * static(-math.expm1(-_SHARPNESS))


class _Cohorts:
    """Cohort b is born from b to b + 1 spans after the start. Times and ages are in spans.

    In a long run it has level b of the dimension, modulo its size. A run shorter than the widest group needs fewer:
    each group counts from its own `oldest` cohort, and its last level holds all who will not leave in time.
    """

    def __init__(self, program: Program, axis: int, age: int) -> None:
        self.axis, self.age, self.rank, timeline = axis, age, len(program.dimensions), program.timeline
        bounds = np.array(program.dimensions[age].levels, float) * timeline.year
        widths, length = np.diff(bounds), timeline.dt * timeline.steps
        self.wraps, needed = length > widths.max(), min(length, widths.max())
        self.span = max(
            min(widths.min() * _SHARE_OF_GROUP, _LONGEST * timeline.year), needed / (_MOST_COHORTS - _SPARE)
        )
        self.size, self.start = math.ceil(needed / self.span - 1e-9) + _SPARE, timeline.start
        self.births = math.ceil(length / self.span - 1e-9)
        # The last group has no upper age. Its cohorts are never read.
        self.widths = np.append(widths, widths[-1]) / self.span
        self.uppers = np.cumsum(self.widths)
        self.oldest = np.zeros(len(bounds), int) if self.wraps else -np.ceil(self.uppers + _MARGIN + 1).astype(int)
        self.levels, self.is_bounded = np.arange(self.size), self._along(age, np.arange(len(bounds)) < len(widths))

    def _along(self, axis: int, values: Shaped[np.ndarray, "levels"]) -> Node:
        return static(values.astype(float).reshape([-1 if each == axis else 1 for each in range(self.rank)]))

    def at_level(self, level: int) -> Node:
        return self._along(self.axis, self.levels == level)

    def _left(self) -> Node:
        """The time until the youngest of each cohort in each group reach its upper age."""
        at_start = self._along(self.axis, self.levels + 1) + self._along(self.age, self.oldest + self.uppers)
        left = at_start - (TIME - static(self.start)) * static(1 / self.span)
        turns = operation("floor", (left + static(float(_MARGIN))) * static(1 / self.size))
        return left - turns * static(float(self.size)) if self.wraps else left

    def hazard(self) -> Node:
        left = self._left()
        inside = operation("not_negative", _not_crossed(left) - _not_crossed(left - self._along(self.age, self.widths)))
        fastest = self._along(self.age, _SHARPNESS + 1 / self.widths)
        hazard = operation("minimum", _crossing(left) / (inside + static(_NOBODY)), fastest)
        return hazard * (self.is_bounded * static(1 / self.span))

    def evenly(self) -> Node:
        """The shares by cohort of people whose ages are even within their group."""
        left, widths = self._left(), self._along(self.age, self.widths)
        is_youngest = self._along(self.age, np.arange(len(self.widths)) == 0)
        too_young = operation("where", is_youngest, _clipped(left - widths, 0.0, 1.0), _not_crossed(left - widths))
        shares = operation("not_negative", _not_crossed(left) - too_young) / widths
        shares += operation("not_negative", ONE - shares.sum([self.axis])) * self.at_level(self.size - 1)
        return shares / shares.sum([self.axis])

    def newest(self) -> Node:
        born = np.arange(self.births) - self.oldest[0]
        levels = born % self.size if self.wraps else np.minimum(born, self.size - 1)
        if levels.min() == levels.max():
            return self.at_level(levels[0])
        table = static(np.eye(self.size)[levels].reshape(-1, *self.at_level(0).shape))
        return operation("take", table, piece(static(self.start + self.span * np.arange(1, self.births))), data=0)

    def aged(self, flow: Flow) -> Iterator[Flow]:
        """One flow for each way in which the next group numbers its cohorts."""
        hazard, gaps = self.hazard(), np.minimum(-np.diff(self.oldest), self.size)
        if self.wraps:
            yield replace(flow, rate=hazard)
            return
        # Each flow is one even shift, or goes to one level, since a mix of the two is slow to compile.
        gaps, last = np.append(gaps, self.size), self.size - 1
        is_kept = operation(
            "at_least", static(last - 0.5), self._along(self.axis, self.levels) + self._along(self.age, gaps)
        )
        yield replace(flow, rate=hazard * (ONE - is_kept), shift=(*flow.shift, (self.axis, (last,) * self.size)))
        for number, gap in enumerate(np.unique(gaps[gaps < last]), 1):
            levels = tuple(np.where(self.levels + gap < last, self.levels + gap, self.levels).tolist())
            rate = hazard * (is_kept * self._along(self.age, gaps == gap))
            yield replace(flow, rate=rate, shift=(*flow.shift, (self.axis, levels)), name=flow.name + "'" * number)


def with_cohorts(program: Program, context: Context) -> Program:
    """The program with its hidden dimension divided into cohorts, in each disease that has ages."""
    axis = context.groups.added[COHORT]
    age = next(index for index, dimension in enumerate(program.dimensions) if dimension.is_age)
    if len(program.dimensions[age]) == 1:
        return program
    for flow in program.flows:
        if age in dict(flow.shift) and not (flow.name == AGING and flow.is_common):
            problem = f"{flow.event} moves people to another age group, so they would have no age within it."
            refuse(CapabilityError(f"{problem} Use aging=True, or solver='abm'."))
            return program
    cohorts, year = _Cohorts(program, axis, age), program.timeline.year
    if cohorts.widths.min() < 0.25 / _SHARE_OF_GROUP:
        context.remarks.approximate(
            f"ages are followed to within {cohorts.span / year:.2g} years, which is coarse for an age group of "
            f"{cohorts.widths.min() * cohorts.span / year:.2g} years"
        )
    if program.births:
        # Children are added at the end of a step, all to one cohort.
        context.inner.at_most(cohorts.span / 2)
    first, evenly, newest = cohorts.at_level(0), cohorts.evenly(), cohorts.newest()
    at_start = static(evaluate(evenly, {TIME: np.array(cohorts.start)}))
    aging = {index for index, disease in enumerate(program.diseases) if age in disease.axes}

    def widened(disease: DiseaseLayout) -> DiseaseLayout:
        initial = (
            x if x is ZERO else x * (first if i in disease.environmental else at_start)
            for i, x in enumerate(disease.initial)
        )
        shape = tuple(cohorts.size if each == axis else size for each, size in enumerate(disease.shape))
        axes = tuple(sorted({*disease.axes, axis}))
        return replace(disease, shape=shape, axes=axes, sizes=disease.sizes * at_start, initial=tuple(initial))

    diseases = tuple(widened(x) if i in aging else x for i, x in enumerate(program.diseases))
    flows, replacements = list(program.flows), dict[Node, Node]()
    for index in aging:
        old, new = program.diseases[index].shape, diseases[index].shape
        for state in range(len(diseases[index].states)):
            replacements[count_node(index, state, old)] = count_node(index, state, new).sum([axis])
        for number, flow in ((i, x) for i, x in enumerate(program.flows) if x.disease_index == index):
            replacements[flow_node(number, old)] = flow_node(number, new).sum([axis])
            if flow.name == AGING and flow.is_common:
                flows[number], *others = cohorts.aged(flow)
                flows += others
            elif flow.source is None and not any(number in x for each in program.births for x in each.flows):
                is_born = NEWBORN in walk([flow.rate])
                shares = first if flow.dest in diseases[index].environmental else newest if is_born else evenly
                flows[number] = replace(flow, rate=flow.rate * shares)
    births = (
        replace(each, weights=tuple(x * newest if i in aging else x for i, x in enumerate(each.weights)))
        for each in program.births
    )
    divided = replace(
        program,
        dimensions=tuple(
            Dimension(x.name, tuple(range(cohorts.size))) if i == axis else x for i, x in enumerate(program.dimensions)
        ),
        diseases=diseases,
        flows=tuple(flows),
        births=tuple(births),
        updates=tuple((i, state, x * first if i in aging else x) for i, state, x in program.updates),
    )
    return substituted(divided, replacements)
