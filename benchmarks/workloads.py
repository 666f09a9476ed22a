"""Each workload, its target, and the rows that it gives. `run.py` runs them."""

import compileall
import functools
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

HERE = Path(__file__).parent
# The peers are timed as they come, and again with XLA told to compile their loops whole.
TUNED = {"XLA_FLAGS": "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=10000000"}
ODE_TARGETS = {("run", "ms"): 2, ("gradient", "ms"): 5, ("sweep", "ms"): 1.5, ("gradient", "first_s"): 1}
FIT_TARGET, IMPORT_TARGET, BINOMIAL_TARGET = 6, 0.5, 6
# Over diffrax: the gradient of each real fit; and the first, in a process that finds nothing on disk and in a second.
GRADIENT_TARGETS, FIRST_TARGET, SECOND_TARGET = {"swiss": 2.5, "ages": 3, "states": 3}, 1, 3
# The first release, and our effective draws a second over its.
RELEASE, DRAWS_TARGETS = "155b80f", {"swiss": 4, "ebola": 8}
# The most time that a fit of R-states may take, in diffrax's gradients.
STATES_TARGETS = {"nuts": 100_000, "laplace": 5000}
# How many times sooner than a first fit its update should be.
UPDATE_TARGET = 3
LONDON_TARGET, CORES_TARGET = 1.5, 1.7
GPU_TARGETS = {("1", "sweep"): 40, ("1", "gradients"): 80, ("16", "sweep"): 5}
# The chains, the iterations of warm-up, and the draws.
MANY_CHAINS = ("1024", "300", "200")
# The most time, as a multiple of a pass of 2,000 particles. In proportion means to within a fifth.
LONDON_GROWTH = {
    "gradient": (["2000", "gradient"], 5),
    "20,000 particles": (["20000"], 12),
    "100,000 particles": (["100000"], 60),
}
# The most time an event, as a multiple of rebop's for G-1 and of our own G-1 for the others.
EVENT_TARGETS = {
    "G-1": (["one"], 3),
    "G-herds, weekly results": (["herds", "7"], 3),
    "G-herds, daily results": (["herds", "1"], 3),
    "G-mix, 20 groups": (["mixing", "20"], 10),
    "G-mix, 100 groups": (["mixing", "100"], 30),
}
# Each is a default solver, the people, and the most time as a multiple of first-order steps'.
DEFAULTS = [("binomial", 10**4, 3), ("abm", 10**4, 2), ("abm", 10**5, 2), ("abm", 10**6, 2)]
# Each is a scenario, its agents, its days, the runs that are timed, and the target.
NETWORKS = [
    ("A", 10**4, 100, 200, 4),
    ("A", 10**5, 100, 50, 4),
    ("A", 10**6, 100, 30, 4),
    ("B", 10**5, 100, 10, 3),
    ("B", 10**6, 100, 5, 3),
    ("C", 10**5, 100, 10, 3),
    ("D", 10**6, 60, 30, 3),
    ("D", 10**6, 120, 5, 3),
]
# The most that 260 places may take, as a multiple of 26; and a gradient, as a multiple of a run.
PLACE_TARGETS, PLACE_MEGABYTES = {"run": 12, "run's memory": 12, "first run": 1.5, "gradient": 6}, 1000
MEGABYTES = {10**6: 150, 10**7: 2000}
# The places and the days of 100,000 rows and of a million, which may take this multiple of the time and the memory.
TABLES, TABLE_TARGET = {"1,000 places": [(1000, 100), (1000, 1000)], "10,000 places": [(1000, 100), (10_000, 100)]}, 12
# The first run of 200 states, deliveries or modifiers may take this multiple of the time of 20.
GROWTH_TARGET = 5
# Setting up 30,000 places may take these multiples of the time and the added memory of 3,000.
NEAREST_TARGETS = {"seconds": 15, "megabytes": 12}
# What the last 900 sims of a loop may add to its peak memory.
FLAT_MEGABYTES = 10
# The cells, and whether the target is met.
Row = tuple[list[str], bool]


