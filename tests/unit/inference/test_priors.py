"""The families that are only priors and likelihoods, and NumPyro's, against SciPy and conjugate posteriors."""

import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

import starsim_jax as ss
from starsim_jax.inference import shares
from starsim_jax.inference.prior_draws import from_priors
from starsim_jax.model import fit_families

CASES = {
    "student_t": (fit_families.StudentT, (3.0, 1.0, 2.0), stats.t(3, 1, 2)),
    "truncnorm": (fit_families.TruncatedNormal, (1.0, 2.0, 0.0, 4.0), stats.truncnorm(-0.5, 1.5, 1, 2)),
    "far truncnorm": (fit_families.TruncatedNormal, (-30.0, 2.0, 0.0), stats.truncnorm(15, np.inf, -30, 2)),
    "betabinom": (fit_families.BetaBinomial, (30.0, 0.2, 5.0), stats.betabinom(30, 1, 4)),
    "nearly binom": (fit_families.BetaBinomial, (30.0, 0.2, 1e12), stats.binom(30, 0.2)),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", CASES)
def test_densities_and_draws_are_scipys(name):
    family, args, exact = CASES[name]
    chances = np.array([0.001, 0.1, 0.5, 0.8, 0.9999])
    x = exact.ppf(chances)
    expected = exact.logpmf(x) if family.is_count else exact.logpdf(x)
    np.testing.assert_allclose(jax.jit(lambda x: family(*args).logpdf(x))(x), expected, 1e-8)
    below = (family(*args).sample(np.random.default_rng(1), (20_000, 1)) <= x).mean(0)
    assert (abs(below - exact.cdf(x)) < 4 * np.sqrt(exact.cdf(x) * exact.sf(x) / 20_000) + 1e-4).all()
    if family is fit_families.TruncatedNormal:
        np.testing.assert_allclose(jax.jit(lambda z: family(*args).from_normal(z))(special.ndtri(chances)), x, 1e-6)
    if not family.is_count:
        np.testing.assert_allclose(jax.jit(lambda x: family(*args).cdf(x))(x), chances, 1e-6)


@pytest.mark.slow
def test_the_jacobian_of_shares_is_that_of_their_map():
    x = np.random.default_rng(1).standard_normal(5)
    values, logs = jax.jit(shares.shares_of)(x)
    slopes = jax.jit(jax.jacfwd(lambda x: jnp.append(shares.shares_of(x)[0][:-1], x[-1])))(x)
    assert logs.sum() == pytest.approx(np.linalg.slogdet(np.asarray(slopes))[1])
    np.testing.assert_allclose(shares.unconstrained(np.asarray(values))[:-1], x[:-1])
    exact = stats.dirichlet([1, 2, 3, 4, 0.5]).logpdf(np.asarray(values))
    assert jax.jit(fit_families.Dirichlet(np.array([1, 2, 3, 4, 0.5])).logpdf)(values) == pytest.approx(exact)


COUNTS, CONCENTRATION = np.array([2, 11, 5]), np.array([1, 2, 0.5])


def counted(par):
    """Three Poisson counts, whose means are 20 times the parameter."""
    A, B = ss.states("A B")
    data = dict(t=[1] * 3, place=list("abc"), seen=COUNTS)
    disease = ss.Disease(A >> B @ 0.0, seen=par * A.n)
    return ss.Sim(disease, stratify=dict(place=dict.fromkeys("abc", 20)), data=data, verbose=False)


def of_shares(prior, value=1 / 3, **options):
    return counted(ss.par(value, prior=prior, by="place", name="x", **options))


@pytest.mark.slow
def test_shares_have_the_conjugate_posterior(tmp_path):
    sim, after = of_shares(ss.dirichlet(CONCENTRATION)), CONCENTRATION + COUNTS
    best = sim.fit(likelihood=ss.poisson())
    np.testing.assert_allclose(best.pars["x"], (after - 1) / (after - 1).sum(), 1e-3)
    assert best.converged
    assert not best.laplace().problems
    with pytest.raises(ss.CapabilityError, match="add to 1"):
        best.profile("x[a]")
    fit = sim.fit(likelihood=ss.poisson(), method="nuts", draws=1000)
    draws, exact = fit.samples["x"].reshape(-1, 3), stats.dirichlet(after)
    np.testing.assert_allclose(draws.sum(1), 1)
    # At least a quarter of the draws are effective.
    assert (abs(draws.mean(0) - exact.mean()) < 4 * np.sqrt(exact.var() / (len(draws) / 4))).all()
    np.testing.assert_allclose(draws.var(0), exact.var(), 4 * np.sqrt(3 / (len(draws) / 4)))
    ss.save(tmp_path / "fit.zip", fit)
    np.testing.assert_allclose(ss.load(tmp_path / "fit.zip").samples["x"], fit.samples["x"])
    density = sim.log_density(ss.poisson())
    points = from_priors(density.space, np.random.default_rng(1), 2000)
    assert stats.kstest(density.constrain(points)["x"][:, 2], stats.beta(0.5, 3).cdf).pvalue > 1e-3
    assert stats.kstest(points[:, 2], stats.norm.cdf).pvalue > 1e-3


@pytest.mark.slow
def test_a_prior_of_numpyros_has_the_conjugate_mode(tmp_path):
    distributions = pytest.importorskip("numpyro.distributions")
    prior = distributions.Gamma(3.0, 4.0)
    fit = counted(ss.par(0.3, bounds=[0, 5], name="x")).fit(pars=dict(x=prior), likelihood=ss.poisson(), starts=2)
    assert fit.pars["x"] == pytest.approx((3 + COUNTS.sum() - 1) / (4 + 60), rel=1e-4)
    ss.save(tmp_path / "fit.zip", fit)
    assert ss.load(tmp_path / "fit.zip", code=[prior]).pars["x"] == pytest.approx(fit.pars["x"])
    par = pickle.loads(pickle.dumps(ss.par(0.3, prior=distributions.Uniform(0.1, 0.6))))
    (unknown,) = counted(par).log_density(ss.poisson()).space.unknowns
    assert (unknown.low, unknown.high) == (0.1, 0.6)
    for other in (distributions.Poisson(2.0), distributions.LKJCholesky(2)):
        with pytest.raises(ValueError, match="no constraint but bounds"):
            ss.par(0.3, prior=other)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["student_t", "truncnorm"])
