"""Building a sim's static networks, once it is known that they fit."""

import numpy as np

from ..model.networks import StaticNet, Ties, turned_round
from ..settings import require_memory
from .lowering import Lowered
from .notes import Remarks


def built_ties(lowered: Lowered, other_numbers: int, remarks: Remarks) -> tuple[Ties, ...]:
    """The lists of each static network, if the sim runs as agents. A run holds `other_numbers` besides."""
    scenario, plan = lowered.scenario, lowered.program.agents
    if plan is None:
        return ()
    networks = [network for network in scenario.networks if isinstance(network, StaticNet)]
    numbers = other_numbers + sum(network.numbers_held(plan.agents) for network in networks)
    require_memory(numbers, f"A run of {plan.agents:,} agents with their ties", "Use fewer agents or ties")
    built = tuple(network.ties(plan.agents, scenario.nodes.ids) for network in networks)
    is_counted = scenario.n_agents is None and any(
        x.edges and x.edges.size is None and not x.is_directed for x in networks
    )
    if (
        is_counted
        and (alone := np.count_nonzero(sum(np.diff(ties.starts) for ties in built) == 0)) > plan.agents // 100
    ):
        remarks.caution(
            f"{alone:,} of the ids from 0 to {plan.agents - 1:,} are in no tie, and are taken as agents without any; "
            "if the ids are labels, give labels=True"
        )
    turned = [networks[x.ties] for x in plan.routes if x.outward is not None]
    return built + tuple(turned_round(network.ties(plan.agents, scenario.nodes.ids)) for network in turned)
