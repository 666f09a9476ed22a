"""HIV on a network of partnerships, with testing and treatment."""

import numbers
from typing import Any

from ..lowering.public_disease import Disease
from ..model.conditions import person
from ..model.deliveries import Delivery, screen
from ..model.distributions import gamma
from ..model.parameters import par
from ..model.partnerships import SexualNet, peract
from ..model.people import Births, Deaths, People
from ..model.products import Diagnostic
from ..model.schedules import on, schedule
from ..model.transitions import State, Transition, dead
from ..model.units import freqperyear, months, peryear, years
from ..sim import Sim
from .options import completed


class HIV(Disease):
    """Acute, chronic and late infection, then death; and treatment (`ART`), which only a delivery starts.

    `beta` is for the chronic stage. The stages' lengths and their factors on it are those of Hollingsworth, Anderson
    and Fraser (2008), rounded, and treatment's is that of Cohen and others (2011). 5% of adults start chronic.
    """

    def __init__(self, beta: Any = None, dur_chronic: Any = None, dropout: Any = None, **options: Any) -> None:
        S, acute, chronic = State("S"), State("acute", rel_trans=26.0), State("chronic")
        late, ART = State("late", rel_trans=7.0), State("ART", rel_trans=0.04)
        beta = peract(m2f=0.0015, f2m=0.001) if beta is None else beta
        dur_chronic = gamma(mean=years(8.0), shape=2) if dur_chronic is None else dur_chronic
        super().__init__(
            infection=S >> acute @ beta * (acute | chronic | late | ART),
            settling=Transition(acute, chronic, dur=par(months(3.0), name="dur_acute")),
            progression=Transition(chronic, late, dur=par(dur_chronic, name="dur_chronic")),
            death=Transition(late, dead, dur=par(months(9.0), name="dur_late")),
            dropout=Transition(ART, chronic, rate=par(peryear(0.05) if dropout is None else dropout, name="dropout")),
            prevalence=(acute | chronic | late | ART).frac,
            **completed(HIV, options, init_prev=dict(chronic=0.05 * (person.age >= 15))),
        )

    def care(self, start: Any = None, coverage: Any = 0.3, linkage: Any = 0.9) -> list[Delivery]:
        """Yearly tests of that `coverage` of untreated adults. A month on, `linkage` of the positives start ART."""
        testing = screen(
            Diagnostic(detects=self.chronic | self.late),
            who=(person.age >= 15) & ~self.ART,
            when=schedule(every=years(1.0), start=start),
            coverage=coverage,
            name="testing",
        )
        moves = [self.chronic >> self.ART, self.late >> self.ART]
        return [
            testing,
            Delivery(moves, when=on(testing.positive, delay=months(1.0)), coverage=linkage, name="treatment"),
        ]


def hiv_sim(n_agents: int = 10_000, start: float = 2000, stop: float = 2030, **options: Any) -> Sim:
    """A growing population, by the month, with care from ten years in. Other keywords replace those of the sim."""
    if not all(isinstance(year, numbers.Real) for year in (start, stop)):
        raise TypeError(f"start= and stop= of hiv_sim are years, such as 2000, not {start!r} and {stop!r}.")
    hiv = HIV()
    arguments: dict[str, Any] = dict(
        networks=SexualNet(dur=years(2.0), acts=freqperyear(80.0), n_contacts=1.0, concurrency=True),
        people=People(n_agents),
        demographics=[Births(30.0), Deaths(12.0)],
        interventions=hiv.care(start + 10) if start + 10 < stop else None,
        dt=months(1.0),
    )
    return Sim(hiv, start=start, stop=stop, unit="year", **(arguments | options))
