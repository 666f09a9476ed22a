"""How far an epidemic moves when one dwell time stands in for another, from the equation in the age of infection.

A dwell time is given by its Laplace transform, in units of its mean. Everything here is NumPy, and runs in lowering.
"""

from collections.abc import Callable, Sequence
from typing import Literal, TypeAlias

import numpy as np

Transform: TypeAlias = Callable[[np.ndarray], np.ndarray]
# The dwell time is an SIR's infectious period, or an SEIR's latent period.
Role: TypeAlias = Literal["infectious", "latent"]
ROLES: tuple[Role, ...] = ("infectious", "latent")

# The accuracy contract: the errors allowed in the growth rate and in the peak, over these reproduction numbers.
GROWTH, PEAK = 0.01, 0.02
_R0 = np.array([1.2, 2.0, 5.0, 15.0])
# The mean infectious period that follows a latent one.
AFTER_LATENCY = 0.5
_RATES = np.geomspace(1e-5, 200, 120)
_SEEDS, _STEP, _STEPS, _NODES = 1e-3, 0.1, 160, 256


def infectiousness(transform: np.ndarray, s: np.ndarray, role: Role) -> np.ndarray:
    """The transform of the chance of being infectious at each age of infection, over the declared mean period."""
    return (1 - transform) / s if role == "infectious" else transform / (1 + AFTER_LATENCY * s)


def _growth_rates(transform: Transform, role: Role) -> np.ndarray:
    """The roots of the Euler-Lotka equation, which gives growth from R0 and the distribution of the generation time."""
    excess = 1 / np.maximum(infectiousness(transform(_RATES), _RATES, role), 1e-300)
    return np.exp(np.interp(np.log(_R0), np.log(excess), np.log(_RATES)))


def _kernels(transform: Transform, role: Role, rates: np.ndarray) -> np.ndarray:
    """What the cases so far add to the cumulative hazard, and to those in the dwell time, at each lag.

    These are the weights of Lubich's convolution quadrature by BDF2, in steps of a fixed share of the time to grow.
    """
    radius = 1e-6 ** (1 / _NODES)
    back = 1 - radius * np.exp(-2j * np.pi * np.arange(_NODES // 2 + 1) / _NODES)
    s = (back + back**2 / 2) * rates[:, None] / _STEP
    value = transform(s)
    both = np.stack([_R0[:, None] * infectiousness(value, s, role), 1 - value])
    return np.fft.irfft(both, _NODES)[..., :_STEPS] / radius ** np.arange(_STEPS)


def _peaks(kernels: np.ndarray) -> np.ndarray:
    """The peaks of the force of infection, and of those in the dwell time."""
    hazard, staying = np.moveaxis(kernels, -3, 0)
    cases, now = np.zeros(hazard.shape), np.full(hazard.shape[:-1], _SEEDS)
    for step in range(_STEPS):
        so_far = np.einsum("...i,...i", hazard[..., step:0:-1], cases[..., :step])
        spared = (1 - _SEEDS) * np.exp(-so_far - hazard[..., 0] * now)
        cases[..., step] = now = now + (1 - spared - now) / (1 - spared * hazard[..., 0])
    inside = np.fft.irfft(np.fft.rfft(staying, 2 * _STEPS) * np.fft.rfft(cases, 2 * _STEPS))[..., :_STEPS]
    return np.stack([np.diff(-np.log(np.maximum(1 - cases, 1e-300))).max(-1), inside.max(-1)], -2)


def errors(pairs: Sequence[tuple[Transform, Transform]], roles: Sequence[Role]) -> np.ndarray:
    """For each (true, stand-in), a row of the signed errors in growth rates and peaks, as shares of those allowed."""
    growth, kernels = [], []
    for true, other in pairs:
        for role in roles:
            rates = _growth_rates(true, role)
            growth.append(_growth_rates(other, role) / rates - 1)
            kernels.append([_kernels(true, role, rates), _kernels(other, role, rates)])
    peaks = _peaks(np.array(kernels))
    parts = np.array(growth) / GROWTH, (peaks[:, 1] / peaks[:, 0] - 1) / PEAK
    return np.concatenate([part.reshape(len(pairs), -1) for part in parts], 1)
