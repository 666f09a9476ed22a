"""An outbreak that is met by testing, tracing and isolation."""

from typing import Any

from ..lowering.public_disease import Disease
from ..model.deliveries import Delivery, screen
from ..model.distributions import gamma, lognormal
from ..model.modifiers import modify
from ..model.networks import StaticNet
from ..model.parameters import par
from ..model.products import Diagnostic
from ..model.schedules import on
from ..model.transitions import Transition, states
from ..model.units import days, perday
from ..sim import Sim
from .keywords import completed


class Outbreak(Disease):
    """A disease that spreads before symptoms and without them, for studying contact tracing.

    People are latent (`E`), and then infectious: before symptoms (`P`) and with them (`I`), or never with them (`A`).
    The values are illustrative, not those of one pathogen. By default 20 start latent.

    Args:
        beta: The hazard along one tie. The default is 0.035 a day.
        p_symptoms: The share who come to have symptoms.
        **options: The keywords of `ss.Disease`.

    Examples:
        >>> ss.library.Outbreak().states
        (S, E, P, I, A, R)
    """

    def __init__(self, beta: Any = None, p_symptoms: Any = 0.7, **options: Any) -> None:
        S, E, P, I, A, R = states("S E P I A R")
        super().__init__(
            infection=S >> E @ (perday(0.035) if beta is None else beta) * (P | I | A),
            incubation=Transition(
                E, {P: par(p_symptoms, name="p_symptoms"), A: None}, dur=lognormal(days(3.0), days(1.5))
            ),
            onset=Transition(P, I, dur=gamma(mean=days(2.0), shape=4)),
            recovery=Transition(I, R, dur=gamma(mean=days(5.0), shape=4)),
            clearance=Transition(A, R, dur=gamma(mean=days(7.0), shape=4)),
            **completed(Outbreak, options, init_n=dict(E=20.0)),
        )

    def test_trace_isolate(self, testing: Any = 0.8, tracing: Any = 0.6, left: Any = 0.1) -> list[Any]:
        """Make the interventions of testing, contact tracing and isolation.

        People are tested at onset, and hear a day later. The positive isolate for 10 days. Their contacts are traced a
        day after that, and are quarantined for 14.

        Args:
            testing: The share who are tested at onset.
            tracing: The chance that each contact is traced.
            left: The share of a person's transmission that isolation and quarantine leave, and of their risk that
                quarantine leaves.

        Returns:
            A list for `interventions=`.

        Examples:
            >>> [each.name for each in ss.library.Outbreak().test_trace_isolate(tracing=0.5)]
            ['testing', 'tracing', 'isolation', 'quarantine']
        """
        test = screen(
            Diagnostic(0.9, result_delay=days(1.0)), when=on(self.onset), coverage=testing, disease=self, name="testing"
        )
        traced = Delivery(
            when=on(test.positive, delay=days(1.0)), trace=True, coverage=tracing, disease=self, name="tracing"
        )
        is_isolated, is_quarantined = test.positive.since < days(10.0), traced.since < days(14.0)
        return [
            test,
            traced,
            modify(self.rel_trans, multiply=left, who=is_isolated | is_quarantined, name="isolation"),
            modify(self.rel_sus, multiply=left, who=is_quarantined, name="quarantine"),
        ]


def outbreak_sim(n_agents: int = 10_000, testing: Any = 0.8, tracing: Any = 0.6, **options: Any) -> Sim:
    """Make a sim of `Outbreak` and its response, for 150 days in a small world of 10 ties each.

    Args:
        n_agents: The number of agents.
        testing: The share who are tested at onset.
        tracing: The chance that each contact of a positive is traced.
        **options: Keywords of `ss.Sim`, which replace this one's.

    Returns:
        The sim, not yet run.

    Examples:
        >>> ss.library.outbreak_sim(n_agents=2000, stop=60)
        Sim(outbreak; day 0 to 60; not run)
    """
    disease = Outbreak()
    arguments: dict[str, Any] = dict(
        networks=StaticNet(n_contacts=10, rewire=0.3),
        interventions=disease.test_trace_isolate(testing, tracing),
        stop=150,
    )
    return Sim(disease, n_agents=n_agents, **(arguments | options))
