"""`R0=` refuses the changes that it would undo, and no others."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import starsim_jax as ss

S, V, I, R = ss.states("S V I R")
UNDONE = "would scale transmission back"
AGES = dict(age={0: 4e3, 15: 6e3})


def lockdown(eff=0.3):
    beta = ss.par(0.3, name="beta") * (1 - ss.par(eff, name="eff") * ss.timeseries([0, 20], [0, 1], step=True))
    return ss.Sim(ss.SIR(beta=beta, R0=3), stop=40)


def vaccine(ve=0.5):
    beta = ss.par(0.3, name="beta")
    breakthrough = V >> I @ beta * (1 - ss.par(ve, name="ve")) * I
    return ss.Sim(ss.Disease(S >> I @ beta * I, breakthrough, S >> V @ 0.05, I >> R @ 0.1, R0=3, init_n=10), stop=40)


def leaky(leak=0.5, vaccinated=0):
    disease = ss.SIR(R0=3, rel_sus=ss.by(vax=[1, ss.par(leak, name="leak")]))
    groups = dict(vax=dict(no=1e4, yes=vaccinated))
    return ss.Sim([disease, ss.transfer(dict(vax=("no", "yes")), rate=0.05)], stratify=groups, stop=40)


def pooled(n_contacts=10, data=None, **options):
    return ss.Sim(ss.SIR(R0=3, **options), ss.MixingPool(n_contacts=n_contacts), stop=40, data=data)


def by_function():
    def infection(self, t):
        return self.pars.base * jnp.exp(-t / 100) * I

    return ss.Sim(ss.Disease(S >> I @ infection, I >> R @ 0.1, base=0.4, R0=3, init_n=10), stop=40)


def separate(factor):
    return ss.Sim(ss.Disease(S >> I @ factor * I, I >> R @ 0.1, R0=3, init_n=10), stop=40)


@pytest.mark.parametrize("make, name", [(lockdown, "eff"), (vaccine, "ve"), (leaky, "leak")])
def test_a_change_that_leaves_the_scale_alone_is_taken(make, name):
    base, wanted = make(), np.asarray(make(0.9).run().results.R)
    assert abs(base.run().results.R[-1] / wanted[-1] - 1) > 0.05
    np.testing.assert_allclose(base.new(pars={name: 0.9}).run().results.R, wanted, rtol=1e-9)
    np.testing.assert_allclose(base.model({name: 0.9}).R, wanted, rtol=1e-9)


def test_such_a_change_may_be_traced_or_swept():
    base, wanted = lockdown(), np.asarray(lockdown(0.9).run().results.R)
    model, values = base.model, np.array([0.1, 0.9])
    np.testing.assert_allclose(jax.jit(jax.vmap(lambda x: model({"eff": x}).R.values))(values)[1], wanted, rtol=1e-6)
    swept = ss.parallel(base, pars=dict(eff=values)).results.R
    np.testing.assert_allclose(np.asarray(swept).reshape(2, -1)[1], wanted, rtol=1e-6)
    assert ss.parallel(dict(base=base, strict=lockdown(0.9)))


def test_equal_contacts_and_other_durations_are_taken():
    base = pooled()
    for changes in (dict(networks=ss.MixingPool(n_contacts=10)), dict(diseases=ss.SIR(R0=3, dur_inf=4))):
        assert base.new(**changes).model.R0() == pytest.approx(3)
    assert base.new(diseases=ss.SIR(R0=3, dur_inf=ss.gamma(mean=4, shape=2))).model.R0() == pytest.approx(3)
    assert base.new(diseases=ss.SIR(R0=2, rel_sus=1)).model.R0() == pytest.approx(2)
    slopes = base.gradient(lambda results: results.R.values[-1])
    assert abs(slopes["n_contacts"]) < 1e-9 * slopes["R0"]


@pytest.mark.parametrize(
    "call",
    [
        lambda: pooled(beta=ss.par(0.3, bounds=(0, 1))).new(pars=dict(beta=0.05)).init(),
        lambda: pooled(ss.par(10, bounds=(1, 20))).new(pars=dict(n_contacts=2)).init(),
        lambda: pooled(ss.par(10, bounds=(1, 20))).model({"n_contacts": 2}),
        lambda: pooled().new(pars=dict(n_contacts=ss.par(2, bounds=(1, 20)))).init(),
        lambda: pooled().new(diseases=ss.SIR(R0=3, rel_sus=0.2)).init(),
        lambda: pooled().new(diseases=ss.SIR(R0=3, rel_sus=0.2, dur_inf=50)).init(),
        lambda: leaky(vaccinated=5e3).new(pars=dict(leak=0.1)).init(),
        lambda: by_function().new(pars=dict(base=0.1)).init(),
        lambda: jax.jit(lambda model, x: model({"beta": x}))(lockdown().model, 0.1),
        lambda: ss.parallel(lockdown(), pars=dict(beta=[0.3, 0.1])),
        lambda: ss.parallel(dict(open=separate(0.4), masks=separate(0.2))),
        lambda: ss.parallel(dict(other=lockdown(), open=pooled(), shut=pooled(2))),
    ],
)
def test_a_change_that_would_be_undone_is_refused(call):
    with pytest.raises(ValueError, match=UNDONE):
        call()


HALVED = ss.State("I", rel_trans=0.5)


@pytest.mark.parametrize(
    "disease",
    [
        ss.SIR(R0=3, rel_sus=0.2),
        ss.SEIR(R0=3, rel_trans=1 - ss.par(0.3, name="masks")),
        ss.Disease(S >> HALVED @ 0.3 * HALVED, HALVED >> R @ 0.1, R0=3),
    ],
)
def test_a_factor_on_everyone_is_refused(disease):
    with pytest.raises(ValueError, match="changes nothing, since R0="):
        ss.Sim(disease).init()


def test_a_factor_that_is_relative_to_something_is_taken():
    def recovered(factor):
        exposed = ss.State("V", rel_sus=factor)
        infections = (state >> I @ 0.3 * I for state in (S, exposed))
        disease = ss.Disease(*infections, S >> exposed @ 0.1, I >> R @ 0.1, R0=3, init_n=10)
        return ss.Sim(disease, stop=60).run().results.R[-1]

    assert recovered(0.2) < 0.5 * recovered(1.0)


FREE = ss.par(0.5, bounds=(0.1, 20))


@pytest.mark.parametrize(
    "options",
    [
        dict(n_contacts=FREE),
        dict(rel_sus=FREE),
        dict(rel_trans=FREE),
        dict(beta=1 / FREE),
        dict(beta=ss.seasonal(FREE, 0.2)),
    ],
)
def test_what_R0_cancels_cannot_be_fitted(options):
    with pytest.raises(ValueError, match="cannot be fitted, since R0="):
        pooled(data=dict(t=[10, 20], I=[300, 1500]), **options).fit(likelihood=ss.poisson())


def test_R0_holds_in_a_fit_of_the_shape_of_transmission():
    def made(young, **options):
        return ss.Sim(ss.SIR(R0=3, rel_sus=ss.by(age=[young, 1])), stratify=AGES, stop=20, **options)

    infected = np.asarray(made(0.4).run().results.I.by("age"))
    sim = made(ss.par(0.9, name="young"), data=dict(t=[20, 20], age=[0, 15], I=infected[-1]))
    fit = sim.fit(pars=dict(young=ss.par(0.7, bounds=(0.1, 2))), likelihood=ss.normal(std=10))
    assert fit.pars["young"] == pytest.approx(0.4, rel=1e-3)
    for results in (fit.sim.results, sim.model(fit.model_pars), sim.new(pars=fit.model_pars).run().results):
        np.testing.assert_allclose(results.I.by("age"), infected, rtol=1e-3)
    np.testing.assert_allclose(np.asarray(fit.project(stop=25).results.I)[:21], infected.sum(1), rtol=1e-3)
