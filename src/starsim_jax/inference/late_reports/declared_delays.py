"""Joining each outcome's `reported_after=` to its data, and refusing what a fit could not allow for."""

from collections.abc import Collection, Sequence

from ...errors import CapabilityError
from ...io.dataset import Dataset
from ...io.report_history import ReportHistory
from ...lowering.pipeline import Lowered
from ...model.likelihoods import Exact
from ...model.parameters import Par
from ...model.reporting_delays import reporting_delays
from ...program.nodes import walk
from ...results.observed import Aligned
from ..comparison import DataComparison
from ..parameter_space import Space
from .completeness import ReportingDelay, delay_parameters


def parameters_of_delays(lowered: Lowered, results: Collection[str]) -> dict[Par, str]:
    """Those of the delays of these results, each with a name in case it has none."""
    delays = {x: delay for x, delay in reporting_delays(lowered.scenario.diseases).items() if x in results}
    return {
        par: name if len(set(delays.values())) == 1 else f"{name}_{result.rpartition('.')[2]}"
        for result, delay in delays.items()
        for par, name in delay_parameters(delay).items()
    }


def delay_for(aligned: Aligned, lowered: Lowered, data: Dataset, space: Space) -> ReportingDelay | None:
    """None if the result has no delay, or if a table does not say when it was current, which `check_delays` refuses."""
    if (delay := reporting_delays(lowered.scenario.diseases).get(result := aligned.observed.result)) is None:
        return None
    history = ReportHistory(aligned, data.tables, lowered.program)
    if any(each.current_on is None for each in history.tables):
        return None
    return ReportingDelay(delay, result.rpartition(".")[2], lowered.program.timeline.unit, history, space)


def check_delays(lowered: Lowered, comparisons: Sequence[DataComparison]) -> list[str]:
    """Refuse what cannot be fitted, and return any notes."""
    delays, notes = reporting_delays(lowered.scenario.diseases), list[str]()
    for each in comparisons if delays else ():
        name, delay = each.readout.name, each.reported_after
        if each.readout.full_name not in delays:
            read = (lowered.program.outcomes[x.data].name for x in walk(each.readout.parts) if x.op == "outcome")
            for other in (other for other in read if other in delays):
                raise CapabilityError(
                    f"{name} is worked out from {other}, whose reported_after= applies only to data of its own. Make "
                    f"{name} an ss.outcome, with its own reported_after= if its data are incomplete."
                )
            continue
        if delay is None:
            tables = " and ".join(source.table.name for source in each.aligned.sources)
            raise ValueError(
                f"{name} has reported_after=, so a fit must know the day on which {tables} "
                f"{'were each' if len(each.aligned.sources) > 1 else 'was'} current. Give ss.SimData as_of= or a "
                "column as_of; or give ss.linelist as_of= or reported=."
            )
        if isinstance(each.likelihood, Exact):
            raise CapabilityError(f"{name} has reported_after=, so its recent counts are not exact. Use ss.poisson().")
        delay.check()
        if each.likelihood is None and delay.has_evidence:
            raise ValueError(f"To fit reported_after= of {name}, give a likelihood, such as likelihood=ss.poisson().")
        notes += delay.notes
    return notes
