"""Plots of results, with the data drawn over them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..model.timeline import Timeline
from ..program.names import is_among, short_names
from ..program.program import Program
from .observed import Aligned
from .panels import COLOUR, as_text, finish, panels, with_legend, x_values
from .results import Results
from .series import Series

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_COLOURS = 10


def per_period(timeline: Timeline, periods: Any) -> str:
    length = np.median(periods)
    if not np.allclose(periods, length):
        return "per period"
    return f"per {timeline.unit}" if np.isclose(length, 1) else f"per {length:.3g} {timeline.unit}s"


def unit_label(results: Results, series: Series, periods: Any) -> str:
    """What a series counts, where that is known. A flow is drawn as its totals over `periods`."""
    program = results.program
    if series.kind == "flow" and series.formula is None:
        return per_period(program.timeline, periods)
    people = {
        f"{x.name}.{state}" for x in program.diseases for i, state in enumerate(x.states) if i not in x.environmental
    }
    return "people" if series.name in people else ""


def draw_band(axes: Any, x: np.ndarray, draws: np.ndarray, label: str, alpha: float, colour: str = COLOUR) -> None:
    axes.fill_between(x, *np.nanquantile(draws, [0.05, 0.95], axis=0), color=colour, alpha=alpha, lw=0, label=label)


def draw_runs(axes: Any, x: np.ndarray, values: np.ndarray, label: str = "model", colour: str = COLOUR) -> None:
    """One run as a line, or several as their median and 90% band."""
    if values.ndim > 1:
        values = values.reshape(-1, values.shape[-1])
        draw_band(axes, x, values, f"{label}, 90%" if label == "model" else "", 0.35, colour)
        values = np.nanmedian(values, axis=0)
    axes.plot(x, values, color=colour, label=label)


def draw_expected(axes: Any, results: Results, aligned: Aligned, group: int, *style: str) -> None:
    """The model for one group of the data. A flow is drawn as the data hold it: their share, over their periods."""
    timeline, observed = results.program.timeline, aligned.observed
    series, lengths = results[observed.result], (observed.times - aligned.starts)[observed.group == group]
    x, values = timeline.points, np.asarray(observed.by_group(results))[..., group]
    if series.kind == "flow" and (observed.shares is not None or not np.allclose(lengths, timeline.dt)):
        onward = aligned.continued(timeline, series.kind).observed
        x, values = (
            onward.times[onward.group == group],
            np.asarray(onward.expected(results))[..., onward.group == group],
        )
    elif series.kind == "flow":
        x, values = x[1:], values[..., 1:]
    draw_runs(axes, x_values(timeline, x), values, *style)
    axes.set_ylabel(unit_label(results, series, lengths))


def draw_data(axes: Any, timeline: Timeline, aligned: Aligned, group: int, title: str, trials: Any = 1.0) -> None:
    """One group's observations, each over its `trials`. A suppressed count is a bar between its bounds."""
    observed = aligned.observed
    x, least, most = x_values(timeline, observed.times), observed.values / trials, observed.most / trials
    mine, is_suppressed = observed.group == group, observed.most > observed.values
    axes.plot(x[mine & ~is_suppressed], least[mine & ~is_suppressed], "o", color="black", ms=3.5, label="data")
    if (bars := mine & is_suppressed & np.isfinite(observed.most)).any():
        axes.vlines(x[bars], least[bars], most[bars], color="black", lw=2, alpha=0.35, zorder=1, label="suppressed")
    if (over := mine & np.isinf(observed.most)).any():
        axes.plot(x[over], least[over], "^", color="black", ms=4, alpha=0.5, label="at least")
    finish(axes, timeline, ", ".join(filter(None, (title, aligned.labels[group]))))


def draw_comparison(axes: Any, results: Results, aligned: Aligned, group: int, title: str, trials: Any = 1.0) -> None:
    """One group's data over the model."""
    draw_expected(axes, results, aligned, group)
    draw_data(axes, results.program.timeline, aligned, group, title, trials)


def groups_of(aligned: Aligned) -> list[int]:
    """The groups that have data, with any total last."""
    observed = aligned.observed
    groups, membership = np.unique(observed.group).tolist(), observed.membership
    return groups if membership is None else sorted(groups, key=lambda x: membership.sizes[x] == membership.n_cells)


