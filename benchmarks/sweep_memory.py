"""The peak memory of a sweep that keeps one number of each run, with a checkpoint. Usage: sweep_memory.py RUNS"""

import sys
import tempfile
from pathlib import Path

import numpy as np
from common import peak_megabytes, report

import starsim_jax as ss

ss.options.verbose, ss.options.max_memory = 0, 200e6
sim = ss.Sim(ss.SEIR(), stop=365)


def sweep(runs: int, folder: str | None = None) -> ss.MultiSim:
    betas = np.linspace(0.1, 0.6, runs)
    return ss.parallel(sim, pars=dict(beta=betas), keep=lambda results: results["I"].values.max(), checkpoint=folder)


sweep(100)
started = peak_megabytes()
with tempfile.TemporaryDirectory() as folder:
    runs = sweep(int(sys.argv[1]), folder)
    on_disk = sum(path.stat().st_size for path in Path(folder).iterdir()) / 1e6
report(started=started, peak=peak_megabytes(), on_disk=on_disk, failed=runs.n_failed)
