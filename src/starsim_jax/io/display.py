"""How things appear in a notebook: as a card of HTML, and only once."""

from __future__ import annotations

import functools
import math
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Any, TypeVar

import numpy as np

MOST_ROWS, MOST_COLUMNS, MOST_NAMES = 16, 10, 12
_SPARK_WIDTH, _SPARK_HEIGHT = 120, 20
# Text takes the page's own colour, and lines are a translucent grey, so a card suits light and dark themes alike.
_CELL = "padding:2px 10px;border:0;border-bottom:1px solid #8884;white-space:nowrap"
Shown = TypeVar("Shown")


def number(value: Any) -> str:
    """A value in a few characters: four digits of a number, or the range of an array."""
    if isinstance(value, str):
        return value
    if np.ndim(value):
        span = f", {number(np.min(value))} to {number(np.max(value))}" if np.size(value) else ""
        return f"{' by '.join(map(str, np.shape(value)))} values{span}"
    return "" if math.isnan(value) else f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def listed(names: Sequence[Any]) -> str:
    rest = len(names) - MOST_NAMES
    return ", ".join(map(str, names[:MOST_NAMES])) + (f" and {rest:,} more" if rest > 0 else "")


def labelled(lists: Mapping[str, Sequence[Any]]) -> list[str]:
    """A line for each list that is not empty."""
    return [f"{label}: {listed(names)}" for label, names in lists.items() if names]


@dataclass(frozen=True)
class Spark:
    """A curve the size of a word, from zero to its own height."""

    values: np.ndarray

    def svg(self) -> str:
        positions = np.flatnonzero(np.isfinite(self.values))
        if len(positions) < 2:
            return ""
        # Each stretch keeps its lowest and highest point, so that thinning a long series hides no peak.
        stretches = np.array_split(positions, min(len(positions), _SPARK_WIDTH // 2))
        kept = np.unique([each[pick(self.values[each])] for each in stretches for pick in (np.argmin, np.argmax)])
        low, high = min(self.values[kept].min(), 0), max(self.values[kept].max(), 0)
        x = _SPARK_WIDTH * kept / (len(self.values) - 1)
        y = 1 + (_SPARK_HEIGHT - 2) * (1 - (self.values[kept] - low) / (high - low or 1))
        points = " ".join(f"{across:.1f},{down:.1f}" for across, down in zip(x, y, strict=True))
        return (
            f'<svg width="{_SPARK_WIDTH}" height="{_SPARK_HEIGHT}" style="vertical-align:middle">'
            f'<polyline points="{points}" fill="none" stroke="#3b8fd9" stroke-width="1.5"/></svg>'
        )


@dataclass(frozen=True)
class Card:
    """A title, lines of `facts`, and a table with `rows` by name. All its text is escaped."""

    title: str
    facts: Sequence[str] = ()
    rows: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    notes: Sequence[str] = ()
    warnings: Sequence[str] = ()

    def html(self) -> str:
        parts = [f"<div><b>{escape(self.title)}</b></div>", *(_line(fact) for fact in self.facts if fact)]
        parts += [self._table(), *(f"<div><b>Warning:</b> {escape(text)}</div>" for text in self.warnings)]
        if self.notes:
            count = f"{len(self.notes)} note{'s' * (len(self.notes) > 1)}"
            parts.append(f"<details><summary>{count}</summary>{''.join(map(_line, self.notes))}</details>")
        # The classes stop MathJax from reading a name's dollar signs as mathematics.
        return (
            '<div class="tex2jax_ignore mathjax_ignore" '
            f'style="border-left:3px solid #3b8fd9;padding-left:10px;overflow-x:auto">{"".join(parts)}</div>'
        )

    def _table(self) -> str:
        if not self.rows:
            return ""
        names, columns = list(self.rows), list(dict.fromkeys(column for row in self.rows.values() for column in row))
        left_out = [f"Not shown: {listed(x)}" for x in (names[MOST_ROWS:], columns[MOST_COLUMNS:]) if x]
        columns = columns[:MOST_COLUMNS]
        lines = [_cell("", "th") + "".join(_cell(column, "th") for column in columns)]
        for name in names[:MOST_ROWS]:
            lines.append(_cell(name, "th", "left") + "".join(_cell(self.rows[name].get(x, "")) for x in columns))
        body = "".join(f'<tr style="background:none">{line}</tr>' for line in lines)
        return f'<table style="border-collapse:collapse;margin:4px 0">{body}</table>{"".join(map(_line, left_out))}'


def _line(text: str) -> str:
    return f'<div style="opacity:0.8">{escape(text)}</div>'


def _cell(value: Any, tag: str = "td", align: str = "right") -> str:
    content = value.svg() if isinstance(value, Spark) else escape(number(value))
    return f'<{tag} style="{_CELL};text-align:{align}">{content}</{tag}>'


class Displayed:
    """Shown in a notebook as its `_card`, which reads what is already known, and never runs or compiles anything."""

    def _card(self) -> Card:
        raise NotImplementedError

    def _repr_html_(self) -> str | None:
        try:
            return self._card().html()
        except (AttributeError, IndexError, TypeError, ValueError):
            # A pytree's leaves may have been mapped to anything at all. The notebook then shows the plain repr.
            return None


# IPython calls a value's `_ipython_display_` in place of its usual display, unless that raises NotImplementedError.


def _running_cell() -> int | None:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return None if shell is None else shell.execution_count


class Printed(str):
    """Text that has been printed already, and so is not echoed at a prompt. A later cell can still show it."""

    def __repr__(self) -> str:
        return ""

    def _repr_pretty_(self, printer: Any, _: bool) -> None:
        printer.text(self)


def printed(text: str) -> Printed:
    print(text)
    return not_echoed(Printed(text))


def not_echoed(value: Shown) -> Shown:
    """Mark a frame or some text as printed, so that the cell that printed it does not end by showing it again."""
    if (cell := _running_cell()) is not None:
        vars(value)["_ipython_display_"] = functools.partial(_show_unless_in, cell)
    return value


def _show_unless_in(cell: int) -> None:
    if _running_cell() != cell:
        raise NotImplementedError


def shown_once(figure: Shown) -> Shown:
    """A notebook shows a cell's open figures and then its last value, so one that is both would appear twice."""
    if _running_cell() is not None:
        vars(figure)["_ipython_display_"] = functools.partial(_show_after_others, figure)
    return figure


def _show_after_others(figure: Any) -> None:
    """Close a figure as it is shown. Those of ours that the cell made before it go first, to keep their order."""
    import matplotlib.pyplot as plt
    from IPython.display import display
    from matplotlib._pylab_helpers import Gcf

    figures = [manager.canvas.figure for manager in Gcf.get_all_fig_managers()]
    if figure in figures and plt.get_backend().endswith("inline"):
        plt.close(figure)
        display(*(each for each in figures[: figures.index(figure)] if hasattr(each, "_ipython_display_")))
    raise NotImplementedError
