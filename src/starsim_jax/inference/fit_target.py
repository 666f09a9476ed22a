"""Putting a fit together: which columns are compared how, and which parameters move."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, Protocol, Self

import numpy as np

from ..errors import CapabilityError, refuse, unknown
from ..io.alignment import align
from ..io.dataset import Dataset
from ..lowering.pipeline import Lowered
from ..model.distributions import Distribution, as_prior, is_numpyros
from ..model.likelihoods import Exact
from ..model.likelihoods import likelihood as own_likelihood
from ..model.modules import code_parameters
from ..model.parameters import Par, read_bounds
from ..program.names import resolve, short_names
from ..program.nodes import Node, evaluate, walk
from ..program.program import Program, Readout
from ..program.reproduction.rescaling import restated_R0
from ..results.observed import Aligned
from ..results.results import Results
from ..solvers.model import Model
from .comparison import DataComparison, Likelihood, as_likelihood, columns_in
from .density import LogDensity
from .late_reports.declared_delays import check_delays, delay_for, parameters_of_delays
from .parameter_space import Space
from .posterior import Posterior
from .prior_arguments import parameters_in
from .samples import refuse_samples
from .trend_checks import require_last_steps


class Fittable(Protocol):
    """What fitting needs of a sim."""

    pars: Any
    scenario: Any
    fit_only_values: dict[str, Any]

    @property
    def data(self) -> Dataset | None: ...
    @property
    def lowered(self) -> Lowered: ...
    @property
    def declared_model(self) -> Model: ...
    @property
    def model(self) -> Model: ...
    @property
    def verbose(self) -> bool: ...
    @property
    def results(self) -> Results: ...
    def new(self, **changes: Any) -> Self: ...
    def run_quietly(self) -> Self: ...
    def with_expected_outcomes(self, names: frozenset[str]) -> Self: ...


def _in_model(lowered: Lowered, name: str) -> str | None:
    """The full name of one of the model's parameters; None for any other, such as a likelihood's."""
    is_own = any(name in (full, full.partition(".")[2]) for full in lowered.parameters)
    return resolve(name, lowered.parameters, "parameter") if is_own else None


def chosen_parameters(lowered: Lowered, pars: Any) -> dict[str, Par | None] | None:
    """`pars=` of a fit: names, or a dict of bounds, priors or parameters. A value of None keeps the declared one."""
    if pars is None:
        return None
    if not isinstance(pars, Mapping):
        return dict.fromkeys([pars] if isinstance(pars, str) else pars)
    chosen: dict[str, Par | None] = {}
    for name, given in pars.items():
        if given is None or isinstance(given, Par):
            chosen[name] = given
        elif isinstance(given, Distribution) or is_numpyros(given):
            chosen[name] = Par(None, prior=as_prior(given, name))
        else:
            full = _in_model(lowered, name)
            chosen[name] = Par(None, bounds=read_bounds(given, lowered.parameters[full].unit if full else None, name))
    return chosen


def model_overrides(lowered: Lowered, chosen: Mapping[str, Par | None] | None) -> dict[str, Par]:
    """The new bounds of the model's own parameters, which lowering needs in order to reserve capacity for them."""
    overrides = {}
    for name, new in (chosen or {}).items():
        if new is not None and (full := _in_model(lowered, name)):
            overrides[full] = lowered.parameters[full].redeclared(new, full)
    return overrides


def _by_result(given: Mapping[str, Any], lowered: Lowered, data: Dataset, what: str) -> dict[str, Any]:
    """A dict by result, or by the data column that stands for one, as a dict by the result's full name."""
    results = [readout.full_name for readout in lowered.program.readouts]
    own, titled = {*results, *short_names(results).values()}, dict[str, dict[str, None]]()
    for each in align(data.tables, lowered.program, None) if given.keys() - own else ():
        for table, column, *_ in each.sources:
            for title in {table.header[column], *table.titles_of(column)} - own:
                titled.setdefault(title, {})[each.observed.result] = None
    keys: dict[str, str] = {}
    for key in given:
        *others, result = titled.get(key) or [resolve(key, results, what)]
        if others:
            refuse(ValueError(f"{key!r} is the title of the data of {others[0]} and of {result}. Name the result."))
        if result in keys and given[keys[result]] is not given[key]:
            refuse(ValueError(f"{keys[result]!r} and {key!r} are both {result}, which is one series. Give only one."))
        keys[result] = key
    return {result: given[key] for result, key in keys.items()}


def declared_likelihoods(lowered: Lowered) -> dict[str, Any]:
    return {
        f"{disease.name}.{name}": outcome.likelihood
        for disease in lowered.scenario.diseases
        for name, outcome in disease.outcomes.items()
        if outcome.likelihood is not None
    }