def plot_data(data: Sequence[Aligned], program: Program) -> Figure:
    """A panel for each series, with no model. A suppressed count is a bar between its bounds."""
    figure, axes = panels(len(data))
    timeline, kinds = program.timeline, {each.full_name: each.kind for each in program.readouts}
    for panel, aligned in zip(axes, data, strict=True):
        observed, groups = aligned.observed, groups_of(aligned)
        x, is_few = x_values(timeline, observed.times), len(groups) <= MOST_COLOURS
        is_suppressed = observed.most > observed.values
        exact, colours = np.where(is_suppressed, np.nan, observed.values), np.full(len(x), COLOUR)
        if is_few:
            for index, group in enumerate(groups):
                own, label = observed.group == group, as_text(aligned.labels[group])
                panel.plot(x[own], exact[own], ".-", ms=4, lw=0.7, color=f"C{index}", label=label)
                colours[own] = f"C{index}"
        else:
            # One line with breaks is drawn far sooner than thousands.
            breaks = np.flatnonzero(np.diff(observed.group)) + 1
            y = np.insert(exact, breaks, np.nan)
            panel.plot(np.insert(x, breaks, x[breaks]), y, ".-", ms=1, lw=0.4, alpha=0.5, color=COLOUR)
        if (is_bar := is_suppressed & np.isfinite(observed.most)).any():
            bars = (each[is_bar] for each in (x, observed.values, observed.most))
            panel.vlines(*bars, colors=colours[is_bar].tolist(), lw=2, alpha=0.4)
        if (over := np.isinf(observed.most)).any():
            panel.scatter(x[over], observed.values[over], 16, colours[over].tolist(), marker="^")
        if kinds[observed.result] == "flow":
            panel.set_ylabel(per_period(timeline, observed.times - aligned.starts))
        name = short_names(kinds)[observed.result]
        finish(panel, timeline, name if is_few else f"{name}, {len(groups):,} groups")
    return with_legend(figure)


def draw_series(axes: Any, results: Results, series: Series, by: str | None = None, *style: str) -> None:
    timeline, short = results.program.timeline, short_names(results.keys())
    # A flow's 0 at the start is a convention, not a value.
    first = int(series.kind == "flow" and series.times[0] == timeline.start)
    x = x_values(timeline, series.times[first:])
    if by is None:
        draw_runs(axes, x, np.asarray(series)[..., first:], *style)
    else:
        values = np.moveaxis(np.asarray(series.by(by)), -1, 0)[..., first:]
        for index, (level, each) in enumerate(zip(series.dimension(by).labels, values, strict=True)):
            draw_runs(axes, x, each, as_text(f"{by} {level}"), f"C{index}")
    own = series.name.rpartition(".")[2]
    if series.name not in short:
        axes.axhline(float(own == "Rt"), color="grey", lw=0.8, ls="--")
    axes.set_ylabel(unit_label(results, series, timeline.dt))
    finish(axes, timeline, short.get(series.name, series.name if len(results.program.diseases) > 1 else own))


def plot_results(results: Results, data: Sequence[Aligned], names: Any = None, by: str | None = None) -> Figure:
    chosen = [results[name] for name in ([names] if isinstance(names, str) else names or results.keys())]
    if by is not None and names is None:
        chosen = [each for each in chosen if by in (x.name for x in each.dimensions)] or chosen
    compared = {each.observed.result: each for each in data if by is None}
    figure, axes = panels(sum(len(groups_of(compared[x.name])) if x.name in compared else 1 for x in chosen))
    for series in chosen:
        if (aligned := compared.get(series.name)) is None:
            draw_series(axes.pop(0), results, series, by)
            continue
        title = short_names(results.keys())[series.name]
        for group in groups_of(aligned):
            draw_comparison(axes.pop(0), results, aligned, group, title)
    return with_legend(figure)


def plot_scenarios(scenarios: Mapping[Any, Results], data: Sequence[Aligned], names: Any, by: str | None) -> Figure:
    """Scenarios over each other. With `by`, each group has a panel, unless there is only one scenario, named None."""
    first = next(iter(scenarios.values()))
    if None in scenarios:
        return plot_results(first, data, names, by)
    if len(scenarios) > MOST_COLOURS:
        raise ValueError(
            f"That would be {len(scenarios)} bands, and a plot has {MOST_COLOURS} colours. Use quantiles()."
        )
    known = [short_names(results.keys()).values() for results in scenarios.values()]
    shared = [name for name in known[0] if all(name in each for each in known)]
    if by is not None:
        shared = [name for name in shared if by in (x.name for x in first[name].dimensions)] or shared
    chosen = [names] if isinstance(names, str) else names or shared
    if not chosen:
        raise ValueError("The scenarios have no result in common. Name the results to plot.")
    styled = [(results, (as_text(str(label)), f"C{i}")) for i, (label, results) in enumerate(scenarios.items())]
    compared = {each.observed.result: each for each in data if by is None}

    def having(name: str) -> list[tuple[Results, tuple[str, str]]]:
        """Only some scenarios have a delivery's results. If none has the name, reading it says why."""
        return [each for each in styled if is_among(name, each[0].keys())] or styled

    def example(name: str) -> Series:
        return having(name)[0][0][name]

    def parts(name: str) -> Sequence[Any]:
        series = example(name)
        if series.name in compared:
            return groups_of(compared[series.name])
        return [None] if by is None else range(len(series.dimension(by)))

    wanted = [(name, part) for name in chosen for part in parts(name)]
    figure, axes = panels(len(wanted))
    for panel, (name, part) in zip(axes, wanted, strict=True):
        if (aligned := compared.get(example(name).name)) is not None:
            for results, style in having(name):
                draw_expected(panel, results, aligned, part, *style)
            draw_data(panel, first.program.timeline, aligned, part, name)
            continue
        level = {} if by is None else {by: example(name).dimension(by).levels[part]}
        for results, style in having(name):
            draw_series(panel, results, results[name].select(**level), None, *style)
        if by is not None:
            panel.set_title(as_text(f"{name}, {by} {example(name).dimension(by).labels[part]}"), loc="left")
    return with_legend(figure)
