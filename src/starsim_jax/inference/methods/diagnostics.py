"""R-hat and effective sample size, rank-normalised and split (Vehtari and others, Bayesian Analysis 16, 2021).

In NumPy, because JAX would take longer to compile these than a small model takes to sample.
"""

import numpy as np

from ..posterior import Posterior

# The thresholds of Vehtari and others.
MOST_R_HAT, LEAST_EFFECTIVE_PER_CHAIN = 1.01, 100
FEWEST_DRAWS = 4
# From this many on, chains are short, and are judged in groups that share a start.
MANY_CHAINS, SUPERCHAINS = 32, 8


def _split(draws: np.ndarray) -> np.ndarray:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    from scipy.special import ndtri

    _, places, ties = np.unique(draws, return_inverse=True, return_counts=True)
    ranks = ties.cumsum() - (ties - 1) / 2
    return ndtri((ranks - 3 / 8) / (draws.size + 1 / 4))[places].reshape(draws.shape)


def _variances(chains: np.ndarray) -> tuple[float, float]:
    """The variance within chains, and the estimate of the whole that adds the variance between them."""
    length, within = chains.shape[1], chains.var(1, ddof=1).mean()
    return within, within * (length - 1) / length + chains.mean(1).var(ddof=1)


def r_hat(draws: np.ndarray) -> float:
    """For draws shaped (chains, draws): the worse of the R-hats of their location and their spread."""
    ratios = []
    for each in (draws, abs(draws - np.median(draws))):
        within, whole = _variances(_normal_scores(_split(each)))
        ratios.append(whole / within if within > 1e-20 else np.inf)
    return float(np.sqrt(max(ratios)))


def superchain_of(chains: int) -> np.ndarray:
    """Which start each chain has."""
    return np.arange(chains) * SUPERCHAINS // chains if chains >= MANY_CHAINS else np.arange(chains)


def nested_r_hat(draws: np.ndarray) -> float:
    """Whether groups of chains have forgotten their starts (Margossian and others, 2025)."""
    ratios, groups = [], superchain_of(len(draws))
    for each in map(_normal_scores, (draws, abs(draws - np.median(draws)))):
        members = [each[groups == group] for group in range(SUPERCHAINS)]
        within = np.mean([x.mean(1).var(ddof=1) + x.var(1, ddof=1).mean() for x in members])
        ratios.append(1 + np.var([x.mean() for x in members], ddof=1) / within if within > 1e-20 else np.inf)
    return float(np.sqrt(max(ratios)))


def mixing(draws: np.ndarray) -> float:
    """The R-hat that suits the number of chains."""
    return nested_r_hat(draws) if len(draws) >= MANY_CHAINS else r_hat(draws)


def effective_size(draws: np.ndarray) -> float:
    """That of the bulk."""
    return _effective_size(_normal_scores(_split(draws)))


def tail_size(draws: np.ndarray) -> float:
    """The lesser of the effective sizes for the 5% and the 95% quantiles."""
    low, high = np.quantile(draws, [0.05, 0.95])
    return min(_effective_size(_split(each).astype(float)) for each in (draws <= low, draws >= high))


def _effective_size(chains: np.ndarray) -> float:
    length, (within, whole) = chains.shape[1], _variances(chains)
    if within <= 1e-20:
        return 0.0
    spectrum = np.fft.rfft(chains - chains.mean(1, keepdims=True), 2 * length)
    covariance = np.fft.irfft(abs(spectrum) ** 2)[:, :length].mean(0) / length
    correlation = np.append(1.0, 1 - (within - covariance[1:]) / whole)
    # Geyer's initial monotone sequence: sums of neighbouring lags, made to fall, for as long as they are positive.
    pairs = np.minimum.accumulate(correlation[: length // 2 * 2].reshape(-1, 2).sum(1))
    return float(chains.size / max(2 * pairs[pairs > 0].sum() - 1, 1 / np.log10(chains.size)))


def stray_chains(x: np.ndarray) -> int:
    """How many are stuck, or far from the others. Among many, a few such do not raise the nested R-hat."""
    low, middle, high = np.quantile(x, [0.1, 0.5, 0.9], (0, 1))
    is_far = (abs(np.median(x, 1) - middle) > 3 * (high - low)).any(1)
    is_stuck = np.diff(x, axis=1).any(2).mean(1) < 0.05
    return int((is_far | (is_stuck & (x.shape[1] >= 20))).sum())


def mixing_of(posterior: Posterior, x: np.ndarray) -> dict[str, dict[str, float]]:
    """The effective sizes and R-hat of each fitted number in chains shaped (chains, draws, size), unless too short."""
    columns = posterior.columns(x) if x.shape[1] >= FEWEST_DRAWS else {}
    return {
        name: {"ess": effective_size(each), "ess_tail": tail_size(each), "r_hat": mixing(each)}
        for name, each in columns.items()
    }


def _least_effective(chains: int) -> int:
    return LEAST_EFFECTIVE_PER_CHAIN * (chains if chains < MANY_CHAINS else SUPERCHAINS)


def shortfall(chains: int, measures: dict[str, dict[str, float]]) -> float:
    """About how many times as long the chains must be to pass the checks: 1 or less if they do."""
    fewest = min(min(row["ess"], row["ess_tail"]) for row in measures.values())
    # Among chains that do mix, R-hat's excess over 1 falls as they lengthen.
    excess = (max(row["r_hat"] for row in measures.values()) - 1) / (MOST_R_HAT - 1)
    return max(_least_effective(chains) / fewest, excess) if fewest else np.inf


def mixing_problems(x: np.ndarray, measures: dict[str, dict[str, float]]) -> list[str]:
    """The reasons not to trust those chains."""
    if not measures:
        return [f"There are only {x.shape[1]} draws in each chain."]
    problems = []
    if len(x) >= MANY_CHAINS and (astray := stray_chains(x)):
        problems.append(
            f"{astray} of {len(x)} chains hardly move, or lie far from the rest. Raise warmup= and target_accept=, "
            "or check whether the posterior has another mode."
        )
    r_hats = {name: row["r_hat"] for name, row in measures.items()}
    sizes = {name: row["ess"] for name, row in measures.items()}
    sizes |= {f"the tails of {name}": row["ess_tail"] for name, row in measures.items()}
    worst, fewest = max(r_hats, key=r_hats.__getitem__), min(sizes, key=sizes.__getitem__)
    if not r_hats[worst] <= MOST_R_HAT:
        problems.append(
            f"The chains disagree: R-hat is {r_hats[worst]:.3f} for {worst}, above {MOST_R_HAT}. "
            "Raise warmup= and draws=, or check that the data can tell the parameters apart."
        )
    if sizes[fewest] < (least := _least_effective(len(x))):
        problems.append(
            f"The effective sample size is only {sizes[fewest]:.0f} for {fewest}, below {least}. Take more draws, "
            "with fit.resume()."
        )
    return problems
