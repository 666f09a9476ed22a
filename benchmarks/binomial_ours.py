"""100 runs of the 16-group SEIR in whole binomial steps, in starsim-jax."""

import jax
from common import DAYS, INFECTIOUS, LATENT, SEEDED, measure, report, seir_setting

import starsim_jax as ss

beta, contacts, sizes = seir_setting(16)
model = ss.Sim(
    ss.SEIR(beta=beta, dur_exp=LATENT, dur_inf=INFECTIOUS, init_prev=SEEDED),
    networks=ss.contacts(age=contacts),
    stratify={"age": dict(zip(range(0, 80, 5), sizes, strict=True))},
    stop=DAYS,
    solver=ss.solvers.binomial(substeps=1),
).model
runs = jax.jit(jax.vmap(lambda key: model(key=key).seir.R.values[-1]))
keys = jax.random.split(jax.random.key(0), 100)
report(**measure(runs, keys), answer=[float(runs(keys).mean())])
