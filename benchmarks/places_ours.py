"""Sixteen years of seasonal measles in towns coupled by gravity. Usage: places_ours.py PLACES NEAREST (0 for all)"""

import resource
import sys

import jax
import numpy as np
from common import measure, report

import starsim_jax as ss

count, nearest = map(int, sys.argv[1:])
rng = np.random.default_rng(0)
# Zipf's law for the sizes, in a square of 500 km.
sizes, (x, y) = 3e6 / np.arange(1, count + 1), rng.uniform(0, 500, (2, count))
gravity = ss.geo.gravity(dict(x=x, y=y), share=0.02, nearest=nearest or None)
places = dict(place=dict(enumerate(sizes)))
model = ss.Sim(ss.library.Measles(), gravity, stratify=places, start=1950, stop=1966, dt=ss.weeks(1)).model
start = {name: model.pars[name] for name in ("measles.beta", "measles.amplitude", "gravity.share", "gravity.decay")}


def cases(pars: dict[str, jax.Array]) -> jax.Array:
    return model(pars).onset.by("place").values


run, gradient = jax.jit(cases), jax.jit(jax.grad(lambda pars: (cases(pars) ** 0.5).sum()))
figures = {"run": measure(run, start), "gradient": measure(gradient, start)}
buffers = run.lower(start).compile().memory_analysis()
report(
    **figures,
    run_megabytes=(buffers.temp_size_in_bytes + buffers.output_size_in_bytes) / 1e6,
    peak_megabytes=resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3,
    is_finite=bool(np.isfinite(list(gradient(start).values())).all()),
)
