"""A vaccine's effect on onward transmission, against equations written by hand."""

import jax
import numpy as np
import pytest
import reference

import starsim_jax as ss

N, DAYS, BETA, GAMMA, SEEDED = 20_000, 30, 0.5, 0.2, 0.02
COVERAGE, EFFICACY, LASTS, REL_TRANS = 0.6, 0.3, 40, 0.4


def vaccinated(leaky=True, **options):
    vaccine = ss.Vaccine(EFFICACY, waning=LASTS, leaky=leaky, rel_trans=REL_TRANS)
    disease = ss.SIR(beta=BETA, dur_inf=1 / GAMMA, init_prev=SEEDED)
    campaign = ss.vaccinate(vaccine, when=0, coverage=COVERAGE)
    return ss.Sim(disease, interventions=campaign, total_pop=N, stop=DAYS, **options)


def by_hand(leaky=True, rel_trans=REL_TRANS):
    """The susceptible and the infectious at each time, shaped (time, level): without the vaccine, and with it."""
    if leaky:
        shares, catching = np.array([1 - COVERAGE, COVERAGE]), np.array([1, 1 - EFFICACY])
    else:
        shares = np.array([1 - COVERAGE, COVERAGE * EFFICACY, COVERAGE * (1 - EFFICACY)])
        catching = np.array([1, 0, 1])

    def waning(people):
        return np.array([people[1:].sum(), *-people[1:]]) / LASTS

    def slope(t, y):
        S, I = y.reshape(2, -1)
        infection = BETA * (I[0] + rel_trans * I[1:].sum()) / N * catching * S
        return waning(S) - infection, waning(I) + infection - GAMMA * I

    solution = reference.solve(slope, N * np.outer([1 - SEEDED, SEEDED], shares), np.arange(DAYS + 1))
    return np.split(solution, 2, axis=1)


@pytest.mark.parametrize("leaky", [True, False])
def test_everyone_who_holds_a_vaccine_transmits_less_until_it_wanes(leaky):
    infectious = vaccinated(leaky).run().results.I.by("vaccine").values
    # The first time point comes before the campaign.
    reference.assert_within_contract(infectious[1:], by_hand(leaky)[1][1:])


def test_R0_is_that_before_the_vaccine_and_Rt_is_that_of_the_next_generation_matrix():
    sim = vaccinated().run()
    assert sim.model.R0() == pytest.approx(BETA / GAMMA)
    # Of those infected without and with the vaccine, the days that each spends without it and with it.
    days = np.linalg.inv([[GAMMA, -1 / LASTS], [0, GAMMA + 1 / LASTS]])
    expected = BETA * (by_hand()[0] / N * [1, 1 - EFFICACY]) @ ([1, REL_TRANS] @ days)
    assert np.asarray(sim.results.Rt)[1:] == pytest.approx(expected[1:], rel=1e-4)


@pytest.mark.slow
def test_it_is_a_parameter_with_a_gradient():
    model = vaccinated().model
    found = jax.grad(lambda x: model({"vaccine.rel_trans": x}).I.values[15])(REL_TRANS)
    expected = reference.central_difference(lambda x: by_hand(rel_trans=x)[1][15].sum(), REL_TRANS)
    assert found == pytest.approx(expected, rel=1e-3)


def test_it_is_saved_and_loaded(tmp_path):
    ss.save(tmp_path / "sim.ssj", vaccinated())
    infectious = ss.load(tmp_path / "sim.ssj").run().results.I.values
    reference.assert_within_contract(infectious, by_hand()[1].sum(1))


@pytest.mark.slow
@pytest.mark.parametrize("solver", ["binomial", "tau", "gillespie", "abm"])
def test_every_random_solver_agrees_and_would_show_a_tenth_more(solver):
    model = vaccinated(solver=solver).model
    runs = np.array([model(key=key).I.values[5::5] for key in range(24)])

    def worst(rel_trans):
        errors = runs.mean(0) - by_hand(rel_trans=rel_trans)[1].sum(1)[5::5]
        return abs(errors / (runs.std(0, ddof=1) / np.sqrt(len(runs)))).max()

    assert worst(REL_TRANS) < 4 < worst(1.1 * REL_TRANS)


@pytest.mark.slow
def test_it_fades_as_the_efficacy_does():
    S, I, R = ss.states("S I R")
    disease = ss.Disease(infection=S >> I @ BETA * I, recovery=I >> R @ GAMMA, init_prev=SEEDED)
    vaccine = ss.Vaccine(efficacy=0, rel_trans=REL_TRANS, waning=lambda t: np.exp(-t / 10))
    model = ss.Sim(disease, interventions=ss.vaccinate(vaccine, when=0), total_pop=N, stop=DAYS).model
    runs = np.array([model(key=key).I.values[5::5] for key in range(12)])
    expected = reference.sir(
        lambda t: BETA * (1 - (1 - REL_TRANS) * np.exp(-t / 10)), GAMMA, np.arange(DAYS + 1), N, SEEDED * N
    )[1][5::5]
    assert (abs(runs.mean(0) - expected) < 4.5 * runs.std(0, ddof=1) / np.sqrt(len(runs))).all()


def test_it_may_differ_by_strain():
    disease = ss.SIR(beta=BETA, dur_inf=1 / GAMMA, init_prev=1e-9, strains="a b")
    vaccine = ss.Vaccine(efficacy=0, rel_trans=ss.by(strain=[0.2, 0.8]))
    sim = ss.Sim(disease, interventions=ss.vaccinate(vaccine, when=0), total_pop=1e10, stop=10)
    infectious = sim.run().results.I.by("strain").values
    assert infectious[-1] / infectious[0] == pytest.approx(np.exp(10 * (BETA * np.array([0.2, 0.8]) - GAMMA)), rel=1e-3)


def test_what_would_be_ignored_or_is_no_factor_is_refused():
    S, I = ss.states("S I")
    for rate, given, message in (
        (0.3 * I.frac, 0.5, "rel_trans of vaccine would be ignored"),
        (0.3 * I, -0.5, r"rel_trans of vaccine is -0\.5"),
        (0.3 * I, ss.days(2), "rel_trans of vaccine is a plain factor"),
    ):
        campaign = ss.vaccinate(ss.Vaccine(0.5, rel_trans=given))
        with pytest.raises(ValueError, match=message):
            ss.Sim(ss.Disease(S >> I @ rate, init_prev=0.1), interventions=campaign).init()


def test_a_modifier_of_every_rel_trans_means_the_diseases_and_leaves_the_vaccines():
    interventions = [ss.vaccinate(ss.Vaccine(0, rel_trans=0.5), when=0), ss.modify("rel_trans", multiply=0.5)]
    sim = ss.Sim(ss.SIR(beta=2, dur_inf=5, init_n=1), interventions=interventions, total_pop=1e9, stop=10)
    assert sim.run().results.I.values[-1] == pytest.approx(np.exp(10 * (2 * 0.5 * 0.5 - 0.2)), rel=1e-3)
