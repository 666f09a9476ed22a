"""The same posterior with NumPyro and diffrax. Usage: school_numpyro.py [CHAINS WARMUP DRAWS]"""

import diffrax
import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from common import IN_BED, chain_lengths, time_fit


def slope(_: float, y: jax.Array, rates: tuple[float, float]) -> jax.Array:
    infection = rates[0] * y[0] * y[1] / 763
    return jnp.stack([-infection, infection - rates[1] * y[1]])


def model() -> None:
    beta = numpyro.sample("beta", dist.TruncatedNormal(2.0, 1.0, low=0.0))
    gamma = numpyro.sample("gamma", dist.TruncatedNormal(0.4, 0.5, low=0.0))
    phi_inv = numpyro.sample("phi_inv", dist.Exponential(5.0))
    options = {
        "saveat": diffrax.SaveAt(ts=jnp.arange(1.0, 15.0)),
        "stepsize_controller": diffrax.PIDController(1e-6, 1e-6),
    }
    term, start = diffrax.ODETerm(slope), jnp.array([762.0, 1.0])
    run = diffrax.diffeqsolve(term, diffrax.Tsit5(), 0.0, 14.0, None, start, (beta, gamma), throw=False, **options)
    numpyro.sample("in_bed", dist.NegativeBinomial2(run.ys[:, 1], 1 / phi_inv), obs=IN_BED)


def fit() -> object:
    chains, warmup, draws = chain_lengths()
    sampler = numpyro.infer.NUTS(model, init_strategy=numpyro.infer.init_to_median)
    sizes = {"num_warmup": warmup, "num_samples": draws, "num_chains": chains}
    mcmc = numpyro.infer.MCMC(sampler, chain_method="vectorized", progress_bar=False, **sizes)
    mcmc.run(jax.random.key(0))
    return mcmc.get_samples(group_by_chain=True)


time_fit(fit)