def output(*arguments: str, **environment: str) -> Any:
    """What a script reports. Unless it is given a folder, it finds nothing that an earlier one compiled."""
    environment.setdefault("STARSIM_JAX_CACHE", "")
    done = subprocess.run(
        [sys.executable, *arguments], cwd=HERE, env=os.environ | environment, capture_output=True, text=True
    )
    if done.returncode:
        sys.exit(f"{' '.join(arguments)} failed:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def shown(figure: float) -> str:
    """To three figures, without an exponent."""
    return f"{float(f'{figure:.3g}'):,g}"


def sides(ours: str, peer: str, tolerance: float, *arguments: str) -> list[Any]:
    figures = [output(ours, *arguments), output(peer, *arguments), output(peer, *arguments, **TUNED)]
    if not all(np.allclose(figures[0]["answer"], each["answer"], rtol=tolerance, atol=0) for each in figures):
        sys.exit(f"The answers of {ours} and {peer} differ: {[each['answer'] for each in figures]}")
    print(f"{ours} {' '.join(arguments)}: jax {figures[0]['jax']}, {figures[0]['machine']}", file=sys.stderr)
    return figures


def row(name: str, cells: list[str], ratios: list[float], target: float) -> Row:
    return [name, *cells, *(f"{ratio:.1f}x" for ratio in ratios), f"{target:g}x"], ratios[0] >= target


def seir(groups: int) -> Iterator[Row]:
    figures = sides("seir_ours.py", "seir_diffrax.py", 1e-4, str(groups))
    for (work, unit), target in ODE_TARGETS.items():
        times = [each[work][unit] for each in figures]
        cells = [f"{each[work][unit]:.3g} ms ({each[work]['cores']:.1f})" for each in figures]
        if unit == "first_s":
            work, cells = f"first {work}", [f"{time:.2f} s" for time in times]
        yield row(f"O-{groups} {work}", cells, [time / times[0] for time in times[1:]], target)


def school() -> Iterator[Row]:
    figures = sides("school_ours.py", "school_numpyro.py", 0.05)
    rates = [each["ess"] / each["seconds"] for each in figures]
    cells = [
        f"{rate:.0f}/s in {each['seconds']:.1f} s ({each['cores']:.1f})"
        for rate, each in zip(rates, figures, strict=True)
    ]
    yield row("F-school effective draws", cells, [rates[0] / rate for rate in rates[1:]], FIT_TARGET)


def real_gradient(name: str) -> Iterator[Row]:
    # The peer spreads each day's events evenly over it, which moves the answers by up to a quarter of this.
    figures = sides("fits_ours.py", "fits_diffrax.py", 0.01, name)
    cells, times = [f"{each['ms']:.3g} ms ({each['cores']:.1f})" for each in figures], [x["ms"] for x in figures]
    yield row(f"R-{name} gradient", cells, [time / times[0] for time in times[1:]], GRADIENT_TARGETS[name])
    with tempfile.TemporaryDirectory() as folder:
        _, second = (output("fits_ours.py", name, STARSIM_JAX_CACHE=folder) for _ in range(2))
    for when, ours, target in (("", figures[0], FIRST_TARGET), (", second process", second, SECOND_TARGET)):
        times = [each["first_s"] for each in (ours, *figures[1:])]
        cells = [f"{time:.2f} s" for time in times]
        yield row(f"R-{name} first gradient{when}", cells, [time / times[0] for time in times[1:]], target)


def real_fits() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.run(["git", "archive", RELEASE, "src"], cwd=HERE.parent, capture_output=True, check=True)
        subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
        for name, target in DRAWS_TARGETS.items():
            figures = output("fits_whole.py", name), output("fits_whole.py", name, PYTHONPATH=f"{folder}/src")
            if not np.allclose(figures[0]["answer"], figures[1]["answer"], rtol=0.1):
                sys.exit(f"The posteriors of {name} differ: {figures}")
            rates = [each["ess"] / each["seconds"] for each in figures]
            cells = [
                f"{shown(rate)}/s in {each['seconds']:.0f} s ({each['cores']:.1f}), {each['divergences']} divergences"
                for rate, each in zip(rates, figures, strict=True)
            ]
            ratio, title = rates[0] / rates[1], "R-swiss" if name == "swiss" else name.title()
            is_met = ratio >= target and figures[0]["converged"]
            yield [f"{title} effective draws", *cells, "", f"{ratio:.1f}x", "", f"{target}x, converged"], is_met


def states_fit() -> Iterator[Row]:
    peer = output("fits_diffrax.py", "states")["ms"]
    for method, most in STATES_TARGETS.items():
        figures = output("fits_whole.py", "states", method)
        gradients, is_trusted = 1e3 * figures["seconds"] / peer, figures["converged"] or method != "nuts"
        ours = f"{figures['seconds']:.0f} s ({figures['cores']:.1f}), {'not ' * (not figures['converged'])}converged"
        cells = [ours, f"{peer:.3g} ms a gradient", "", f"{shown(gradients)} gradients", "", f"at most {most:,}"]
        yield [f"R-states by {method}", *cells], is_trusted and gradients <= most


def updates() -> Iterator[Row]:
    for method in ("nuts", "laplace"):
        update, fresh = (output("fits_update.py", method, way) for way in ("update", "fresh"))
        if not update["converged"] or (abs(np.subtract(update["mean"], fresh["mean"])) / fresh["sd"]).max() > 0.5:
            sys.exit(f"The update by {method} differs from a fresh fit: {update}, {fresh}")
        ratio = fresh["seconds"] / update["seconds"]
        cells = [
            f"{update['seconds']:.1f} s",
            f"{fresh['seconds']:.1f} s afresh",
            "",
            f"{ratio:.1f}x",
            "",
            f"{UPDATE_TARGET}x",
        ]
        yield [f"Ebola update by {method}", *cells], ratio >= UPDATE_TARGET


def gpu() -> Iterator[Row]:
    for (groups, work), target in GPU_TARGETS.items():
        ours, peer = (gpu_figures(script, groups) for script in ("seir_ours.py", "seir_diffrax.py"))
        if work not in ours or "count" not in ours[work]:
            sys.exit("JAX finds no GPU here. Install the extra: pip install '.[cuda]'.")
        if not np.allclose(ours["answer"], peer["answer"], rtol=1e-3, atol=0):
            sys.exit(f"The answers on the GPU differ: {ours['answer']}, {peer['answer']}")
        name, ratio = (
            f"O-{groups}, {work} of {ours[work]['count']:,}, {ours['machine']}",
            peer[work]["ms"] / ours[work]["ms"],
        )
        cells = [f"{shown(each[work]['ms'])} ms, first {each[work]['first_s']:.1f} s" for each in (ours, peer)]
        yield [name, *cells, "", f"{ratio:.1f}x", "", f"{target}x"], ratio >= target


@functools.cache
def gpu_figures(script: str, groups: str) -> Any:
    return output(script, groups)


def gpu_school() -> Iterator[Row]:
    peer = output("school_numpyro.py", *MANY_CHAINS)
    for method in ("chees", "nuts"):
        figures = output("school_ours.py", *MANY_CHAINS, method), peer
        if not np.allclose(figures[0]["answer"], peer["answer"], rtol=0.02):
            sys.exit(f"The posteriors differ: {figures}")
        rates = [each["ess"] / each["seconds"] for each in figures]
        cells = [f"{rate:,.0f}/s in {each['seconds']:.1f} s" for rate, each in zip(rates, figures, strict=True)]
        name = f"F-school, {MANY_CHAINS[0]} chains of {method}, {peer['machine']}"
        yield [name, *cells, "", f"{rates[0] / rates[1]:.1f}x", "", "1x"], rates[0] >= rates[1]


def cores() -> Iterator[Row]:
    for solver in ("ode", "binomial", "gillespie"):
        one, two = (output("sweep_cores.py", solver, count) for count in "12")
        cells, ratio = [f"{two['ms']:.0f} ms ({two['cores']:.1f})", f"{one['ms']:.0f} ms on one"], one["ms"] / two["ms"]
        yield (
            [f"A sweep on two cores, {solver}", *cells, "", f"{ratio:.2f}x", "", f"{CORES_TARGET}x"],
            ratio >= CORES_TARGET,
        )


def london() -> Iterator[Row]:
    ours, peer = output("london_ours.py", "2000"), output("london_pypomp.py")
    # A pass varies by about 2, and pypomp's approximate samplers raise its estimate by about 5.
    if abs(ours["answer"] - peer["answer"]) > 10:
        sys.exit(f"The log-likelihoods in F-london differ: {ours}, {peer}")
    cells = [f"{each['ms']:,.0f} ms ({each['cores']:.1f}), {each['answer']:.1f}" for each in (ours, peer)]
    ratio = peer["ms"] / ours["ms"]
    yield ["F-london", *cells, "", f"{ratio:.1f}x", "", f"{LONDON_TARGET}x"], ratio >= LONDON_TARGET
    for name, (arguments, most) in LONDON_GROWTH.items():
        figures = output("london_ours.py", *arguments)
        cell, ratio = f"{figures['ms']:,.0f} ms ({figures['cores']:.1f})", figures["ms"] / ours["ms"]
        yield (
            [f"F-london, {name}", cell, "our pass", "", f"{ratio:.1f}x the time", "", f"at most {most}x"],
            ratio <= most,
        )


def places() -> Iterator[Row]:
    for name, nearest in (("8 nearest", "8"), ("every pair", "0")):
        few, many = (output("places_ours.py", count, nearest) for count in ("26", "260"))
        if not many["is_finite"]:
            sys.exit("The gradient of places_ours.py is not finite.")
        pairs = {
            "run": (many["run"]["ms"], few["run"]["ms"], "ms"),
            "run's memory": (many["run_megabytes"], few["run_megabytes"], "MB"),
            "first run": (many["run"]["first_s"], few["run"]["first_s"], "s"),
            "gradient": (many["gradient"]["ms"], many["run"]["ms"], "ms"),
        }
        for work, (ours, base, unit) in pairs.items():
            against = f"{shown(base)} {unit} for {'a run' if work == 'gradient' else '26 places'}"
            cells = [f"{shown(ours)} {unit}", against, "", f"{ours / base:.1f}x", "", f"at most {PLACE_TARGETS[work]}x"]
            yield [f"P-260, {name}, {work}", *cells], ours / base <= PLACE_TARGETS[work]
        peak = many["peak_megabytes"]
        yield (
            [f"P-260, {name}, peak memory", f"{peak:.0f} MB", "", "", "", "", f"{PLACE_MEGABYTES} MB"],
            peak <= PLACE_MEGABYTES,
        )


def binomial() -> Iterator[Row]:
    figures = sides("binomial_ours.py", "binomial_jax.py", 1e-3)
    cells = [f"{each['ms']:.0f} ms ({each['cores']:.1f})" for each in figures]
    yield row("S-16", cells, [each["ms"] / figures[0]["ms"] for each in figures[1:]], BINOMIAL_TARGET)


def defaults() -> Iterator[Row]:
    for solver, people, most in DEFAULTS:
        figures = output("defaults_ours.py", solver, str(people))
        cells = [f"{shown(figures[each]['ms'])} ms ({figures[each]['cores']:.1f})" for each in ("default", "plain")]
        ratio = figures["default"]["ms"] / figures["plain"]["ms"]
        yield [f"D-{solver}, {people:,}", *cells, "", f"{ratio:.1f}x the time", "", f"at most {most}x"], ratio <= most


def events() -> Iterator[Row]:
    against = output("events_rebop.py")
    for name, (arguments, most) in EVENT_TARGETS.items():
        ours = output("events_ours.py", *arguments)
        if name == "G-1" and not np.allclose(ours["answer"], against["answer"], rtol=2e-3):
            sys.exit(f"The answers of events_ours.py and events_rebop.py differ: {ours['answer']}, {against['answer']}")
        cells = [f"{each['ns']:.1f} ns an event ({each['cores']:.1f})" for each in (ours, against)]
        ratio = ours["ns"] / against["ns"]
        peer = cells[1] if name == "G-1" else "our G-1"
        yield [name, cells[0], peer, "", f"{ratio:.1f}x the time", "", f"at most {most}x"], ratio <= most
        against = ours if name == "G-1" else against


def networks(rows: list[tuple[str, int, int, int, int]] = NETWORKS) -> Iterator[Row]:
    for scenario, agents, days, runs, target in rows:
        arguments = [scenario, *map(str, (agents, days, runs))]
        ours, peer = (output(script, *arguments) for script in ("network_ours.py", "network_epiworld.py"))
        if abs(ours["share"] - peer["share"]) > 4 * np.hypot(ours["error"], peer["error"]):
            sys.exit(f"The shares infected in N-{scenario} differ: {ours}, {peer}")
        cells = [f"{shown(each['ms'])} ms ({each['cores']:.1f}), {each['share']:.4f} infected" for each in (ours, peer)]
        ratio = peer["ms"] / ours["ms"]
        yield [f"N-{scenario}, {agents:,}, {days} days", *cells, "", f"{ratio:.1f}x", "", f"{target}x"], ratio >= target


def agents_beside(name: str, ours: list[str], peer: list[str], tolerance: float, target: float) -> Iterator[Row]:
    figures = output(*ours), output(*peer)
    if not np.isclose(figures[0]["share"], figures[1]["share"], rtol=tolerance):
        sys.exit(f"The answers in {name} differ: {figures}")
    cells = [f"{each['ms']:,.0f} ms ({each['cores']:.1f}), {each['share']:.4f} infected" for each in figures]
    ratio = figures[1]["ms"] / figures[0]["ms"]
    yield [name, *cells, "", f"{ratio:.1f}x", "", f"{target}x"], ratio >= target


def network_memory() -> Iterator[Row]:
    for agents, most in MEGABYTES.items():
        figures = output("network_memory.py", str(agents))
        for start, name in (("started", "a run of 1,000"), ("imported", "the import")):
            used = figures["peak"] - figures[start]
            yield (
                [f"Memory, {agents:,} agents, above {name}", f"{used:.0f} MB", "", "", "", "", f"{most} MB"],
                used <= most,
            )


def table_rows() -> Iterator[Row]:
    for what, sizes in TABLES.items():
        small, large = (output("table_rows.py", *map(str, each)) for each in sizes)
        ratios = [large[name] / small[name] for name in ("seconds", "megabytes")]
        ours = f"{large['seconds']:.1f} s and {large['megabytes']:.0f} MB: {ratios[0]:.1f}x and {ratios[1]:.1f}x"
        yield [f"A million rows, {what}", ours, "", "", "", "", f"{TABLE_TARGET}x"], max(ratios) <= TABLE_TARGET


def growth() -> Iterator[Row]:
    for what, solver in itertools.product(("states", "deliveries", "modifiers"), ("ode", "binomial")):
        small, large = (output("growth.py", what, size, solver)["seconds"] for size in ("20", "200"))
        cells = [f"200 {what}, {solver}, first run", f"{large:.1f} s", f"{small:.1f} s for 20", ""]
        yield [*cells, f"{large / small:.1f}x", "", f"at most {GROWTH_TARGET}x"], large / small <= GROWTH_TARGET
    few, many = (output("growth.py", "places", size) for size in ("3000", "30000"))
    for (name, target), unit, what in zip(NEAREST_TARGETS.items(), ("s", "MB"), ("set-up", "memory"), strict=True):
        ratio = many[name] / few[name]
        cells = [f"{shown(many[name])} {unit}", f"{shown(few[name])} {unit} for 3,000", "", f"{ratio:.1f}x", ""]
        yield [f"30,000 places, 10 nearest, {what}", *cells, f"at most {target}x"], ratio <= target


def importing() -> Iterator[Row]:
    # As pip does, or an environment that writes no bytecode would time Python's compiler.
    compileall.compile_dir(HERE.parent / "src", quiet=1)
    code = "import jax, equinox, time; t = time.perf_counter(); import starsim_jax; print(time.perf_counter() - t)"
    seconds = statistics.median(output("-c", code) for _ in range(5))
    yield (
        ["Import from bytecode, after jax and equinox", f"{seconds:.2f} s", "", "", "", "", f"{IMPORT_TARGET} s"],
        seconds <= IMPORT_TARGET,
    )


def many_sims() -> Iterator[Row]:
    for solver in ("ode", "binomial", "tau", "gillespie", "abm"):
        figures = output("many_sims.py", solver)
        cell = f"{figures['ms']:.1f} ms a sim; {figures['later']} later compilations; {figures['grown']:.1f} MB added"
        is_met = not figures["later"] and figures["grown"] <= FLAT_MEGABYTES
        yield [f"1,000 sims, {solver}", cell, "", "", "", "", f"none; {FLAT_MEGABYTES} MB"], is_met


def many_chains() -> Iterator[Row]:
    figures = output("school_ours.py", "256", "300", "100", "chees")
    cell = f"{figures['ess'] / figures['seconds']:,.0f}/s in {figures['seconds']:.1f} s ({figures['cores']:.1f})"
    yield ["F-school by ChEES, 256 chains", cell, "", "", "", "", ""], True


def agents() -> Iterator[Row]:
    yield from agents_beside("E-sirs", ["sirs_ours.py", "30"], ["sirs_eon.py", "3"], 0.03, 20)
    yield from agents_beside("HIV", ["hiv_ours.py", "100000", "7"], ["hiv_starsim.py", "100000", "7"], 0.06, 3)


def native_headlines() -> Iterator[Row]:
    """The rows that the README shows, of the workloads that run in native kernels."""
    yield next(london())
    yield next(events())
    yield from networks([each for each in NETWORKS if each[:2] == ("B", 10**6)])
    yield from agents()
