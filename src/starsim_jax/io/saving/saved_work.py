"""What a file holds of a sim, a MultiSim and a fit."""

import copy
import warnings
from typing import Any, NoReturn

import numpy as np

from ...agents.scripting.agent_arrays import AgentArray
from ...ensembles.jobs import Runs
from ...ensembles.same_R0 import refuse_undone_scenarios
from ...errors import WAIVED, CapabilityError, refuse, waiving
from ...inference.findings import Findings
from ...inference.fitting import Fit
from ...inference.methods.method_base import MethodResult
from ...inference.posterior import Posterior
from ...inference.preparing import FitArguments, prepared
from ...model.modules import Names
from ...multisim import MultiSim
from ...results.differences import Differences
from ...results.outbreak_size import Fate
from ...results.results import Results
from ...sim import Sim
from ...solvers.status import OK, renumbered
from .earlier_releases import EndedFit, lowered_again
from .plain_values import NotPlainError, ValueWriter
from .record_reader import RecordReader
from .record_writer import Record, RecordWriter, Unsupplied, own_attributes
from .rereading import reread
from .saved_results import MismatchError, read_results, write_results
from .supplied_code import MissingCodeError


def sims_of(work: Any) -> list[Any]:
    if isinstance(work, MultiSim):
        return list(work.sims.values())
    return [work.declared if isinstance(work, Fit) else work]


def write_sim(writer: RecordWriter, sim: Sim) -> Record:
    saved = {"sim": writer.sim(sim)}
    if sim._paused:
        raise CapabilityError(
            "A paused sim cannot be saved. Finish it with sim.run(), or save sim.new(), whose run(until=) gives the "
            "same run again."
        )
    if sim._results is None:
        return saved
    collected = {each.name: writer.fields(_collected(each, getattr(sim, each.name))) for each in sim.scenario.code}
    results = write_results(writer, sim.results, sim.declared_model)
    return saved | {"results": results, "notes": sim.notes, "solver": str(sim.solver), "modules": collected}


def _collected(declared: Any, ran: Any) -> dict[str, Any]:
    """The plain values that a module's code left on its copy, such as an analyzer's findings."""
    kept = {}
    for name, value in own_attributes(ran).items():
        try:
            ValueWriter().write(value)
            kept[name] = value
        except NotPlainError:
            if not (name in ("sim", "results", *vars(declared)) or isinstance(value, AgentArray)):
                warnings.warn(
                    f"{ran.name}.{name} is not saved, since it holds more than numbers, text, arrays and frames.",
                    stacklevel=5,
                )
    return kept


def _sim_of(reader: RecordReader, saved: Record, is_run: bool) -> Sim:
    sim = lowered_again(reader.whole(saved["sim"]), is_run=False)
    reader.rereadings += reread(sim)
    return lowered_again(sim, is_run) if is_run else sim


def read_sim(reader: RecordReader, saved: Record) -> Sim:
    sim = _sim_of(reader, saved, is_run="results" in saved)
    if "results" not in saved:
        return sim
    results, modules = read_results(reader, saved["results"], sim.declared_model, reader.is_earlier), {}
    for declared in sim.scenario.code:
        module = modules[declared.name] = copy.copy(getattr(sim, declared.name))
        own = {x.name: results[x.full_name].values for x in results.program.readouts if x.module == declared.name}
        vars(module).update(reader.fields(saved["modules"][declared.name]))
        vars(module)["results"] = Names(f"result of {declared.name}:", own)
    return sim._restore(results, saved["notes"], modules)


def write_multisim(writer: RecordWriter, msim: MultiSim) -> Record:
    if any(isinstance(runs.results, Differences) for runs in msim.runs.values()):
        raise CapabilityError(
            "Differences cannot be saved. Save the MultiSim that they are from, and call diff() again."
        )
    given = msim.arguments
    return {
        "scenarios": [
            {"name": writer.write(name), "sim": writer.sim(sim), "notes": sim.notes}
            | ({"runs": _write_runs(writer, msim.runs[name])} if msim.runs else {})
            for name, sim in msim.sims.items()
        ],
        "keywords": writer.fields(dict(n_runs=given.n_runs, pars=given.pars, verbose=msim.verbose)),
        "keep": writer.placed(given.keep, "keep= of ss.parallel"),
    }


def _write_runs(writer: RecordWriter, runs: Runs) -> Record:
    failed = np.flatnonzero(runs.status != OK).tolist()
    return {
        **(
            {"results": write_results(writer, runs.results, runs.model)}
            if isinstance(runs.results, Results)
            else {"kept": writer.placed(runs.results, "what keep= returned")}
        ),
        **writer.fields(dict(status=runs.status, pars=runs.pars, keys=runs.keys)),
        "fates": {name: writer.fields(fate._asdict()) for name, fate in runs.fates.items()},
        "problems": writer.write({run: runs.problem(run) for run in failed}),
    }


def _if_supplied(reader: RecordReader, saved: Any) -> Any:
    """Code that only further work needs. If it was not passed, what is missing is said when it is called."""
    try:
        return reader.whole(saved)
    except MissingCodeError as error:
        return _Missing(str(error), reader, saved)


