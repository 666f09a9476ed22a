"""Fit London measles from a start 30% off in R0 and the amplitude, and compare with the published estimate.

Usage: london_fit.py [1.3 or 0.7] [parameters to fit; by default, all 15]
Exits with 1 unless the fit's log-likelihood comes within 10 of -3802.
"""

import sys
import time

import numpy as np
from london_common import PUBLISHED, london

import starsim_jax as ss

factor, names = float(sys.argv[1]) if sys.argv[1:] else 1.3, sys.argv[2:] or None
sim, likelihood = london(R0=PUBLISHED["R0"][0] * factor, amplitude=PUBLISHED["amplitude"][0] * factor)
began = time.perf_counter()
fit = sim.fit(names, likelihood)
seconds = time.perf_counter() - began
fit.summarize()
particle_filter = ss.fit.ParticleFilter(sim, likelihood, particles=5000)
start, end = particle_filter(), np.array([particle_filter(fit.pars, key=key) for key in range(5)])
print(f"From {start:.1f} to {end.mean():.1f} (5 fresh passes of 5,000, sd {end.std(ddof=1):.1f}), in {seconds:.0f} s")
sys.exit(bool(end.mean() < -3812))
