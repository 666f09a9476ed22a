"""Whether NUTS converges on the real fits with no settings. Usage: convergence.py [SEEDS]. Exits with 1 if not."""

import sys

import real_fits

SIMS = {
    "Ebola, 15 October": real_fits.ebola,
    "Ebola, 20 August": lambda: real_fits.ebola("2014-08-20"),
    "Ebola, 15 December": lambda: real_fits.ebola("2014-12-15"),
    "Swiss, spread fitted": real_fits.swiss_with_spread,
    "Four states, pooled": real_fits.pooled_states,
}

is_all_met = True
for name, make in SIMS.items():
    sim = make()
    fits = [sim.fit(method="nuts", rand_seed=seed) for seed in range(int(sys.argv[1]) if sys.argv[1:] else 5)]
    r_hat = max(row["r_hat"] for fit in fits for row in fit.table.values())
    divergences, converged = sum(fit.divergences for fit in fits), sum(fit.converged for fit in fits)
    print(f"{name}: {converged} of {len(fits)} converged; {divergences} divergences; R-hat {r_hat:.4f}", flush=True)
    is_all_met &= converged == len(fits) and not divergences and r_hat < 1.01
sys.exit(not is_all_met)
