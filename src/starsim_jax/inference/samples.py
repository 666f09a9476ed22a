"""Refusing to take samples, such as of wastewater, for a flow's totals since the row before."""

import re

import numpy as np

from ..errors import refuse
from ..io.tables import words
from ..model import families
from ..model.distributions import Distribution
from ..model.timeline import Timeline
from ..model.units import DAYS_IN
from ..results.observed import Aligned

_OF_A_SAMPLE = re.compile(r"\b(copies|concentrations?|conc|waste ?water|sewage|viral load|rna)\b")
# As in "RNA positive" and "viral load tests".
_OF_A_COUNT = re.compile(r"\b(tests?|tested|positives?|cases)\b")


def _are_measured_now_and_then(aligned: Aligned, rows: np.ndarray) -> bool:
    """Rates by week or month are not whole either, but their rows are evenly spaced, or nearly."""
    lengths, values = (aligned.observed.times - aligned.starts)[rows], np.asarray(aligned.observed.values)[rows]
    return bool(np.any(values % 1) and lengths.max() > 1.2 * lengths.min())


def refuse_samples(aligned: Aligned, likelihood: object, timeline: Timeline) -> None:
    """Where only the rows' spacing gave the periods, and the values look like measurements."""
    family = likelihood.family if isinstance(likelihood, Distribution) else None
    lengths, day = aligned.observed.times - aligned.starts, 1 / DAYS_IN[timeline.unit]
    name = aligned.observed.result.rpartition(".")[2]
    for index, source in enumerate(aligned.sources):
        is_own, titles = aligned.source == index, map(words, (name, source.table.header[source.column]))
        has_limits = source.limits is not None and family is not None and not family.is_count
        if has_limits or any(_OF_A_SAMPLE.search(title) and not _OF_A_COUNT.search(title) for title in titles):
            longest = day
        elif family in (families.LogNormal, families.Gamma) and _are_measured_now_and_then(aligned, is_own):
            # One value for each of the sim's steps is what its results show.
            longest = max(day, timeline.dt)
        else:
            continue
        is_longer = source.is_by_spacing & is_own & (lengths > 1.01 * longest)
        for first in np.flatnonzero(is_longer)[:1]:
            refuse(
                ValueError(
                    f"{aligned.where(first)} could be a sample of one day, or the total of {name} over "
                    f"{lengths[first] / day:g} days, since {name} is a flow. Say which: ss.SimData(..., "
                    "period=ss.days(1)) or period='since previous'. Or declare a concentration as a level, which is "
                    "read at each time: ss.outcome(infection, dur=shedding, scale=)."
                )
            )
