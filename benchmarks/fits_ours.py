"""The gradient of a real fit's log posterior in starsim-jax. Usage: fits_ours.py swiss|ages|states"""

import sys
import time

import numpy as np
import real_fits
from common import TRIED_STEP, time_gradient

began = time.perf_counter()
density = getattr(real_fits, sys.argv[1])().log_density()
start = np.asarray(density.initial)
time_gradient(density, start, np.where(["_steps[" in name for name in density.names], TRIED_STEP, start), began)
