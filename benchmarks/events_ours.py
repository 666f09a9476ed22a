"""An exact SIR in starsim-jax. Usage: events_ours.py one | herds STEP | mixing GROUPS"""

import sys

import numpy as np
from common import DAYS, time_events

import starsim_jax as ss

kind, number = sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 1
options = dict(total_pop=1e6, stop=DAYS, solver="gillespie", verbose=0)
sir = ss.SIR(beta=0.3, dur_inf=10, init_n=100)
if kind == "herds":
    sir = ss.SIR(beta=0.3, dur_inf=10, init_n=3 * 16_000)
    options |= dict(total_pop=175 * 16_000, dt=number, stratify=dict(place=dict.fromkeys(range(16_000), 175)))
elif kind == "mixing":
    group = np.arange(number)
    contacts = 1 / number + np.exp(-abs(group[:, None] - group))
    contacts /= contacts.sum(1, keepdims=True)
    options |= dict(stratify=dict(group=dict.fromkeys(range(number), 1 / number)), networks=ss.contacts(group=contacts))
model = ss.Sim(sir, **options).model
results = model()
events = int(results.sir.infection.values.sum() + results.sir.recovery.values.sum())
time_events(model, events, [float(results.sir.R.values[-1])])
