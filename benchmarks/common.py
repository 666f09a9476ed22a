"""The workloads as plain arrays, and the timing that both sides share."""

import json
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

jax.config.update("jax_enable_x64", True)

DATA = Path(__file__).resolve().parents[2] / "shared" / "data"
# The two sides of a real fit are also compared with every step of its walks at this many standard deviations.
TRIED_STEP = -0.2
DAYS, LATENT, INFECTIOUS, SEEDED, SWEEP = 365, 3.0, 5.0, 1e-4, 1000
# Anonymous, British Medical Journal 1:587 (1978).
IN_BED = np.array([3, 8, 26, 76, 225, 298, 258, 233, 189, 128, 68, 29, 14, 4.0])


def seir_setting(groups: int) -> tuple[float, np.ndarray, np.ndarray]:
    """Beta, the contact matrix and the group sizes."""
    if groups == 1:
        return 0.5, np.ones((1, 1)), np.array([1e6])
    age = np.arange(groups)
    return 0.04, 0.3 + 4 * np.exp(-abs(age[:, None] - age)), 5e6 - 2e5 * age


def measure(work: Callable[..., object], *args: object) -> dict[str, float]:
    """The first call, which compiles; then the median of calls over a second or so, and the cores that they used."""
    began = time.perf_counter()
    jax.block_until_ready(work(*args))
    first, times = time.perf_counter() - began, []
    began, cpu = time.perf_counter(), time.process_time()
    while len(times) < 7 or time.perf_counter() - began < 1:
        start = time.perf_counter()
        jax.block_until_ready(work(*args))
        times.append(time.perf_counter() - start)
    cores = (time.process_time() - cpu) / (time.perf_counter() - began)
    return {"first_s": first, "ms": 1e3 * statistics.median(times), "cores": cores}


def time_seir(states: Callable[[float], object], infectious: Callable[[float], jax.Array], beta: float) -> None:
    """Report a run that returns every state by group, the gradient of the peak, and a sweep of the peak."""

    def peak(value: float) -> jax.Array:
        return infectious(value).max()

    if jax.default_backend() != "cpu":
        return time_on_gpu(peak, beta)
    gradient, sweep, betas = jax.jit(jax.grad(peak)), jax.jit(jax.vmap(peak)), beta * np.linspace(0.6, 1.6, SWEEP)
    # The gradient goes first, so that its first call finds nothing traced or compiled.
    figures = {
        "gradient": measure(gradient, beta),
        "run": measure(jax.jit(states), beta),
        "sweep": measure(sweep, betas),
    }
    report(**figures, answer=[float(gradient(beta)), *np.asarray(sweep(betas))[::111].tolist()])


def time_on_gpu(peak: Callable[[float], jax.Array], beta: float) -> None:
    """Report a large sweep of the peak and, for one group, many gradients."""
    is_small = beta == seir_setting(1)[0]
    works = {"sweep": (peak, 131_072), "gradients": (jax.grad(peak), 1024)} if is_small else {"sweep": (peak, 16_384)}
    figures, answer = {}, []
    for name, (function, count) in works.items():
        batch, betas = jax.jit(jax.vmap(function)), jax.device_put(beta * np.linspace(0.6, 1.6, count))
        figures[name] = measure(batch, betas) | {"count": count}
        answer += np.asarray(batch(betas))[:: count // 8].tolist()
    report(**figures, answer=answer)


def time_gradient(density: Callable[[Any], Any], start: np.ndarray, tried: np.ndarray, began: float) -> None:
    """Report a log density's gradient at `start`, and the time to the first one since the model was `began`.

    The answers leave out the constant: the change in the density from there to `tried`, and its slope at both.
    """
    built = time.perf_counter() - began
    # Ours has its own, which a second process finds on disk.
    gradient = getattr(density, "value_and_grad", None) or jax.jit(jax.value_and_grad(density))
    figures = measure(gradient, jax.device_put(start))
    figures["first_s"] += built
    (here, first), (there, second) = (jax.device_get(gradient(jax.device_put(x))) for x in (start, tried))
    report(**figures, answer=[float(there - here), first @ (tried - start), second @ (tried - start)])


def chain_lengths() -> list[int]:
    """The chains, the iterations of warm-up and the draws, from the command line."""
    return list(map(int, sys.argv[1:4])) or [4, 1000, 1000]


def time_fit(fit: Callable[[], dict[str, np.ndarray]]) -> None:
    """Report a fit from nothing to its draws, which are shaped (chains, draws)."""
    began, cpu = time.perf_counter(), time.process_time()
    draws = jax.device_get(fit())
    seconds, cpu = time.perf_counter() - began, time.process_time() - cpu
    from numpyro.diagnostics import effective_sample_size

    ess = min(float(effective_sample_size(each)) for each in draws.values())
    report(seconds=seconds, ess=ess, cores=cpu / seconds, answer=[float(draws[name].mean()) for name in sorted(draws)])


def machine() -> str:
    device = jax.devices()[0]
    return f"{os.uname().machine}, {os.cpu_count()} cores" if device.platform == "cpu" else device.device_kind


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def report(**figures: object) -> None:
    print(json.dumps({**figures, "jax": jax.__version__, "machine": machine()}))


def time_events(run: Callable[[], object], events: int, answer: list[float]) -> None:
    """Report an exact run, by its time for each event."""
    figures = measure(run)
    report(**figures, events=events, ns=1e6 * figures["ms"] / events, answer=answer)


def time_runs(run: Callable[[int], Any], infected: Callable[[Any], float], runs: int) -> None:
    """Report the median time of runs with different seeds, after one more, and the share that each infects."""
    run(runs)
    times, shares, began, cpu = [], [], time.perf_counter(), time.process_time()
    for seed in range(runs):
        start = time.perf_counter()
        results = jax.block_until_ready(run(seed))
        times.append(time.perf_counter() - start)
        shares.append(infected(results))
    cores = (time.process_time() - cpu) / (time.perf_counter() - began)
    report(
        ms=1e3 * statistics.median(times), cores=cores, share=np.mean(shares), error=np.std(shares, ddof=1) / runs**0.5
    )


def time_passes(one_pass: Callable[[int], Any], repeats: int) -> None:
    """Report the median time of a filter's passes, once it is compiled, and their mean log-likelihood."""
    logs, times = [], []
    for seed in range(repeats):
        began, cpu = time.perf_counter(), time.process_time()
        logs.append(float(one_pass(seed)))
        times.append(time.perf_counter() - began)
    cores = (time.process_time() - cpu) / times[-1]
    report(ms=1e3 * statistics.median(times), cores=cores, answer=float(np.mean(logs)))
