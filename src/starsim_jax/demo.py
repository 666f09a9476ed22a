"""The demo: the posterior of an SIR for influenza in an English boarding school, in 1978."""

import argparse
import time

import numpy as np

import starsim_jax as ss

# Boys in bed each day from 22 January, of 763. Anonymous, British Medical Journal 1:587 (1978), as tabulated in the
# R package `outbreaks`. The model is that of Grinsztajn and others, Statistics in Medicine (2021).
IN_BED = [3, 8, 26, 76, 225, 298, 258, 233, 189, 128, 68, 29, 14, 4]


def boarding_school(verbose: int | None = None) -> tuple[ss.Sim, dict[str, object]]:
    """The sim, with its data, and the likelihood."""
    S, I, R = ss.states("S I R")
    beta = ss.par(2.0, bounds=[0, 10], prior=ss.normal(2, 1), name="beta")
    gamma = ss.par(0.4, bounds=[0, 10], prior=ss.normal(0.4, 0.5), name="gamma")
    phi_inv = ss.par(0.2, bounds=[0, 10], prior=ss.expon(mean=0.2), name="phi_inv")
    flu = ss.Disease(infection=S >> I @ beta * I, recovery=I >> R @ gamma, init_n=1)
    data = {"date": np.arange("1978-01-22", "1978-02-05", dtype="datetime64[D]"), "I": IN_BED}
    sim = ss.Sim(flu, total_pop=763, start="1978-01-21", stop="1978-02-04", unit="day", data=data, verbose=verbose)
    return sim, {"I": ss.nbinom(n=1 / phi_inv)}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m starsim_jax", description=__doc__)
    parser.add_argument("--output", default="boarding_school.png", help="the plot's file (default: %(default)s)")
    output = parser.parse_args(arguments).output
    print("Influenza in a boarding school, 1978: fitting an SIR to the boys in bed each day.")
    began = time.perf_counter()
    sim, likelihood = boarding_school()
    fit = sim.fit(likelihood=likelihood, method="nuts")
    seconds = time.perf_counter() - began
    fit.summarize()
    assert fit.samples is not None
    R0 = fit.samples["beta"] / fit.samples["gamma"]
    print(f"R0 = {R0.mean():.2f} (90% interval {np.quantile(R0, 0.05):.2f} to {np.quantile(R0, 0.95):.2f})")
    print(f"The fit took {seconds:.1f} s, compiling included.")
    figure = fit.plot()
    figure.axes[0].set_title("Boys in bed with influenza, 1978", loc="left")
    try:
        figure.savefig(output, dpi=130)
    except (OSError, ValueError) as error:
        parser.exit(1, f"Could not save the plot as {output}: {error}. Choose another file with --output.\n")
    print(f"Saved the plot as {output}.")
