"""`pars=` of a projection: other values, or priors, in a scenario."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..backend.workers import workers
from ..model.distributions import Distribution, as_prior, is_numpyros
from ..model.parameters import Par, plain_value
from ..program.names import is_among, resolve_parameter
from .fit_target import Fittable
from .parameter_space import Space
from .posterior import Posterior
from .prior_arguments import parameters_in
from .projection import Values
from .runner import Runner

# The draws at which the fitted series are compared, and the share of each one's peak by which they may differ.
_COMPARED, _SAME = 4, 1e-3
_TRIED = 100


def named_scenarios(interventions: Any, pars: Any) -> dict[Any, tuple[Any, Mapping[str, Any]]]:
    """Each scenario's interventions and values. The only one of a plain projection is named None."""
    if not isinstance(pars, Mapping | None):
        raise TypeError(f"pars= is a dict of values by name, or of such dicts by scenario, not {type(pars).__name__}.")
    pars = pars or {}
    is_scenario = [isinstance(each, Mapping | None) for each in pars.values()]
    if any(is_scenario) and not all(is_scenario):
        raise ValueError("pars= has both values and scenarios. Put the values in the dict of each scenario.")
    has_several, has_own = isinstance(interventions, Mapping), any(is_scenario)
    names = list(interventions if has_several else pars if has_own else [None])
    if (has_several or has_own) and (not names or None in names):
        raise ValueError("Give each scenario a name: interventions=dict(baseline=None, vaccine=campaign).")
    for name in (name for name in pars if has_own and name not in names):
        raise ValueError(f"pars= has the scenario {name!r}, but those of interventions= are {names}.")
    # A copy for each scenario marks its values as its own, which it must then use.
    return {
        name: (interventions[name] if has_several else interventions, dict(pars.get(name) or {}) if has_own else pars)
        for name in names
    }


def declarations(sims: Sequence[Fittable], pars: Sequence[Mapping[str, Any]]) -> list[dict[str, Par]]:
    """For each scenario's sim, the parameters that `pars` replace, by full name.

    Where scenarios share one dict, each takes what it has a parameter for, as a baseline has no vaccine's efficacy.
    """
    found = []
    for sim, given in zip(sims, pars, strict=True):
        others = [x.lowered.parameters for x, own in zip(sims, pars, strict=True) if own is given]
        declared, own = sim.lowered.parameters, dict[str, Par]()
        for name, value in given.items():
            if is_among(name, declared) or not any(is_among(name, each) for each in others):
                if (full := resolve_parameter(name, declared)) in own:
                    raise ValueError(f"{full} is given twice in pars=, under two names.")
                own[full] = _declaration(sim, full, value)
        found.append(own)
    return found


def _declaration(sim: Fittable, name: str, given: Any) -> Par:
    old = sim.lowered.parameters[name]
    if isinstance(given, Par):
        return given
    if isinstance(given, Distribution) or is_numpyros(given):
        new = old.replace(prior=(prior := as_prior(given, name)))
        if parameters_in(prior):
            raise ValueError(f"The prior of {name} in pars= has a parameter of its own. Give it numbers.")
        # The declared value may lie outside the prior, and the sim is built for one inside.
        inside = (
            Space(sim.lowered, {}, {}, {})
            .prior(new, {})
            .sample(np.random.default_rng(0), (_TRIED, *np.shape(old.value)))
        )
        return Par(np.mean(inside, 0), prior=new.prior)
    return Par(plain_value(given, old.unit, name))


def require_same_fit(
    posterior: Posterior, sides: Sequence[tuple[Fittable, Values]], keys: np.ndarray, names: Sequence[str]
) -> None:
    """Refuse values that change what was fitted to the data, since the other parameters would then no longer fit."""
    expected = []
    for sim, values in sides:
        few = {name: each[:_COMPARED] for name, each in values.items()}
        with workers("runs", len(keys[:_COMPARED]), False) as pool:
            expected.append(posterior.expected_in(Runner(sim)(few, keys[:_COMPARED], pool).results))
    for comparison, before, after in zip(posterior.comparisons, *expected, strict=True):
        before, after = np.asarray(before), np.asarray(after)
        # A run that fails is reported with the projection.
        if (abs(after - before) > _SAME * abs(before).max(-1, keepdims=True)).any():
            raise ValueError(
                f"pars= ({', '.join(names)}) changes {comparison.readout.name} while there are data, so the runs would "
                "no longer fit them. For a change from a date, give interventions=ss.modify(name, set=value, "
                "when=ss.schedule(start=date)); or, for what might have been, pass conditioned=False."
            )
