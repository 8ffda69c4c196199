import re

import chex
import equinox as eqx
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import optax
import pandas as pd
import pytest

import foamjax as fj
from foamjax.sweeps.statistics import paired_interval
from foamjax.tuning.descent import Descent

TASK = {"dim": 64, "size": 16, "max_steps": 4, "trials": 14, "validation_trials": 56}
STEP = TASK | {"train": "step_size", "devices": 1}


def test_a_short_step_grows_and_does_better_on_fresh_problems():
    run = fj.tune(fj.FOAM(0.1), **STEP, updates=30)
    models = {"before": fj.FOAM(0.1), "after": run.model}
    before, after = fj.sweep(models, 64, 16, max_steps=4, devices=1).summary["accuracy"]
    assert after > before + 0.2 and run.values["step_size"] > 0.4
    assert run.model.module.kappa == 1 and "step_size" in str(run)
    assert len(fj.plot.tuning(run).lines[0].get_ydata()) == 30
    plt.close("all")


def test_a_ruinous_optimizer_returns_the_start():
    run = fj.tune(fj.FOAM(1.0), **STEP, updates=3, optimizer=optax.sgd(-1e4))
    assert run.best_update == 0 and run.values["step_size"] == 1
    assert (run.history["step_size"] > 0).all()


def test_non_finite_gradients_are_skipped_and_counted():
    run = fj.tune(fj.FOAM(), **STEP, updates=3, loss=lambda s, _: jnp.sqrt(0 * s.overlaps[0][0]))
    assert run.skipped == 3 and (run.history["step_size"] == 1).all()


def test_four_devices_equal_one_with_a_truncated_horizon():
    options = TASK | {"updates": 3, "truncate": 2, "loss": fj.TimeToSolution()}
    one, four = (fj.tune(fj.SparseFOAM(), **options, devices=n).history for n in (1, None))
    pd.testing.assert_frame_equal(one, four, rtol=1e-3)
    assert (one.iloc[-1] != one.iloc[0])[["sparsity", "kappa", "hold"]].all()


def test_a_checkpoint_resumes_exactly(tmp_path):
    path, options = tmp_path / "run.npz", STEP | {"optimizer": optax.adam(0.1)}
    whole = fj.tune(fj.FOAM(0.1), **options, updates=10)
    fj.tune(fj.FOAM(0.1), **options, updates=5, checkpoint=path)
    resumed = fj.tune(fj.FOAM(0.1), **options, updates=10, checkpoint=path)
    pd.testing.assert_frame_equal(resumed.history, whole.history)
    np.testing.assert_equal(resumed.values, whole.values)
    with pytest.raises(ValueError, match="step_size is 0.1 there and 0.2 here"):
        fj.tune(fj.FOAM(0.2), **options, checkpoint=path)


def test_an_unknown_leaf_is_named_with_the_choices():
    with pytest.raises(ValueError, match="'tau'.*step_size"):
        fj.tune(fj.FOAM(), **TASK, train="tau")


def test_a_chaotic_step_size_comes_down():
    run = fj.tune(fj.FOAM(3.0), **STEP | {"max_steps": 12}, updates=30)
    assert run.values["step_size"] < 2 and run.history["smoothed_share"].iloc[1] > 0.9


@pytest.mark.parametrize(("preset", "factors"), [(fj.FOAM, 5), (fj.SparseResonator, 2)])
def test_printed_values_give_the_tuned_model(preset, factors):
    names = ["step_size"] if preset is fj.FOAM else ["kappa", "keep", "centering"]
    options = STEP | {"train": names, "size": 4, "max_steps": 2, "validation_trials": 14}
    run = fj.tune(preset(), **options, factors=factors, updates=2)
    printed = {name: float(value) for name, value in re.findall(r"(\w+) = (.*)", str(run))}
    assert eqx.tree_equal(preset(**printed), run.model)
    problem = fj.random_problem(0, 64, 4, factors)
    start = preset(**run.history.iloc[0][names])
    ends = (
        fj.solve(m, problem.queries, problem.codebooks, 0, 2).vectors for m in (start, preset())
    )
    chex.assert_trees_all_close(*ends, atol=1e-4)


def test_terms_of_one_class_are_reported_apart_and_noise_stays_in_its_domain():
    model = fj.FOAM(terms=[fj.PhaseNoise(0.3), fj.PhaseNoise(fj.Linear(0.4, 0.2, 3.0))] * 2)
    options = STEP | {"train": ["PhaseNoise", "noise"], "validation_trials": 14, "noise": 0.5}
    sink = optax.stateless(lambda gradient, vector: 0 * vector - 1)
    run = fj.tune(model, **options, updates=1, optimizer=sink, smoothing=None)
    last = run.history.iloc[-1][list(run.values)]
    assert len(last) == 9 and (last == 0).sum() == 7 and "PhaseNoise[3].strength" in last


def test_the_gain_is_measured_on_fresh_problems():
    """Steps that change nothing but which trials are lucky still improve the best validation."""
    wander = optax.chain(optax.set_to_zero(), optax.add_noise(1e-4, 0, 0))
    options = STEP | {"size": 40, "max_steps": 30, "validate_every": 1, "smoothing": None}
    run = fj.tune(fj.FOAM(1.5), **options, updates=25, optimizer=wander)
    validation, test = run.history["validation_loss"], run.test.loc["loss"]
    assert validation[run.best_update] < validation[0] != test["start"]
    assert test["low"] < 0 < test["high"] and f"{test['tuned']:.3g}" in str(run)


@pytest.mark.parametrize("flips", [0.005, 0.2])
def test_paired_intervals_cover(flips):
    rng, codebooks = np.random.default_rng(0), np.repeat(range(8), 32)
    gains = rng.beta(2, 2 / flips - 2, (500, 8))[:, codebooks]
    changes = 1.0 * (rng.random(gains.shape) < gains) - (rng.random(gains.shape) < flips / 2)
    low, high = np.array([paired_interval(each, codebooks, 1) for each in changes]).T
    assert np.mean((low <= flips / 2) & (flips / 2 <= high)) > 0.92


@pytest.mark.parametrize(
    "optimizer", [optax.chain(optax.adam(0.1), optax.contrib.reduce_on_plateau()), optax.lbfgs()]
)
def test_optimizers_that_need_the_loss(optimizer):
    run = fj.tune(fj.FOAM(0.1), **STEP, updates=3, optimizer=optimizer)
    assert run.values["step_size"] > 0.12 and run.test.loc["loss", "high"] < 0


@pytest.mark.parametrize("optimizer", [optax.adam, optax.lookahead(optax.sgd(0.1), 2, 0.5)])
def test_other_optimizers_are_refused_before_any_work(optimizer, monkeypatch):
    monkeypatch.delattr(Descent, "_each_trial")
    with pytest.raises(ValueError, match="optimizer must be"):
        fj.tune(fj.FOAM(0.1), **STEP, optimizer=optimizer)


def test_a_leaf_with_no_effect_is_refused():
    with pytest.raises(ValueError, match="'sparsity', which has no effect"):
        fj.tune(fj.StochasticResonator(threshold=0.1), **TASK, train="sparsity")
