"""The parameters that a projection's further interventions bring, which the fit knows nothing of."""

from collections.abc import Container, Hashable, Sequence

import numpy as np

from .fit_target import Fittable, parameters_in_code
from .parameter_space import Space, Unknown
from .prior_draws import from_prior
from .projection import Values

# What addresses the draws of the scenarios' own parameters, apart from any of a method's.
SCENARIOS = 2**31


class ScenarioPriors:
    """Draws those that have a prior, or two bounds. One that is in several scenarios has the same draws in each.

    Args:
        fitted: The fit's own parameters.
        sims: The sim of each scenario.
        rng: The source of the draws.
        replaced: For each sim, the parameters that its scenario declares anew, whether or not they were fitted.
    """

    def __init__(
        self, fitted: Space, sims: Sequence[Fittable], rng: np.random.Generator, replaced: Sequence[Container[str]] = ()
    ) -> None:
        self._replaced = dict(zip(sims, replaced, strict=False))
        self._fitted, self._rng, self._draws = fitted, rng, dict[Hashable, np.ndarray]()
        self._spaces = {sim: self._space(sim) for sim in sims}

    def _space(self, sim: Fittable) -> Space:
        """Its unknowns are the new parameters, after those of their priors."""
        every = Space(sim.lowered, {}, {}, parameters_in_code(sim))
        taken = {*self._fitted.pars, *(every.names[par] for par in self._fitted.names if par in every.names)}
        taken = {name for name in taken if name not in self._replaced.get(sim, ())}
        new = [name for name, par in every.pars.items() if name not in taken and par.is_fitted]
        return Space(sim.lowered, {}, dict.fromkeys(new), parameters_in_code(sim)) if new else every

    def _uncertain(self, sim: Fittable) -> list[Unknown]:
        """A single bound only limits a value."""
        return [x for x in self._spaces[sim].unknowns if x.par.prior or np.isfinite(x.high - x.low).all()]

    @property
    def are_drawn(self) -> bool:
        return any(map(self._uncertain, self._spaces))

    def names_in(self, sim: Fittable) -> dict[str, str]:
        """The fit's parameters that an intervention reads first, and so gives another name; and that name."""
        names = sim.lowered.names
        return {old: names[par] for par, old in self._fitted.names.items() if names.get(par, old) != old}

    def renamed(self, sim: Fittable, values: Values) -> Values:
        """The fit's values, with each also under any other name that it has in a scenario."""
        names = self._spaces[sim].names
        return values | {
            names[par]: values[old] for par, old in self._fitted.names.items() if par in names and old in values
        }

    def draw(self, sim: Fittable, values: Values) -> Values:
        """A value of each new parameter for each of the fit's `values`, which its prior may read."""
        space, count, drawn = self._spaces[sim], len(next(iter(values.values()))), Values()
        declared = {name: par for par, name in space.names.items()}
        for each in self._uncertain(sim):
            # A parameter that was written inline is made again for each sim, but keeps its name and its prior.
            own = each.name, each.par.prior, each.low.tobytes(), each.high.tobytes()
            keys = (own,) if each.name in self._replaced.get(sim, ()) else (declared.get(each.name, each.par), own)
            found = next((self._draws[key] for key in keys if key in self._draws), None)
            drawn[each.name] = from_prior(space, each, values | drawn, self._rng, count) if found is None else found
            self._draws |= dict.fromkeys(keys, drawn[each.name])
        return drawn
