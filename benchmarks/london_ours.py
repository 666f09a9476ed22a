"""F-london: a pass of the filter over 730 weeks and, if asked, its gradient in the 11 parameters that have one.

Usage: london_ours.py PARTICLES [gradient]
"""

import sys

import jax
from common import time_passes
from london_common import PUBLISHED, london

import starsim_jax as ss

particles, pars = int(sys.argv[1]), {name: value for name, (value, _) in PUBLISHED.items() if not name.endswith("_0")}
particle_filter = ss.fit.ParticleFilter(*london(), particles=particles)
function = jax.value_and_grad(particle_filter) if sys.argv[2:] else particle_filter
compiled = jax.jit(function).lower(pars, jax.random.key(0)).compile()
time_passes(lambda seed: jax.tree.leaves(compiled(pars, jax.random.key(seed)))[0], 3 if particles <= 5000 else 1)