def _likelihoods(lowered: Lowered, data: Dataset, given: Any) -> tuple[dict[str, Likelihood], Likelihood | None]:
    """The likelihoods by result, and the one for every other."""
    named = declared_likelihoods(lowered)
    if given is not None and not isinstance(given, Mapping):
        return {}, as_likelihood(given, "the data")
    named |= _by_result(given or {}, lowered, data, "result in likelihood=:")
    return {result: as_likelihood(each, result) for result, each in named.items()}, None


def aligned_for(lowered: Lowered, data: Dataset, likelihood: Any = None, is_fit: bool = False) -> list[Aligned]:
    """The data against the results. A column that is neither a result nor a likelihood's argument is an error."""
    named, general = _likelihoods(lowered, data, likelihood)
    reserved = [title for each in (*named.values(), general) if each for title in columns_in(each)]
    return align(data.fitted_tables if is_fit else data.tables, lowered.program, reserved)


def posterior_of(
    sim: Fittable,
    pars: Any,
    likelihood: Any,
    weights: Any,
    checks_data: bool = True,
    quietly: bool = False,
    only_named: bool = False,
) -> tuple[Fittable, Posterior, list[str]]:
    """The sim with any bounds that `pars` adds, its posterior, and the notes on that, which are printed.

    The parameters of `likelihood` are fitted beside any that `pars` names, unless `only_named`.
    """
    sim, chosen = with_chosen(sim, pars)
    space, comparisons, notes = _compared(sim, chosen, likelihood, weights, only_named)
    scenario, noisy = sim.lowered.scenario, _outcomes_with_noise(sim.lowered.program, comparisons)
    if (scenario.is_random or scenario.as_agents) and noisy != scenario.expected_outcomes:
        # The likelihood holds the noise of reporting, which the run would otherwise draw as well.
        sim = sim.with_expected_outcomes(noisy)
        space, comparisons, notes = _compared(sim, chosen, likelihood, weights, only_named)
    model = sim.declared_model
    for each in comparisons:
        if isinstance(each.likelihood, Exact):
            _require_whole(model, each.readout)
        if checks_data:
            refuse_samples(each.aligned, each.likelihood, sim.lowered.program.timeline)
            each.check_data()
    if checks_data:
        notes += check_delays(sim.lowered, comparisons)
    for note in notes if sim.verbose and not quietly else ():
        print(f"  note: {note}")
    is_plain = not (model.solver.is_random or sim.lowered.python_parts)
    return sim, (LogDensity if is_plain else Posterior)(model, space, comparisons, (likelihood, weights)), notes


def _outcomes_with_noise(program: Program, comparisons: list[DataComparison]) -> frozenset[str]:
    """The outcomes that are compared through a likelihood, unless one is `ss.exact`, which needs them drawn."""

    def read_under(kind: Any) -> frozenset[str]:
        parts = (part for each in comparisons if isinstance(each.likelihood, kind) for part in each.readout.parts)
        return frozenset(program.outcomes[node.data].name for node in walk(parts) if node.op == "outcome")

    return read_under(Distribution | own_likelihood) - read_under(Exact)


def with_chosen(sim: Fittable, pars: Any) -> tuple[Fittable, dict[str, Par | None] | None]:
    """The sim with any bounds that `pars` adds, and the parameters that it names."""
    chosen = chosen_parameters(sim.lowered, pars)
    overrides = model_overrides(sim.lowered, chosen)
    # In a fit, R0 holds at every value, and so at a new start.
    moved = [x for x, par in overrides.items() if par.value is not sim.lowered.parameters[x].value]
    overrides = {x: sim.lowered.parameters[x] for x in restated_R0(sim.lowered.program, moved)} | overrides
    return sim.new(pars=overrides) if overrides else sim, chosen


def parameters_in_code(sim: Fittable) -> dict[str, Par]:
    """The plain numbers and parameters that modules written as code define, as the sim has overridden them."""
    code, found = sim.lowered.scenario.code, {}
    given = {each: value for name, value in sim.pars.pars.items() for each in code_parameters(code, name)}
    for module in code:
        for own, declared in module._defined("pars").items():
            name, value = f"{module.name}.{own}", given.get((module, own), declared)
            if isinstance(value, Real) and not isinstance(value, bool):
                found[name] = Par(np.asarray(value, float), own)
            elif isinstance(value, Par) and value.unit is None and value not in sim.lowered.names:
                found[name] = value
    return {name: par for name, par in found.items() if name not in sim.lowered.parameters}


