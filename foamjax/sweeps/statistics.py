"""Summaries of trials, with intervals that allow for trials sharing a codebook."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.special import betainccinv, betaincinv, stdtrit

from .grid import OUTCOMES

CONFIDENCE = 0.95
_TAIL = (1 - CONFIDENCE) / 2
_SUCCESS = 0.99


def coordinates(table: pd.DataFrame) -> list[str]:
    """The columns that tell grid points apart."""
    names = list(table.columns)
    # Outcomes follow the scoring. Before it, in a store of format 1, "t" can be a parameter's name.
    leading = names[: names.index("scoring") + 1] if "scoring" in names else []
    return [name for name in names if name not in OUTCOMES or name in leading]


def _number_clusters(codebooks: np.ndarray) -> np.ndarray:
    """From 0. With one codebook, each trial is a cluster, and results hold for that codebook."""
    clusters = np.unique(codebooks, return_inverse=True)[1]
    return clusters if clusters.max() else np.arange(len(codebooks))


def _variance_of_mean(values: np.ndarray, codebooks: np.ndarray) -> tuple[float, int]:
    """The cluster-robust variance, and its degrees of freedom."""
    clusters = _number_clusters(codebooks)
    deviations, freedom = np.bincount(clusters, values - values.mean()), int(clusters.max())
    return float(deviations @ deviations) / len(values) ** 2 * (1 + 1 / max(freedom, 1)), freedom


def _fit_lower_beta(values: np.ndarray, codebooks: np.ndarray) -> tuple[float, float]:
    """The mean and concentration of a beta distribution whose quantiles are lower bounds.

    It has the moments of Gaffke's bound: a Bayesian bootstrap of the codebooks' means, with one
    more codebook whose mean is 0. That one stands for bad codebooks that the sample has missed.
    """
    clusters = _number_clusters(codebooks)
    sizes = np.bincount(clusters)
    means, weights = np.r_[np.bincount(clusters, values) / sizes, 0], np.r_[sizes / sizes.max(), 1]
    mean = np.average(means, weights=weights)
    variance = np.average((means - mean) ** 2, weights=weights) / (weights.sum() + 1)
    return mean, mean * (1 - mean) / variance - 1 if mean else weights.sum()


def compute_lower_bound(values: np.ndarray, codebooks: np.ndarray) -> float:
    """For the mean of values from 0 to 1. With a codebook for each trial and values of 0 and 1, it
    is Clopper and Pearson's."""
    mean, concentration = _fit_lower_beta(values, codebooks)
    return float(betaincinv(mean * concentration, (1 - mean) * concentration, _TAIL) if mean else 0)


def share_interval(values: np.ndarray, codebooks: np.ndarray) -> tuple[float, float]:
    return compute_lower_bound(values, codebooks), 1 - compute_lower_bound(1 - values, codebooks)


def _exact_interval(share: Any, count: float) -> tuple[np.ndarray, np.ndarray]:
    """Clopper and Pearson's."""
    right, wrong = share * count, (1 - share) * count
    low = np.where(right > 0, betaincinv(right, wrong + 1, _TAIL), 0)
    return low, np.where(wrong > 0, betainccinv(right + 1, wrong, _TAIL), 1)


def time_to_solution(t: np.ndarray, right: np.ndarray, codebooks: np.ndarray) -> list[float]:
    """The time by which 99% of trials are right, and the ends of its interval.

    If fewer ever are, it is that of enough independent runs, T ln(0.01) / ln(1 − p), as for Ising
    machines. The interval applies the same rule to the bounds on the share at each time.
    """
    if np.isnan(t).any():
        return [np.nan] * 3
    times = np.r_[0, np.sort(t[right])]
    shares = np.arange(len(times)) / len(t)
    outcomes = (right, right & (t <= np.median(t)))
    count = min(_fit_lower_beta(each.astype(float), codebooks)[1] for each in outcomes) - 1

    def time(curve: np.ndarray) -> float:
        if (reached := times[1:][curve[1:] >= _SUCCESS]).size:
            return float(reached[0])
        return t.max() * np.log1p(-_SUCCESS) / np.log1p(-curve[-1]) if curve[-1] else np.inf

    least, most = _exact_interval(shares, count)
    return [time(shares), time(most), time(least)]


def _mean_interval(values: np.ndarray, codebooks: np.ndarray) -> tuple[float, float]:
    low, high = paired_interval(values, codebooks)
    return max(low, 0), high


def paired_interval(
    changes: np.ndarray, codebooks: np.ndarray, step: float = 0
) -> tuple[float, float]:
    """For the mean of each trial's change between two models.

    Args:
        step: the change in a trial that flips. A sample can miss up to about three of those.
    """
    variance, freedom = _variance_of_mean(changes, codebooks)
    reach = stdtrit(freedom, 1 - _TAIL) * variance**0.5 if freedom else np.inf
    reach = max(reach, 3 * step / len(changes))
    return changes.mean() - reach, changes.mean() + reach


def summarize(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each grid point of a sweep's table."""
    keys, rows = coordinates(table), []
    for point, trials in table.groupby(keys, dropna=False, sort=False):
        codebooks = trials["codebook"].to_numpy()
        row: dict[str, Any] = dict(zip(keys, point))  # type: ignore
        row |= {"trials": len(trials), "codebooks": len(set(codebooks))}
        for name, column, interval in (
            ("accuracy", "correct", share_interval),
            ("factor_accuracy", "factors_correct", share_interval),
            ("steps", "steps", _mean_interval),
            ("solved", "solved", share_interval),
        ):
            values = trials[column].to_numpy(float)
            low, high = (np.nan,) * 2 if np.isnan(values).any() else interval(values, codebooks)
            row |= {name: values.mean(), f"{name}_low": low, f"{name}_high": high}
        # A last state's time is the length of the run, whenever its answer became correct.
        is_timed = "t" in trials and "t" not in keys and row.get("scoring") == "verified"
        t = trials["t"].to_numpy(float) if is_timed else np.full(len(trials), np.nan)
        right = trials["correct"].to_numpy(bool) & (trials["solved"].to_numpy(float) != 0)
        names = (f"time_to_solution{end}" for end in ("", "_low", "_high"))
        rows.append(row | dict(zip(names, time_to_solution(t, right, codebooks))))
    return pd.DataFrame(rows)
