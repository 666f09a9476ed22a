"""What every plot shares: a grid of panels, an axis of times or dates, and the house style."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from ..io.display import shown_once
from ..model.timeline import Timeline

if TYPE_CHECKING:
    from matplotlib.figure import Figure

COLOUR = "#1f6fb2"
MOST_PANELS = 60


def panels(count: int) -> tuple[Figure, list[Any]]:
    """A new figure, and its `count` axes."""
    import matplotlib.pyplot as plt

    if count > MOST_PANELS:
        raise ValueError(f"That would be {count} panels, and a figure holds {MOST_PANELS}. Name the results to plot.")
    columns = min(count, 2 if count == 4 else 3 if count <= 12 else 4)
    rows = math.ceil(count / columns)
    size = (7.5, 4.2) if count == 1 else (4.6 * columns, 3.1 * rows)
    figure, axes = plt.subplots(rows, columns, figsize=size, squeeze=False, layout="constrained")
    for unused in axes.flat[count:]:
        unused.remove()
    return shown_once(figure), list(axes.flat[:count])


def as_text(label: str) -> str:
    """A user's name, safe from matplotlib's reading of dollar signs as mathematics."""
    return label.replace("$", r"\$")


def x_values(timeline: Timeline, times: Any) -> np.ndarray:
    return timeline.dates(times) if timeline.origin else np.asarray(times)


def finish(axes: Any, timeline: Timeline, title: str) -> None:
    """Give a panel over time its title, limits and ticks."""
    import matplotlib.dates

    axes.set_title(as_text(title), loc="left")
    axes.spines[["top", "right"]].set_visible(False)
    axes.autoscale(axis="y")
    axes.set_ylim(bottom=min(axes.dataLim.y0, 0))
    if timeline.origin:
        locator = matplotlib.dates.AutoDateLocator(minticks=3, maxticks=7)
        formatter = matplotlib.dates.ConciseDateFormatter(locator)
        # Each day has its month. By default only the last tick's is named, which misleads where they span two.
        formatter.formats[2] = formatter.zero_formats[2] = "%d %b"
        formatter.offset_formats[2] = "%Y"
        axes.xaxis.set(major_locator=locator, major_formatter=formatter)
    else:
        axes.set_xlabel(timeline.unit)


def with_legend(figure: Figure) -> Figure:
    """Add one legend, below the panels if there are several. Only where their colours clash does each get its own."""
    keys = {axes: dict(zip(*axes.get_legend_handles_labels()[::-1], strict=True)) for axes in figure.axes}
    keys = {axes: handles for axes, handles in keys.items() if len(handles) > 1}
    lines = {(x.get_label(), x.get_color()) for axes in keys for x in axes.lines if x.get_label() in keys[axes]}
    if len(figure.axes) == 1 or any(len(set(each)) < len(lines) for each in zip(*lines, strict=True)):
        for axes in keys:
            axes.legend(frameon=False, fontsize="small", ncols=1 + len(axes.lines) // 9)
    elif shared := {label: handle for handles in keys.values() for label, handle in handles.items()}:
        figure.legend(shared.values(), shared, loc="outside lower center", frameon=False, ncols=min(len(shared), 5))
    return figure
