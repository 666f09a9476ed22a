"""Putting a fit together: which columns are compared how, and which parameters move."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..errors import unknown
from ..model.distributions import Distribution
from ..model.parameters import Par, read_bounds
from ..program.lowering import Lowered
from ..program.program import resolve, short_names
from ..results.alignment import Aligned, align
from ..results.data import SimData
from ..simulator import Model
from .arguments import parameters_in
from .comparison import Comparison, Likelihood, as_likelihood, columns_in
from .density import LogDensity
from .space import Space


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
        elif isinstance(given, Distribution):
            chosen[name] = Par(None, prior=given)
        else:
            full = _in_model(lowered, name)
            chosen[name] = Par(None, bounds=read_bounds(given, lowered.parameters[full].unit if full else None, name))
    return chosen


def model_overrides(lowered: Lowered, chosen: Mapping[str, Par | None] | None) -> dict[str, Par]:
    """The new bounds of the model's own parameters, which lowering needs in order to make room for them."""
    overrides = {}
    for name, new in (chosen or {}).items():
        if new is not None and (full := _in_model(lowered, name)):
            overrides[full] = lowered.parameters[full].redeclared(new, full)
    return overrides


def _by_result(given: Mapping[str, Any], lowered: Lowered, data: SimData, what: str) -> dict[str, Any]:
    """A dict by result, or by the data column that stands for one, as a dict by the result's full name."""
    results = [readout.full_name for readout in lowered.program.readouts]
    aliases = {data.table.header[column]: result for result, column in data.aliases.items()}
    own = {*results, *short_names(results).values()}
    return {resolve(key if key in own else aliases.get(key, key), results, what): value for key, value in given.items()}


def _likelihoods(lowered: Lowered, data: SimData, given: Any) -> tuple[dict[str, Likelihood], Likelihood | None]:
    """The likelihoods by result, and the one for every other."""
    named = {
        f"{disease.name}.{name}": outcome.likelihood
        for disease in lowered.scenario.diseases
        for name, outcome in disease.outcomes.items()
        if outcome.likelihood is not None
    }
    if given is not None and not isinstance(given, Mapping):
        return {}, as_likelihood(given, "the data")
    named |= _by_result(given or {}, lowered, data, "result in likelihood=:")
    return {result: as_likelihood(each, result) for result, each in named.items()}, None


def aligned_for(lowered: Lowered, data: SimData, likelihood: Any = None) -> list[Aligned]:
    """The data against the results. A column that is neither a result nor a likelihood's argument is an error."""
    named, general = _likelihoods(lowered, data, likelihood)
    return align(data, lowered.program, [x for each in (*named.values(), general) if each for x in columns_in(each)])


def build_density(
    lowered: Lowered, model: Model, data: SimData | None, chosen: Any, likelihood: Any, weights: Any
) -> tuple[LogDensity, list[str]]:
    """The density, and notes on what it leaves out."""
    if data is None:
        raise ValueError("The sim has no data to fit. Give ss.Sim(..., data=) a CSV file or a data frame.")
    named, general = _likelihoods(lowered, data, likelihood)
    aligned = {each.observed.result: each for each in aligned_for(lowered, data, likelihood)}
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
        notes = [f"{result} has data but no likelihood, so it is left out" for result, each in used.items() if not each]
        used = {result: each for result, each in used.items() if each}
    others = {
        par: role if len(set(used.values())) == 1 else f"{role}_{result.rpartition('.')[2]}"
        for result, each in used.items()
        for role, argument in (each.arguments if each else {}).items()
        for par in parameters_in(argument)
    }
    space, readouts = Space(lowered, others, chosen), {each.full_name: each for each in lowered.program.readouts}
    comparisons = [
        Comparison(aligned[result], readouts[result], each, weights.get(result, 1.0), data, space)
        for result, each in used.items()
        if weights.get(result, 1.0)
    ]
    if not comparisons:
        raise ValueError("Every series has a weight of zero, so there is nothing to fit to.")
    return LogDensity(model, space, comparisons), notes


def require_likelihood(density: LogDensity, what: str) -> None:
    if not density.has_likelihood:
        name = density.comparisons[0].readout.name
        raise ValueError(f"{what} needs a likelihood, such as likelihood=dict({name}=ss.poisson()).")
