"""What a run says about itself: the line that it starts with, notes on small counts, and a summary."""

import math
from collections.abc import Iterator

import numpy as np

from ..lowering.pipeline import Lowered
from ..lowering.public_disease import starting_numbers
from ..lowering.survey.slots import transitions_of
from ..program.names import short_names
from ..program.reproduction.next_generation import matrix_size
from .results import Results

# With fewer infected than this, an outbreak at R0 = 1.5 dies out by chance more than 1 time in 60.
FEW_INFECTED = 10
# Above this many infected compartments, R0 takes too long to work out unasked.
_QUICK_R0 = 1500


def _people(results: Results, module: str, states: list[str]) -> np.ndarray:
    arrays = [np.asarray(results.arrays[f"{module}.{state}"][0][0]) for state in states]
    return sum((each.reshape(len(each), -1).sum(1) for each in arrays), np.zeros(results.t.shape))


def _count(number: float) -> str:
    return f"{number:,.0f}" if number >= 100 else f"{number:.3g}"


def opening_lines(lowered: Lowered, results: Results) -> Iterator[str]:
    for index, (disease, infection) in enumerate(zip(lowered.program.diseases, lowered.infections, strict=True)):
        if not infection.transitions:
            continue
        infectious = _people(results, disease.name, [state.name for state in infection.infectious])[0]
        latent = (
            _people(results, disease.name, [disease.states[i] for i in disease.infected - disease.environmental])[0]
            - infectious
        )
        seeds = f"{_count(infectious)} infectious" + (f" and {_count(latent)} more infected" if latent > 1e-9 else "")
        if matrix_size(disease) > _QUICK_R0 or results.program.hides_R0:
            yield f"{disease.name}: {seeds} at the start"
            continue
        R0, now = map(float, starting_numbers(lowered.program, index, results.pars, results.constants))
        # An eigenvalue of zero is found only to within rounding.
        R0, now = round(R0, 9), round(now, 9)
        number = "R0 is not defined" if math.isnan(R0) else f"R0 = {R0:.3g}"
        if abs(now - R0) > (0.01 + 1e-9) * R0:
            transitions = transitions_of(lowered.scenario.diseases[index])
            sources = {transitions[name].source for name in infection.transitions} - infection.infected
            susceptible = _people(results, disease.name, [state.name for state in sources if state.people])[0]
            share = (
                susceptible
                / _people(results, disease.name, [x.name for x in lowered.scenario.diseases[index].people])[0]
            )
            number += f" (R = {now:.3g} at the start, with {100 * share:.3g}% susceptible)"
        yield f"{disease.name}: {number}, with {seeds} at the start"


def small_count_notes(results: Results) -> Iterator[str]:
    timeline = results.program.timeline
    for disease in (disease for disease in results.program.diseases if disease.infected):
        infected = _people(
            results, disease.name, [disease.states[state] for state in disease.infected - disease.environmental]
        )
        if 0 < infected[0] < FEW_INFECTED * (1 - 1e-9):
            yield (
                f"{disease.name} starts with only {_count(infected[0])} infected, so it could die out by chance, "
                "which the ODE leaves out; solver='gillespie' would show how often"
            )
        above = np.flatnonzero(infected >= 1 - 1e-9)
        if len(above) and len(above) <= above[-1] - above[0]:
            lowest = above[0] + infected[above[0] : above[-1]].argmin()
            yield (
                f"the number infected with {disease.name} falls to {infected[lowest]:.2g} at "
                f"{timeline.label(timeline.points[lowest])} and rises again; in a stochastic model it would die out"
            )


def summary(results: Results) -> dict[str, dict[str, object]]:
    """For each series, its peak and when that is, its last value and, for a flow, its total."""
    rows: dict[str, dict[str, object]] = {}
    timeline = results.program.timeline
    for full, short in short_names(results.keys()).items():
        series = results[full]
        values = np.asarray(series)
        peak = int(np.nan_to_num(values, nan=-np.inf).argmax())
        time = timeline.points[peak]
        total = values.sum() if series.kind == "flow" and series.formula is None else math.nan
        when = timeline.label(time) if timeline.origin else time
        rows[short] = {"peak": values[peak], "peak_time": when, "final": values[-1], "total": total}
    return rows
