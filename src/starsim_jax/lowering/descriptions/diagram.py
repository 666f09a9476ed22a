"""A disease as a picture: its states from left to right, its transitions, and what drives infection."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float

from ...io.display import shown_once
from ...model.transitions import Count, State, States, stay
from ..pipeline import Lowered
from ..survey.slots import Slot, transitions_of

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Edge = tuple[Any, Any]
_INFECTED, _OTHER, _LINE, _DRIVER = "#f6c9c0", "#d6e6f5", "#333333", "#c0392b"
# In inches, which are also the picture's units.
_COLUMN, _ROW, _STUB = 2.1, 1.5, 0.75


def _positions(states: tuple[State, ...], edges: list[Edge]) -> dict[State, Float[np.ndarray, "2"]]:
    """A state's column is the longest way to it that does not turn back. States that nothing links get rows below."""
    positions: dict[State, Float[np.ndarray, "2"]] = {}
    top = 0.0
    for first in (state for state in states if state not in positions):
        order: list[State] = []

        def visit(state: State, seen: set[State], order: list[State] = order) -> None:
            seen.add(state)
            for dest in [b for a, b in edges if a is state and isinstance(b, State)][::-1]:
                if dest not in seen and dest not in positions:
                    visit(dest, seen)
            order.insert(0, state)

        visit(first, set())
        columns: dict[State, int] = {}
        for state in order:
            columns[state] = max((columns[a] + 1 for a, b in edges if b is state and a in columns), default=0)
        heights, filled = Counter(columns.values()), Counter[int]()
        tallest = max(heights.values())
        for state, column in sorted(columns.items(), key=lambda item: item[0].order):
            row = top + filled[column] + (tallest - heights[column]) / 2
            positions[state], filled[column] = np.array([column * _COLUMN, -row * _ROW]), filled[column] + 1
        top += tallest + 0.25
    return positions


def _arrow_path(
    edge: Edge, edges: list[Edge], positions: dict[State, Float[np.ndarray, "2"]]
) -> tuple[Any, Any, float]:
    """Where an arrow starts and ends, and how far it bends to keep clear of states and of other arrows."""
    source, dest = edge
    if source not in positions:
        return positions[dest] + [-0.55, _STUB], positions[dest], 0.0
    if dest not in positions:
        rank = [b for a, b in edges if a is source and b not in positions].index(dest)
        return positions[source], positions[source] + [0.45 - 0.9 * rank, -_STUB], 0.0
    across = positions[dest][0] - positions[source][0]
    bend = 0.35 if across <= 0 else -0.3 if positions[source][1] >= positions[dest][1] else 0.45
    return positions[source], positions[dest], 0.0 if np.isclose(across, _COLUMN) else bend


def draw_diagram(lowered: Lowered, index: int) -> Figure:
    import matplotlib.pyplot as plt
    from matplotlib.patches import FancyArrowPatch, FancyBboxPatch

    disease, infection = lowered.scenario.diseases[index], lowered.infections[index]
    labels: dict[Edge, list[str]] = {}
    for name, transition in transitions_of(disease).items():
        for dest in (dest for dest in transition.dests if dest is not stay):
            labels.setdefault((transition.source, dest), []).append(name)
    for delivery in lowered.scenario.deliveries:
        for move in (move for move in delivery.moves if move.source in disease.states):
            labels.setdefault((move.source, move.destination), []).append(lowered.scenario.names[delivery])
    edges = list(labels)
    positions = _positions(disease.states, edges)
    points = np.array(list(positions.values()))
    margin = np.array(
        [1.0, 1.15 + 0.12 * np.ptp(points[:, 0]) * any(_arrow_path(x, edges, positions)[2] for x in edges)]
    )
    low, high = points.min(0) - margin, points.max(0) + margin
    figure = plt.figure(figsize=tuple(high - low))
    axes = figure.add_axes((0, 0, 1, 1), xlim=(low[0], high[0]), ylim=(low[1], high[1]))
    axes.set_axis_off()
    words: dict[str, Any] = dict(ha="center", va="center", parse_math=False)
    patches = {}
    for state, (x, y) in positions.items():
        width, colour = 0.12 * len(state.name), _INFECTED if state in infection.infected else _OTHER
        style = "round,pad=0.2,rounding_size=" + ("0.08" if state.people else "0.24")
        patches[state] = axes.add_patch(
            FancyBboxPatch((x - width / 2, y - 0.04), width, 0.08, boxstyle=style, fc=colour, ec=_LINE, zorder=2)
        )
        axes.text(x, y, state.name, size=13, zorder=3, **words)
    for edge, names in labels.items():
        start, end, bend = _arrow_path(edge, edges, positions)
        if edge[0] is edge[1]:
            start, end, bend = start + np.array([0.15, 0.2]), end + np.array([-0.15, 0.2]), 1.6
        arrow: dict[str, Any] = dict(
            arrowstyle="-|>", mutation_scale=14, connectionstyle=f"arc3,rad={bend}", color=_LINE
        )
        axes.add_patch(FancyArrowPatch(start, end, patchA=patches.get(edge[0]), patchB=patches.get(edge[1]), **arrow))
        middle = (start + end) / 2 + bend / 2 * np.array([end[1] - start[1], start[0] - end[0]])
        outer = [place for place, each in ((start, edge[0]), (end, edge[1])) if each not in positions]
        where = (
            outer[0] + np.array([0, 0.1 if outer[0] is start else -0.1])
            if outer
            else middle + np.array([0, 0.13 * len(names)])
        )
        axes.text(
            where[0], where[1], "\n".join(names), size=9, zorder=2, bbox=dict(fc="white", ec="none", pad=0.5), **words
        )
        rates = [lowered.slots.get(Slot(disease.name, name, "rate")) for name in names if edge[1] in infection.infected]
        parts = [part for rate in rates if rate is not None for part in rate.walk() if isinstance(part, States | Count)]
        for driver in {
            x for part in parts for x in part.members if disease.states[0] not in part.members
        } & infection.infected:
            rise = positions[driver][1] - middle[1]
            bend = -0.5 if abs(rise) < 0.1 else 0.35 if 0 < rise < _ROW else -0.35 if -_ROW < rise < 0 else 0.05
            arrow = dict(arrowstyle="-|>", mutation_scale=9, connectionstyle=f"arc3,rad={bend}", color=_DRIVER, ls=":")
            axes.add_patch(FancyArrowPatch(tuple(positions[driver]), tuple(middle), patchA=patches[driver], **arrow))
    return shown_once(figure)
