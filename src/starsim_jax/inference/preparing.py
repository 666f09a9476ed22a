"""From a sim and the arguments of `sim.fit()` to a method that is ready to start."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..backend.devices import on_first
from ..io.dataset import summaries
from ..lowering.transitions.R0_parameters import cancelled_parameters
from .density import LogDensity
from .fit_target import Fittable, posterior_of, require_unknowns
from .longer_density import longer_density
from .methods.choice import check_name, method_for, refusal
from .methods.method_base import Method
from .methods.placing import devices_for


class FitArguments(NamedTuple):
    """What `sim.fit()` was given. `settings` are the method's own.

    With `only_named`, as in a fit saved by an earlier release, `pars` also limits the likelihood's parameters.
    """

    pars: Any
    likelihood: Any
    weights: Any
    method: Any
    seed: int
    devices: Any
    settings: Mapping[str, Any]
    only_named: bool = False


class Prepared(NamedTuple):
    """A fit that is ready to start.

    `reason` is why the method has its devices. The notes are on the series, and the weights, that it leaves out.
    """

    method: Method
    reason: str
    notes_on_data: list[str]
    notes_on_weights: list[str]


def prepared(sim: Fittable, given: FitArguments, quietly: bool = False) -> Prepared:
    """It checks the arguments, and makes no run."""
    check_name(given.method)
    declared, asked = sim, (given.pars, given.likelihood, given.weights)
    sim, posterior, notes = posterior_of(sim, *asked, quietly=quietly, only_named=given.only_named)
    if sim.verbose and not quietly:
        for line in summaries([each.aligned for each in posterior.comparisons], sim.lowered.program):
            print(f"  data: {line}")
    make = functools.partial(method_for(sim, posterior, given.method), **given.settings)
    require_unknowns(posterior)
    devices, reason = devices_for(sim, posterior, make, given.devices)
    untrained = [
        f"the weights of the function in the {slot} are not fitted; train them with optax (docs/neural-rates.md)"
        for slot in sim.lowered.weighted_slots
    ]

    def remade(stop: Any) -> Any:
        with on_first(devices):
            return posterior_of(declared.new(stop=stop), *asked, False, True, given.only_named)[1]

    placed = posterior.on(devices)
    if isinstance(placed, LogDensity) and [each.platform for each in devices] == ["cpu"]:
        placed.longer = functools.cache(functools.partial(longer_density, placed.on(devices), remade))
    with on_first(devices):
        return Prepared(make(sim, placed, given.seed), reason, notes, untrained)


def refuse_unused(method: Method, given: FitArguments) -> None:
    """Refuse a new fit that would drop a prior, or fit what has no effect."""
    posterior = method.posterior
    with_priors = [posterior.short[each.name] for each in posterior.space.unknowns if each.par.prior]
    if with_priors and not (posterior.has_likelihood or method.gives_draws) and given.settings.get("priors", True):
        raise ValueError(
            f"{with_priors[0]} has a prior, which cannot be weighed against the data without a likelihood. Give one, "
            "such as likelihood=ss.poisson(); or use method='abc'; or, to fit without priors, give priors=False."
        )
    for name, disease in cancelled_parameters(posterior.model.program, posterior.space.fitted):
        raise ValueError(
            f"{name} cannot be fitted, since R0= of {disease} sets the level of transmission whatever its value. "
            "Fit R0 in its place, or leave out R0=."
        )


def log_density(sim: Fittable, pars: Any, likelihood: Any, weights: Any) -> LogDensity:
    density = posterior_of(sim, pars, likelihood, weights)[1]
    if not isinstance(density, LogDensity):
        raise refusal(sim, "sim.log_density()")
    require_unknowns(density)
    density.require_likelihood("A log density")
    return density
