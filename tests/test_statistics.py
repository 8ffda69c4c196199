"""Coverage of intervals by simulation, and summaries that must not pool or invent figures."""

import functools
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import foamjax as fj
from foamjax.sweeps.statistics import share_interval
from foamjax.sweeps.sweep import resolve_queries_per_codebook

CODEBOOKS = np.arange(200) // resolve_queries_per_codebook(None, None)
run_sweep = functools.partial(fj.sweep, dim=32, size=12, trials=8, max_steps=4, devices=1)


@pytest.mark.parametrize("count", [1, 7, 200])
def test_independent_trials_get_the_exact_binomial_interval(count):
    for correct_count in {0, count // 3, count}:
        interval = share_interval(1.0 * (np.arange(count) < correct_count), np.arange(count))
        np.testing.assert_allclose(interval, stats.binomtest(correct_count, count).proportion_ci())


@pytest.mark.parametrize("codebooks", [CODEBOOKS, np.arange(200) // 50, np.arange(200) // 30])
@pytest.mark.parametrize("bad_fraction", [0, 0.02, 0.05, 0.1, 0.3])
@pytest.mark.parametrize(("good", "bad"), [(1, 0), (0.97, 0.3), (0.6, 0.1), (0.05, 1)])
def test_intervals_cover_when_a_few_codebooks_differ(codebooks, bad_fraction, good, bad):
    rng, expected = np.random.default_rng(0), good + bad_fraction * (bad - good)
    rates = np.where(rng.random((400, 200)) < bad_fraction, bad, good)[:, codebooks]
    low, high = np.transpose(
        [share_interval(1.0 * (rng.random(200) < r), codebooks) for r in rates]
    )
    assert np.mean((low <= expected) & (expected <= high)) >= 0.93
    assert codebooks is not CODEBOOKS or np.mean(high - low) < 0.28


def simulate_capacity(monkeypatch, seed, get_failure_rates, **options):
    """`get_failure_rates(size, quantiles)` takes a uniform number for each trial's codebook."""

    def build_job(model, size, **_):
        rng = np.random.default_rng([seed, size])
        is_correct = rng.random(200) >= get_failure_rates(size, rng.random(200)[CODEBOOKS])
        table = pd.DataFrame({"size": size, "correct": is_correct, "codebook": CODEBOOKS})
        job = {"trials": 200, "in_whole_calls": int, "runners": [], "setup": {}}
        return SimpleNamespace(**job, table=lambda count=200: table[:count])

    monkeypatch.setattr("foamjax.sweeps.capacity.job_for", build_job)
    return fj.capacity("foam", 1200 + 2 * seed, **options)


def get_rate(size, steepness, rate_at_500=0.01):
    return 1 / (1 + (500 / size) ** steepness * (1 / rate_at_500 - 1))


CURVES = {
    "independent": (0.99, lambda m, _: get_rate(m, 9)),
    "steep": (0.99, lambda m, _: get_rate(m, 18)),
    "whole codebooks": (0.99, lambda m, u: u < get_rate(m, 6)),
    "a tenth are bad": (0.8, lambda m, u: np.maximum(u < 0.1, get_rate(m, 9, 1 / 9))),
}


@pytest.mark.parametrize(("accuracy", "curve"), CURVES.values(), ids=CURVES)
def test_capacity_intervals_cover(monkeypatch, accuracy, curve):
    results = [simulate_capacity(monkeypatch, seed, curve, accuracy=accuracy) for seed in range(60)]
    table = pd.concat(result.table for result in results)
    assert ((table["low"] <= 500) & (table["high"] >= 500)).mean() >= 0.93
    assert (table["high"] / table["low"]).median() < 2.2


def test_capacity_leaves_a_clear_failure_at_its_pilot(monkeypatch):
    found = simulate_capacity(monkeypatch, 0, CURVES["steep"][1])
    trial_counts = found.sweep.table.groupby("size").size()
    assert trial_counts.iloc[-1] == 50 and trial_counts.max() == 200 and trial_counts.sum() < 1400
    assert "low to high: 95% intervals" in repr(found)


def test_a_last_state_has_no_time_to_solution():
    result = run_sweep("foam")
    assert result.summary.filter(like="time_to_solution").isna().all(axis=None)
    with pytest.raises(ValueError, match="scoring='verified'"):
        fj.plot.time_to_solution(result)


def test_join_keeps_budgets_apart():
    short, long, other = (
        run_sweep("foam"),
        run_sweep("foam", max_steps=16),
        run_sweep("foam", size=9),
    )
    summary = fj.Sweep.join([fj.Sweep.join([short, other]), long]).summary
    assert summary["max_steps"].tolist() == [4, 4, 16] and set(summary["trials"]) == {8}
    assert "max_steps" not in fj.Sweep.join([other, long]).table


def test_join_pools_seeds_and_counts_a_repeated_trial_once(tmp_path):
    first, second = run_sweep("foam", out=tmp_path), run_sweep("foam", seed=1)
    (row,) = fj.Sweep.join([first, second, fj.Sweep.read(tmp_path)]).summary.itertuples()
    assert (row.trials, row.codebooks) == (16, 4)
    assert row.accuracy == pd.concat([first.table, second.table])["correct"].mean()


def test_join_refuses_different_models_under_one_label():
    with pytest.raises(ValueError, match="differ in the model 'FOAM'"):
        fj.Sweep.join([run_sweep(fj.FOAM(kappa=kappa)) for kappa in (0, 1)])


@pytest.mark.parametrize(
    ("crossbar", "name"),
    [
        (fj.Crossbar(), "drift"),
        (fj.Crossbar(), "age"),
        (fj.Crossbar.phase_change(), "drift_spread"),
    ],
)
def test_a_parameter_that_is_multiplied_by_zero_is_refused(crossbar, name):
    model = fj.FOAM(hardware=crossbar)
    with pytest.raises(ValueError, match=f"'{name}' has no effect"):
        run_sweep(model, parameters={name: [1, 10]})
    with pytest.raises(ValueError, match=f"'{name}' has no effect"):
        fj.capacity(model, 32, size=12, axis=name, between=(1, 10))


def test_drift_acts_at_a_later_age():
    model = fj.FOAM(hardware=fj.Crossbar(age=100))
    ideal, decayed = run_sweep(model, size=4, parameters={"drift": [0, 10]}).summary["accuracy"]
    assert ideal > 0.8 > decayed
