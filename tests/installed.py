"""Checks an installed copy, from outside the checkout: the demo, a run of each solver, a workbook's reader, and saving.

Usage: installed.py, with the Python that has the copy.
"""

import importlib
import subprocess
import sys
import tempfile
from pathlib import Path

import starsim_jax as ss

package = Path(ss.__file__).parent
assert package.parent != Path(__file__).resolve().parents[1] / "src", "This is the checkout, and not an installed copy."
assert (package / "py.typed").exists()
importlib.import_module("python_calamine")

with tempfile.TemporaryDirectory() as folder:
    subprocess.run([sys.executable, "-m", "starsim_jax"], cwd=folder, check=True)
    assert (Path(folder) / "boarding_school.png").read_bytes().startswith(b"\x89PNG")
    for solver in ("ode", "binomial", "tau", "gillespie", "abm"):
        sim = ss.Sim(ss.SIR(beta=0.2), total_pop=100_000, stop=300, solver=solver, verbose=0).run()
        ss.save(path := Path(folder) / "sim.ssj", sim)
        attack = float(ss.load(path).results["R"].values[-1]) / 100_000
        # The root of the final-size relation, 1 - z = 0.99 exp(-2 z).
        assert abs(attack - 0.8002) < 0.02, (solver, attack)
        print(f"{solver}: {attack:.1%} infected")
print(f"starsim-jax {ss.__version__} works under Python {sys.version.split()[0]}, from {package}.")
