"""F-london in pypomp, as it comes: in float32, with approximate samplers."""

import jax
import numpy as np
import pandas as pd
import pypomp
from common import time_passes
from london_common import DATA, PUBLISHED

jax.config.update("jax_enable_x64", False)
estimate = pd.read_csv(DATA / "london_mle.csv").iloc[0]
theta = pypomp.PompParameters({name: float(estimate[name]) for name in PUBLISHED})
model = pypomp.models.UKMeasles.pomp("London", theta, model="001", clean=True)


def one_pass(seed: int) -> float:
    model.pfilter(J=2000, key=jax.random.key(seed))
    return float(np.mean(model.results_history[-1].logLiks))


one_pass(3)
time_passes(one_pass, 3)