def require_unknowns(posterior: Posterior) -> None:
    if not posterior.space.fitted:
        raise ValueError(
            "There is nothing to fit. Give a parameter bounds or a prior, as in ss.par(0.3, bounds=[0, 1]), or "
            "name it here: sim.fit(pars=dict(beta=[0, 1]))."
        )


def _require_whole(model: Model, readout: Readout) -> None:
    if not model.solver.is_random:
        raise CapabilityError(
            f"ss.exact (for {readout.name}) needs whole counts, which an ODE does not give. Use ss.poisson() or "
            "ss.nbinom(), or a stochastic solver."
        )
    program = model.program.stepped
    (readout,) = (each for each in program.readouts if each.full_name == readout.full_name)
    if not model.solver.has_agents and (readout.formula is not None or not _is_whole(program, readout.parts[0])):
        raise CapabilityError(
            f"ss.exact needs a count of people or of events, but {readout.name} is a multiple of one, or is not "
            "drawn, so it is not a whole number. Use ss.poisson(), or make it an ss.outcome of events among people."
        )


def _is_whole(program: Program, node: Node) -> bool:
    match node.op:
        case "count":
            return node.data[1] not in program.diseases[node.data[0]].continuous
        case "flow":
            flow = program.flows[node.data]
            return not program.diseases[flow.disease_index].is_continuous(flow)
        case "static":
            return not np.any(evaluate(node, {}) % 1)
        case "counter":
            return _is_whole(program, program.counters[node.data])
        case "outcome":
            return program.outcomes[node.data].drawing is not None
    return node.operation.keeps_whole and all(_is_whole(program, each) for each in node.args)


def _compared(
    sim: Fittable, chosen: Any, likelihood: Any, weights: Any, only_named: bool
) -> tuple[Space, list[DataComparison], list[str]]:
    """The parameters, the comparisons, and notes on what they leave out."""
    lowered, data = sim.lowered, sim.data
    if data is None:
        raise ValueError("The sim has no data to fit. Give ss.Sim(..., data=) a CSV file or a data frame.")
    named, general = _likelihoods(lowered, data, likelihood)
    aligned = {each.observed.result: each for each in aligned_for(lowered, data, likelihood, is_fit=True)}
    if weights is not None and not isinstance(weights, Mapping):
        raise TypeError("weights= takes a number for each series, by name: weights=dict(deaths=2).")
    weights = _by_result(weights or {}, lowered, data, "result in weights=:")
    asked = _by_result(likelihood, lowered, data, "result") if isinstance(likelihood, Mapping) else {}
    for result in (asked.keys() | weights.keys()) - aligned.keys():
        raise ValueError(f"{result} has a likelihood or a weight, but no data. " + unknown("series", result, aligned))
    for result, weight in weights.items():
        if np.ndim(weight) or not 0 <= weight < np.inf:
            raise ValueError(f"The weight of {result} must be one number, zero or more, not {weight}.")
    used = {result: named.get(result, general) for result in aligned}
    notes = []
    if any(used.values()):
        for result in (result for result, weight in weights.items() if weight and not used[result]):
            refuse(ValueError(f"{result} has a weight but no likelihood, so it would be left out. Give it one."))
        notes = [f"{result} has data but no likelihood, so it is left out" for result, each in used.items() if not each]
        used = {result: each for result, each in used.items() if each}
    notes += data.notes
    notes += [
        f"totals of {result} are left out where their other parts hold most of them, which would count those twice "
        f"({count} of them); to fit the rest, give the difference in place of the missing part"
        for result in used
        if (count := aligned[result].unused)
    ]
    others = {
        par: role if len(set(used.values())) == 1 else f"{role}_{result.rpartition('.')[2]}"
        for result, each in used.items()
        for role, argument in (each.arguments if each else {}).items()
        for par in parameters_in(argument)
    }
    others |= parameters_of_delays(lowered, used)
    passed = [
        par
        for result, each in used.items()
        if each and chosen and not only_named and (general or result in asked) and weights.get(result, 1.0)
        for argument in each.arguments.values()
        for par in parameters_in(argument)
    ]
    space, readouts = (
        Space(lowered, others, chosen, parameters_in_code(sim), passed, sim.fit_only_values),
        {each.full_name: each for each in lowered.program.readouts},
    )
    comparisons = [
        DataComparison(
            aligned[result],
            readouts[result],
            each,
            weights.get(result, 1.0),
            space,
            delay_for(aligned[result], lowered, data, space),
        )
        for result, each in used.items()
        if weights.get(result, 1.0)
    ]
    if not comparisons:
        raise ValueError("Every series has a weight of zero, so there is nothing to fit to.")
    require_last_steps(lowered, comparisons)
    return space, comparisons, notes
