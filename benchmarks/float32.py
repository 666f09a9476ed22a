"""The error of the ODE in float32, against float64, over 200 values of beta: the largest, as a share of each peak."""

import jax
import numpy as np
from common import DAYS, seir_setting

import starsim_jax as ss


def seir(people: float, groups: int) -> ss.Sim:
    beta, contacts, sizes = seir_setting(groups)
    mixing = dict(
        networks=ss.contacts(age=contacts),
        stratify=dict(age=dict(zip(range(0, 80, 5), sizes / sizes.sum(), strict=False))),
    )
    disease = ss.SEIR(beta=beta, dur_exp=3, dur_inf=5, init_n=10)
    return ss.Sim(disease, total_pop=people, stop=DAYS, **(mixing if groups > 1 else {}))


def measles() -> ss.Sim:
    return ss.Sim(ss.library.Measles(), total_pop=1e8, stop=ss.years(15), dt=7)


def figures(sim: ss.Sim) -> list[np.ndarray]:
    model, declared = sim.model, next(x for name, x in sim.model.pars.items() if name.endswith(".beta"))

    def series(factor: float) -> tuple[jax.Array, ...]:
        results = model({"beta": factor * declared})
        return results["I"].values, results["infection"].values, sum(results[name].values for name in "SEIR")

    factors = np.linspace(0.8, 1.6, 200)
    slopes = jax.vmap(jax.grad(lambda factor: series(factor)[0].max()))(factors)
    return [np.asarray(each, float) for each in (*jax.vmap(series)(factors), slopes[None])]


MODELS = {
    "SEIR, 10,000 people": lambda: seir(1e4, 1),
    "SEIR, 100 million": lambda: seir(1e8, 1),
    "SEIR, 100 million in 16 groups": lambda: seir(1e8, 16),
    "Measles, 100 million for 15 years": measles,
}
print("| Model | Infectious | Infections in a step | Population | Gradient of the peak |\n" + "|---" * 5 + "|")
for name, make in MODELS.items():
    double = figures(make())
    with jax.enable_x64(False):
        single = figures(make())
    errors = [(abs(a - b).max(1) / abs(b).max(1)).max() for a, b in zip(single, double, strict=True)]
    print(f"| {name} | {' | '.join(f'{error:.0e}' for error in errors)} |")
