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
from .keywords import completed


class HIV(Disease):
    """HIV: `acute`, `chronic` and `late` infection, then death; and treatment, `ART`, which only a delivery starts.

    The stages' lengths and their factors on `beta` are those of Hollingsworth, Anderson and Fraser (2008), rounded, and
    treatment's is that of Cohen and others (2011). By default 5% of adults start chronic.

    Args:
        beta: Transmission in the chronic stage. The default is a chance per act of 0.0015 from a man to a woman, and
            0.001 from a woman to a man.
        dur_chronic: The time in the chronic stage. The default is a gamma of mean 8 years and shape 2.
        dropout: The rate of leaving treatment. The default is 0.05 a year.
        **options: The keywords of `ss.Disease`.

    Examples:
        >>> ss.library.HIV().states
        (S, acute, chronic, late, ART)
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
        """Make the deliveries of yearly testing, and of treatment a month after a positive test.

        Args:
            start: The time of the first round of tests. The default is the sim's start.
            coverage: The share of untreated adults who are tested in each round.
            linkage: The share of the positives who start ART.

        Returns:
            A list for `interventions=`.

        Examples:
            >>> ss.library.HIV().care(start=2010)
            [testing, treatment]
        """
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
    """Make a sim of HIV on a sexual network, with births, deaths and care.

    The population grows, results are monthly, and care begins ten years in.

    Args:
        n_agents: The number of agents at the start.
        start: The first year.
        stop: The last year.
        **options: Keywords of `ss.Sim`, which replace this one's.

    Returns:
        The sim, not yet run.

    Examples:
        >>> ss.library.hiv_sim(n_agents=2000)
        Sim(hiv; year 2000 to 2030; not run)
    """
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