class _Missing(Unsupplied):
    """Stands in for a function, or for an optax optimiser."""

    def __init__(self, message: str, reader: RecordReader, saved: Any) -> None:
        self.message, self._reader, self._saved = message, reader, saved

    def written(self, writer: RecordWriter) -> Any:
        return self._reader.copied(self._saved, writer, {})

    def __call__(self, *args: Any, **keywords: Any) -> NoReturn:
        raise MissingCodeError(self.message)

    init = update = __call__


def read_multisim(reader: RecordReader, saved: Record) -> MultiSim:
    scenarios = {reader.read(each["name"]): each for each in saved["scenarios"]}
    sims = {name: _sim_of(reader, each, "runs" in each) for name, each in scenarios.items()}
    msim = MultiSim(sims.get(None, sims), keep=_if_supplied(reader, saved["keep"]), **reader.fields(saved["keywords"]))
    for name, each in scenarios.items():
        if runs := each.get("runs"):
            model, sims[name].notes = sims[name].declared_model, each["notes"]
            status, pars, keys, problems = (reader.read(runs[x]) for x in ("status", "pars", "keys", "problems"))
            results = (
                read_results(reader, runs["results"], model, reader.is_earlier)
                if "results" in runs
                else reader.whole(runs["kept"])
            )
            fates = {disease: Fate(**reader.fields(fate)) for disease, fate in runs["fates"].items()}
            msim.runs[name] = Runs(
                model, results, renumbered(status, model.solver), fates, pars, keys, msim.n_runs, problems
            )
    if reader.is_earlier and msim.runs:
        refuse_undone_scenarios(sims, next(iter(msim.runs.values())).pars)
    return msim


def write_fit(writer: RecordWriter, fit: Fit) -> Record:
    given = fit.arguments
    return {
        "sim": writer.sim(*sims_of(fit)),
        "keywords": {
            x: writer.placed(getattr(given, x), f"{x}= of the fit") for x in ("pars", "likelihood", "weights")
        },
        "method": writer.placed(fit.method if given.method is None else given.method, "method= of the fit"),
        "settings": {name: writer.placed(x, f"{name}= of the fit") for name, x in given.settings.items()},
        "seed": given.seed,
        "values": writer.fields(fit.samples or fit.pars),
        "outcome": writer.fields(fit._found.outcome._asdict()),
        "interrupted": fit.interrupted,
        "state": writer.write(fit.state),
    }


def read_fit(reader: RecordReader, saved: Record) -> Fit:
    sim = lowered_again(reader.whole(saved["sim"]), is_run=False)
    given = {name: reader.whole(x) for name, x in saved["keywords"].items()}
    settings = {name: _if_supplied(reader, x) for name, x in saved["settings"].items()}
    method = _if_supplied(reader, saved["method"])
    arguments = FitArguments(**given, method=method, seed=saved["seed"], devices=None, settings=settings)
    state, values = _understood(reader, saved["state"]), reader.fields(saved["values"])
    reader.rereadings += reread(sim, lambda: prepared(sim.new(), arguments, quietly=True))
    with waiving() as errors:
        # Its own sim is not marked as refused, since whatever is asked of the fit runs that.
        own = sim.new() if WAIVED in vars(sim) else sim
        ready = prepared(own, arguments, quietly=True)
        if set(values) != _fitted_names(ready.method.posterior):
            # So it was fitted by the release of version 1, or resumed from such a fit.
            arguments = arguments._replace(only_named=True)
            ready = prepared(own, arguments, quietly=True)
    for error in errors:
        refuse(error)
    method = ready.method
    outcome = MethodResult(
        **reader.fields({name: x for name, x in saved["outcome"].items() if name in MethodResult._fields})
    )
    if not _gives(method.posterior, outcome.x, values):
        # The values are what was found. The vector, and the state that holds it, are only how a version writes them.
        outcome = outcome._replace(x=_vectors(method.posterior, values, outcome.x.shape[:-1]), covariance=None)
        state = None
    fit = Fit(sim, arguments, state, saved["interrupted"])
    fit._prepared, fit._found = ready, Findings(method, outcome)
    waived = [*vars(sim).get(WAIVED, ()), *errors]
    return EndedFit(fit, waived) if state is None or waived else fit


def _fitted_names(posterior: Posterior) -> set[str]:
    return {posterior.short[name] for name in posterior.space.fitted}


def _understood(reader: RecordReader, state: Any) -> Any:
    try:
        return reader.read(state)
    except (KeyError, TypeError):
        return None


def _gives(posterior: Posterior, x: np.ndarray, values: dict[str, Any]) -> bool:
    if set(values) != _fitted_names(posterior):
        raise MismatchError("its fitted parameters are others")
    if x.shape[-1] != posterior.space.size:
        return False
    found = posterior.constrain(x)
    return all(
        np.allclose(found[name], each, rtol=1e-4, atol=1e-6 * np.abs(each).max()) for name, each in values.items()
    )


def _vectors(posterior: Posterior, values: dict[str, Any], shape: tuple[int, ...]) -> np.ndarray:
    points = ({name: np.asarray(each)[at] for name, each in values.items()} for at in np.ndindex(shape))
    return np.reshape([posterior.unconstrain(point) for point in points], (*shape, -1))