def test_a_hierarchy_with_bounds_has_scipys_density(kind):
    centre = ss.par(0.3, bounds=[0, 1], name="centre")
    prior = ss.student_t(3, centre, 0.2) if kind == "student_t" else ss.truncnorm(centre, 0.2)
    density = of_shares(prior, bounds=[0, 0.9]).log_density(ss.poisson())
    assert [each.name for each in density.spreads.groups] == ["ab.x"]
    x = np.array([0.4, -1.0, 0.2, 1.1])

    def flat(x):
        values, log_prior, log_jacobian = density.space.transform(x)
        return (both := jnp.append(values["centre"], values["ab.x"])), (both, log_prior + log_jacobian)

    slopes, (values, found) = jax.device_get(jax.jit(jax.jacfwd(flat, has_aux=True))(x))
    exact = stats.t(3, values[0], 0.2) if kind == "student_t" else stats.norm(values[0], 0.2)
    expected = (exact.logpdf(values[1:]) - np.log(exact.cdf(0.9) - exact.cdf(0))).sum()
    assert found - np.linalg.slogdet(slopes)[1] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: of_shares(ss.dirichlet(), 0.5).log_density(ss.poisson()), "add to 1, not to 1.5"),
        (lambda: of_shares(ss.dirichlet(), bounds=[0, 0.5]).log_density(ss.poisson()), "cannot be cut"),
        (lambda: counted(ss.par(0.3, prior=ss.dirichlet())).log_density(ss.poisson()), "one number"),
        (lambda: of_shares(ss.betabinom(3, 2)).log_density(ss.poisson()), "prior of"),
        (lambda: of_shares(ss.dirichlet()).log_density(ss.dirichlet()), "is a prior.*betabinom"),
        (lambda: of_shares(ss.dirichlet()).log_density(ss.student_t(scale=1)), "needs df="),
        (lambda: of_shares(ss.dirichlet()).log_density(ss.truncnorm(std=1, high=9)), "row 2.*low= to its high="),
        (lambda: of_shares(ss.dirichlet()).log_density(ss.betabinom(9, 2)), "row 2.*up to its n"),
        (lambda: ss.Sim(ss.SIR(dur_inf=ss.truncnorm(5, 2))).model, "priors and likelihoods"),
        (lambda: ss.Sim(ss.SIR(beta=ss.student_t(3, 0.3, 0.1))).model, "priors and likelihoods"),
        (lambda: ss.student_t(0, 0, 1), "df=.*positive"),
        (lambda: ss.dirichlet([1, 0]), "concentration=.*positive"),
        (lambda: ss.truncnorm(0, 1, high=-1), "low below high"),
        (lambda: ss.lognormal(1, std=1, cv=1), "not both"),
    ],
)
def test_what_has_no_meaning_is_refused(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_a_lognormal_is_the_same_by_its_coefficient_of_variation():
    by_cv, by_std = (
        ss.Sim(ss.SIR(dur_inf=each)).lowered.program.compartments
        for each in (ss.lognormal(6, cv=0.25), ss.lognormal(6, 1.5))
    )
    assert by_cv == by_std > 10
