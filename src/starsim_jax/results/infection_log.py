"""The transmission tree: who infected whom, when and by which route.

It gives each case's generation, and the offspring distribution that shows superspreading. A case's time less its
infector's is a generation time, to within a step. A serial interval needs times of onset, which are not logged.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ..agents.layout import LOG
from ..io.csv_frames import guarded_frame
from ..io.display import Card, Displayed
from ..program.program import Program
from .panels import COLOUR, finish, panels, x_values

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

# A tree is drawn for this many of the earliest infections. With more, its lines run together.
MOST_DRAWN = 300
# The share of the cases in a distribution of offspring that may have more to come. Its mean is low by about as much.
_MOST_UNFINISHED = 0.002
# Failing that, the mean may be low by about this many of its own standard errors.
_MOST_ERRORS = 0.25


class InfectionLog(Displayed):
    """The infections of a run of agents, or of several.

    `unfinished` says for each row whether its agent could still infect at the stop. `names` are the nodes' own, if a
    network gave them any.
    """

    def __init__(self, rows: Any, unfinished: Any, program: Program, names: Sequence[Any] | None = None) -> None:
        self._rows, self._unfinished = np.asarray(rows), np.asarray(unfinished)
        self._program, self._names = program, names

    def named(self, names: Sequence[Any] | None) -> InfectionLog:
        return InfectionLog(self._rows, self._unfinished, self._program, names)

    def __repr__(self) -> str:
        return f"InfectionLog({len(self):,} infections)"

    def _card(self) -> Card:
        rows = self._rows[self._rows[..., LOG.index("target")] >= 0]
        diseases, is_seed = rows[:, LOG.index("disease")], rows[:, LOG.index("step")] < 0
        counts = {
            disease.name: {"seeds": is_seed[diseases == index].sum(), "later": (~is_seed)[diseases == index].sum()}
            for index, disease in enumerate(self._program.diseases)
        }
        runs = f" in {np.prod(self._rows.shape[:-2]):,} runs" * (self._rows.ndim > 2)
        return Card(f"Log of {len(rows):,} infections{runs}", ["See to_df(), offspring() and plot()"], counts)

    def __len__(self) -> int:
        return int((self._rows[..., LOG.index("target")] >= 0).sum())

    def _columns(self) -> dict[str, np.ndarray]:
        """The log's columns, with each infection's `run`, its `parent`'s row or -1, and whether it is `complete`."""
        rows = self._rows.reshape((-1, *self._rows.shape[-2:]))
        runs, positions = np.nonzero(rows[..., LOG.index("target")] >= 0)
        columns = dict(zip(LOG, rows[runs, positions].astype(np.int64).T, strict=True), run=runs)
        epidemic = (runs * len(self._program.diseases) + columns["disease"]) * (columns["target"].max(initial=0) + 1)
        assert self._program.agents is not None
        # Events are logged in the order that they happen, and a case can infect within its own step.
        is_exact = (np.array(self._program.agents.steps) != "wholestep")[columns["disease"]]
        moment = np.where(is_exact, positions, columns["step"] + 1)
        moments = moment.max(initial=0) + 1
        cases = (epidemic + columns["target"]) * moments + moment
        order = np.argsort(cases, kind="stable")
        # The source's own latest infection before this step.
        wanted = (epidemic + columns["source"]) * moments + moment
        found = order[np.maximum(np.searchsorted(cases[order], wanted) - 1, 0)]
        is_found = (columns["source"] >= 0) & (cases[found] // moments == wanted // moments) & (cases[found] < wanted)
        # Only an agent's latest infection can still be going on.
        is_latest = np.empty(len(order), bool)
        is_latest[order] = np.diff(cases[order] // moments, append=-1) != 0
        is_unfinished = is_latest & self._unfinished.reshape(rows.shape[:-1])[runs, positions]
        complete = _complete(columns["disease"], columns["step"] + 1, is_unfinished)
        return columns | {"parent": np.where(is_found, found, -1), "complete": complete}

    def to_df(self) -> pd.DataFrame:
        """A row for each infection, seeds included, dated at the end of its step.

        `source` is missing where there is no infector, and `offspring` counts those whom this case had infected by
        the stop. `complete` marks the cases that came early enough to be followed to their end: take offspring and
        generation times from those alone.
        """
        import pandas as pd

        program, columns = self._program, self._columns()
        assert program.agents is not None
        parent, timeline = columns["parent"], program.timeline.declared
        generation, ancestor = (parent >= 0).astype(int), parent
        while (is_open := ancestor >= 0).any():
            generation, ancestor = (
                generation + is_open * generation[ancestor],
                np.where(is_open, ancestor[ancestor], -1),
            )

        def labelled(codes: np.ndarray, labels: list[str]) -> Any:
            return pd.Categorical(np.array(labels, object)[codes])

        exits = [*program.agents.exits, *(birth.inflow for birth in program.agents.births)]
        routes = [*(route.name for route in program.agents.routes), "seed", "none"]
        frame = pd.DataFrame({"run": columns["run"]} if self._rows.ndim > 2 else {})
        frame["t"] = timeline.points[columns["step"] + 1]
        if timeline.origin:
            frame["date"] = timeline.dates(frame["t"])
        frame["disease"] = labelled(columns["disease"], [disease.name for disease in program.diseases])
        frame["source"], frame["target"] = self._agents(columns["source"]), self._agents(columns["target"])
        frame["route"] = labelled(np.where(columns["step"] < 0, -2, columns["route"]), routes)
        frame["transition"] = labelled(columns["transition"], [*(x.name.partition(".")[2] for x in exits), "seed"])
        frame["generation"], frame["offspring"] = generation, np.bincount(parent + 1, minlength=len(parent) + 1)[1:]
        frame["complete"] = columns["complete"]
        return guarded_frame(frame)

    def _agents(self, ids: np.ndarray) -> Any:
        import pandas as pd

        if self._names is None:
            return pd.arrays.IntegerArray(ids, ids < 0)
        return pd.Series(
            [None if x < 0 else self._names[x] if x < len(self._names) else x for x in ids.tolist()], dtype=object
        )

    def _of_disease(self, disease: str | None) -> np.ndarray:
        return self._columns()["disease"] == self._program.disease_named(disease)

    def _offspring(self, disease: str | None) -> tuple[np.ndarray, np.ndarray]:
        """How many each case of a disease had infected by the stop, and whether it is complete."""
        columns = self._columns()
        parent, is_own = columns["parent"], columns["disease"] == self._program.disease_named(disease)
        return np.bincount(parent + 1, minlength=len(parent) + 1)[1:][is_own], columns["complete"][is_own]

    def offspring(self, disease: str | None = None, so_far: bool = False) -> pd.Series:
        """The number of cases that infected 0, 1, 2, ... others, of those early enough to be over by the stop.

        Args:
            disease: The name of the disease, if there are several.
            so_far: Whether to count every case, with those whom it had infected by the stop. The mean of that is
                below 1 however fast the epidemic grows.
        """
        import pandas as pd

        counts = np.bincount(self._offspring(disease)[0] if so_far else self.complete_offspring(disease), minlength=1)
        return pd.Series(counts, pd.RangeIndex(len(counts), name="offspring"), name="cases")

    def complete_offspring(self, disease: str | None = None) -> np.ndarray:
        """How many each complete case infected."""
        offspring, complete = self._offspring(disease)
        if len(offspring) and not complete.any():
            raise ValueError(
                "Even the first cases are still infected at the stop, so their offspring are not known. Run longer; or "
                "count those so far, with infection_log.offspring(so_far=True)."
            )
        return offspring[complete]

    def plot(self, disease: str | None = None) -> Figure:
        """The tree of transmission over time (of the first run, if there are several), and the offspring."""
        from matplotlib.collections import LineCollection

        columns, timeline = self._columns(), self._program.timeline.declared
        cases = np.flatnonzero(self._of_disease(disease) & (columns["run"] == 0))
        shown, parent = cases[:MOST_DRAWN], columns["parent"]
        figure, (tree, bars) = panels(2)
        heights, x = _heights(shown, parent), x_values(timeline, timeline.points[columns["step"] + 1])
        tree.plot(x[shown], heights[shown], "o", color=COLOUR, ms=max(1, 5 - np.log10(len(shown) + 1)))
        along = np.asarray(tree.convert_xunits(x))
        lines = [
            [(along[parent[i]], heights[parent[i]]), (along[parent[i]], heights[i]), (along[i], heights[i])]
            for i in shown
            if parent[i] >= 0
        ]
        tree.add_collection(LineCollection(lines, colors="grey", linewidths=0.5, zorder=0))
        finish(tree, timeline, "Who infected whom" + (f": the first {MOST_DRAWN:,}" if len(cases) > MOST_DRAWN else ""))
        tree.set_yticks([])
        complete = self._offspring(disease)[1]
        counts = self.offspring(disease, so_far=not complete.any())
        whose = f" of the first {complete.sum():,} cases" if complete.any() else " so far"
        bars.bar(counts.index, counts, color=COLOUR)
        bars.set(xlabel="others infected", ylabel="cases")
        bars.set_title("Offspring" + ("" if complete.all() else whose), loc="left")
        bars.xaxis.get_major_locator().set_params(integer=True)
        bars.spines[["top", "right"]].set_visible(False)
        return figure


def _complete(diseases: np.ndarray, points: np.ndarray, is_unfinished: np.ndarray) -> np.ndarray:
    """The cases of each disease up to the last time point by which nearly all are over at the stop.

    They are chosen by their time alone. The later ones that are over too are the short ones, which infect fewer.
    """
    complete = np.zeros(len(points), bool)
    for disease in np.unique(diseases):
        own = diseases == disease
        cases, unfinished = (np.bincount(points[own], x).cumsum() for x in (None, is_unfinished[own]))
        is_over = (cases > 0) & (unfinished <= _MOST_UNFINISHED * cases)
        if not is_over.any():
            is_over = unfinished <= _MOST_ERRORS * np.sqrt(cases)
        complete[own] = points[own] <= np.flatnonzero(is_over).max(initial=-1)
    return complete


def _heights(cases: np.ndarray, parent: np.ndarray) -> np.ndarray:
    """The height at which each case is drawn in the transmission tree.

    Each case above its infector and below its earlier siblings, so that no lines cross. Parents come first.
    """
    sizes, heights = np.ones(len(parent) + 1), np.zeros(len(parent))
    for case in cases[::-1]:
        sizes[parent[case]] += sizes[case]
    tops = {-1: sizes[-1]}
    for case in cases:
        tops[case] = tops[parent[case]]
        heights[case] = tops[parent[case]] = tops[case] - sizes[case]
    return heights
