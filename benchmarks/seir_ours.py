"""A year of an SEIR with some age groups, in starsim-jax. Usage: seir_ours.py GROUPS"""

import sys

from common import DAYS, INFECTIOUS, LATENT, SEEDED, seir_setting, time_seir

import starsim_jax as ss

ss.options.fused = True
groups = int(sys.argv[1])
beta, contacts, sizes = seir_setting(groups)
seir = ss.SEIR(beta=beta, dur_exp=LATENT, dur_inf=INFECTIOUS, init_prev=SEEDED)
if groups == 1:
    model = ss.Sim(seir, total_pop=sizes[0], stop=DAYS).model
else:
    ages = dict(zip(range(0, 5 * groups, 5), sizes, strict=True))
    model = ss.Sim(seir, networks=ss.contacts(age=contacts), stratify={"age": ages}, stop=DAYS).model


def states(value: float) -> object:
    results = model({"beta": value})
    return [(results[name] if groups == 1 else results[name].by("age")).values for name in "SEIR"]


time_seir(states, lambda value: model({"beta": value}).seir.I.values, beta)
