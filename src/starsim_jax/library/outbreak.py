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
from .options import completed


class Outbreak(Disease):
    """Latent (`E`), then infectious: before symptoms (`P`) and with them (`I`), or never with them (`A`).

    `beta` is the hazard along one tie. The values are illustrative, not those of one pathogen. 20 start latent.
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
        """The share `testing` are tested at onset, and hear a day later. The positive isolate for 10 days.

        Each of their contacts is traced with the chance `tracing`, a day after that, and is quarantined for 14.
        Isolation and quarantine leave the share `left` of a person's transmission, and quarantine of their risk too.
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
    """150 days in a small world of 10 ties each. Other keywords replace those of the sim."""
    disease = Outbreak()
    arguments: dict[str, Any] = dict(
        networks=StaticNet(n_contacts=10, rewire=0.3),
        interventions=disease.test_trace_isolate(testing, tracing),
        stop=150,
    )
    return Sim(disease, n_agents=n_agents, **(arguments | options))
