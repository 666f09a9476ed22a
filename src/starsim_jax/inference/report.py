"""What a fit says of itself: its heading, its table, and notes on a best point."""

from typing import Any

import numpy as np

from ..model.parameters import Innovations
from .density import LogDensity
from .findings import Findings
from .posterior import Posterior

# An array with more elements than this is shown as one line.
_MOST_ELEMENTS = 10


def heading(found: Findings) -> str:
    opening, outcome = found.method.heading(found.outcome), found.outcome
    if found.samples:
        return opening
    if not found.posterior.has_likelihood:
        return f"{opening}: mean absolute error over the data's mean {outcome.loss:.6g}"
    if isinstance(found.posterior, LogDensity):
        return f"{opening}: log-likelihood {found.log_likelihood[0]:.4f}"
    if outcome.particles is None:
        return f"{opening}: loss {outcome.loss:.6g}"
    value, error = found.log_likelihood
    return f"{opening}: log-likelihood {value:.2f} (standard error {error:.2f})"


def table(found: Findings) -> dict[str, dict[str, float]]:
    columns, mixing = found.posterior.columns(found.outcome.x), found.outcome.mixing
    if found.samples is None:
        return {name: {"value": float(x)} for name, x in columns.items()}
    return {name: _spread(draws) | mixing.get(name, {"ess": np.nan}) for name, draws in columns.items()}


def folded(posterior: Posterior, rows: dict[str, dict[str, float]]) -> dict[str, dict[str, Any]]:
    """The table, with one row for a walk's steps or a long array: its range of estimates, and its worst diagnostics."""
    shown: dict[str, dict[str, Any]] = {}
    for name in posterior.space.fitted:
        own = {label: rows[label] for label in posterior.labels(name)}
        if len(own) <= (1 if isinstance(posterior.space.pars[name], Innovations) else _MOST_ELEMENTS):
            shown |= own
            continue
        columns = {title: [row[title] for row in own.values()] for title in next(iter(own.values()))}
        shown[f"{posterior.short[name]} ({len(own):,})"] = {x: _in_one_cell(x, y) for x, y in columns.items()}
    return shown


def _in_one_cell(title: str, values: list[float]) -> float | str:
    if title in ("mean", "value"):
        return f"{np.min(values):.3g} to {np.max(values):.3g}"
    return np.min(values) if "ess" in title else np.max(values) if title == "r_hat" else ""


def as_text(rows: dict[str, dict[str, Any]]) -> str:
    import pandas as pd

    def cell(title: str, value: Any) -> str:
        form = ".0f" if "ess" in title else ".3f" if title == "r_hat" else ".4g"
        return value if isinstance(value, str) else format(value, form)

    cells = {name: {title: cell(title, value) for title, value in row.items()} for name, row in rows.items()}
    return pd.DataFrame.from_dict(cells, orient="index").to_string()


def _spread(draws: np.ndarray) -> dict[str, float]:
    low, middle, high = np.quantile(draws, [0.05, 0.5, 0.95])
    return {"mean": draws.mean(), "sd": draws.std(ddof=min(draws.size - 1, 1)), "5%": low, "50%": middle, "95%": high}


def notes_on_point(found: Findings) -> list[str]:
    notes, space, short = [], found.posterior.space, found.posterior.short
    if members := [short[each.name] for each in space.unknowns if each.is_standardised]:
        notes.append(
            f"{members[0]} is one of a hierarchy, whose best point is no estimate of its spread; for that, sample "
            "the posterior"
        )
    for each in space.unknowns:
        value, start = found.values[each.name], space.declared[each.name]
        for side, end in (("lower", each.low), ("upper", each.high)):
            is_near = abs(value - end) <= found.method.nearness * np.minimum(abs(start - end), abs(end) + 1)
            if np.any(np.isfinite(end) & is_near):
                notes.append(f"{short[each.name]} ended on its {side} bound, so the best point may lie beyond it")
    return notes
