import errno
import functools
import json

import filelock
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
import reference as ref

import foamjax as fj
from foamjax.problems.instances import count_right
from foamjax.sweeps.padding import Padding
from foamjax.sweeps.statistics import share_interval
from foamjax.sweeps.trials import Runner

SMALL = {"dim": 64, "size": [20, 45], "trials": 40, "queries_per_codebook": 10, "max_steps": 16}
ONE = SMALL | {"devices": 1}


@pytest.mark.parametrize("dense", [False, True])
def test_accuracy_matches_the_reference_on_a_users_problems(monkeypatch, dense):
    monkeypatch.setattr(Padding, "is_dense", lambda self, rows: dense)
    seen = []

    def problem(key, dim, size, factors, queries):
        drawn = ref.problem((size,) * factors, dim, queries, seed=len(seen))
        seen.append(drawn)
        return fj.Problem(drawn[0], drawn[2], drawn[1])

    options = ONE | {"size": 30, "max_steps": 4, "precision": "full"}
    table = fj.sweep(fj.FOAM(), **options, problem=problem).table
    expected = []
    for queries, truth, books in seen:
        for query, true in zip(queries, truth):
            states = np.exp(1j * ref.foam_euler(query, books, 1 / 64, 4)[-1])
            expected.append(
                np.mean([abs(b.conj() @ s).argmax() for b, s in zip(books, states)] == true)
            )
    assert table["factors_correct"].tolist() == expected
    assert 0 < table["correct"].mean() < 1


def test_models_meet_the_same_problems_and_values_compile_nothing(compilations):
    table = fj.sweep({"a": "foam", "b": fj.FOAM()}, **ONE, noise=[0, 0.3]).table
    twins = table.groupby("model")["correct"]
    assert twins.get_group("a").tolist() == twins.get_group("b").tolist()
    assert 0 < table["correct"].mean() < 1  # Equal outcomes mean nothing if all are the same.
    compilations.clear()
    values = {"step_size": [0.01, 1], "kappa": [0.9]}
    result = fj.sweep(fj.FOAM(), **ONE | {"size": 21}, noise=[0, 0.1], parameters=values)
    assert not compilations
    slow, usual = result.summary.groupby("step_size")["accuracy"].mean()
    assert slow < 0.3 < 0.8 < usual
    ax = fj.plot.heat_map(result, "noise", "step_size")
    np.testing.assert_allclose(ax.images[0].get_array().mean(1), [slow, usual])
    plt.close("all")


def test_verified_scoring_with_merged_codebooks_and_an_exact_reference():
    options = ONE | {"size": 6, "factors": 3, "max_steps": 200, "kind": "bipolar"}
    table = fj.sweep(["sparse-resonator", "exhaustive"], **options, scoring="verified").table
    assert table["correct"].all() and table["solved"].all() and table["steps"].max() < 200


def test_devices_and_trial_counts_change_no_problem():
    one = fj.sweep("foam", **ONE).table
    four = fj.sweep("foam", **SMALL | {"trials": 33}).table
    assert one[one["trial"] < 33].reset_index(drop=True).equals(four)
    assert 0 < four["correct"].mean() < 1


def test_a_store_extends_and_refuses_conflicts(tmp_path):
    fj.sweep("foam", **ONE | {"trials": 15, "size": 20}, out=tmp_path)
    before = {path: path.stat().st_mtime_ns for path in tmp_path.glob("*.parquet")}
    extended = fj.sweep("foam", **ONE, out=tmp_path).table
    assert before and all(path.stat().st_mtime_ns == stamp for path, stamp in before.items())
    for table in (
        fj.sweep("foam", **ONE).table,
        pd.read_parquet(tmp_path),
        fj.Sweep.read(tmp_path).table,
    ):
        pd.testing.assert_frame_equal(extended, table)
    contents = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ValueError, match="seed is 0 there and 1 here"):
        fj.sweep("foam", **ONE, out=tmp_path, seed=1)
    with pytest.raises(ValueError, match="kappa is 1.0 there and 0.5 here"):
        fj.sweep(fj.FOAM(kappa=0.5), **ONE, out=tmp_path)
    with filelock.FileLock(tmp_path / "_lock"), pytest.raises(ValueError, match="delete .*_lock"):
        fj.sweep("foam", **ONE, out=tmp_path)
    assert all(path.read_bytes() == data for path, data in contents.items() if path.name != "_lock")
    manifest = tmp_path / "_manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(ValueError, match="Upgrade"):
        fj.Sweep.read(tmp_path)


@pytest.mark.parametrize(
    ("owner", "name", "fault"),
    [
        (pyarrow.parquet, "write_table", OSError(errno.ENOSPC, "No space left on device")),
        (Runner, "run", KeyboardInterrupt()),
    ],
)
def test_a_full_disk_or_ctrl_c_loses_nothing(tmp_path, monkeypatch, owner, name, fault):
    calls, real = [], getattr(owner, name)

    def fail_after_once(*arguments):
        calls.append(value := real(*arguments))
        if len(calls) >= 2:
            raise fault
        return value

    monkeypatch.setattr(owner, name, fail_after_once)
    with pytest.raises(type(fault)):
        fj.sweep("foam", **ONE, out=tmp_path)
    monkeypatch.undo()
    assert 0 < len(pd.read_parquet(tmp_path)) < 80
    assert fj.sweep("foam", **ONE, out=tmp_path).table.equals(fj.sweep("foam", **ONE).table)


@pytest.mark.parametrize(("codebooks", "mean"), [(4, 0.5), (4, 0.9), (20, 0.7), (200, 0.97)])
def test_intervals_cover_when_codebooks_differ(codebooks, mean):
    rng, groups = np.random.default_rng(0), np.repeat(range(codebooks), 200 // codebooks)
    rates = rng.beta(10 * mean, 10 * (1 - mean), (500, codebooks))
    bounds = np.array([share_interval(1.0 * (rng.random(200) < r[groups]), groups) for r in rates])
    assert np.mean((bounds[:, 0] <= mean) & (mean <= bounds[:, 1])) >= 0.92
    assert np.diff(bounds).mean() < 0.6


def test_factors_on_one_codebook_may_swap():
    found, truth = np.array([[1, 2, 5], [1, 1, 5], [5, 2, 1]]), np.array([[2, 1, 5]] * 3)
    assert count_right(found, truth, (0, 0, 1)).tolist() == [3, 2, 1]


def test_capacity_brackets_a_direct_measurement():
    options = ONE | {"trials": 200, "dim": [32, 64]}
    del options["size"]
    result = fj.capacity({"_$a$": "foam"}, accuracy=0.8, **options)
    low, high = result.table.iloc[0][["low", "high"]]
    sizes = [int(0.9 * low), int(1.1 * high) + 1]
    above, below = fj.sweep("foam", **options | {"dim": 32}, size=sizes, seed=1).summary["accuracy"]
    assert above > 0.8 > below and high < 1.5 * low
    assert 0.7 < result.growth["exponent"].item() < 1.4
    for ax in (
        fj.plot.capacity(result),
        fj.plot.accuracy(result.sweep),
        fj.plot.steps(result.sweep),
    ):
        assert ax.get_legend().get_texts()[0].get_text().startswith(r" _\$a\$")
    plt.close("all")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dim": [64, 10**6], "size": 10**6}, "needs about .* of memory"),
        ({"trials": 10**12}, "needs about .* of memory"),
        ({"parameters": {"speed": [1]}}, "'speed'"),
        ({"parameters": {"step_size": [1, -1]}}, "step_size must be"),
        ({"size": []}, "size"),
    ],
)
def test_bad_grids_are_refused_before_anything_is_written(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        fj.sweep("foam", **ONE | options, out=tmp_path / "store")
    assert not (tmp_path / "store").exists()


def test_the_default_generator_may_be_named():
    named, default = (fj.sweep("foam", **ONE, problem=p).table for p in (fj.random_problem, None))
    pd.testing.assert_frame_equal(named, default.drop(columns=["kind", "noise"]))


def test_verified_scoring_of_many_factors_on_one_codebook():
    def problem(key, dim, size, factors, queries):
        books = [ref.words(0, size, dim)] * factors
        products, truth = ref.products(books, queries)
        return fj.Problem(products, books, truth)

    options = ONE | {"dim": 256, "size": 5, "factors": 6, "trials": 10, "max_steps": 100}
    table = fj.sweep("SparseResonator", **options, problem=problem, scoring="verified").table
    assert table["correct"].all() and table["solved"].all()


@pytest.mark.parametrize("share", [lambda v: jnp.stack([v, v]), jax.jit(lambda v: (v, v + 0))])
def test_a_shared_codebook_is_known_by_its_values(share):
    def problem(key, dim, size, factors, queries):
        book = fj.Codebook.random(key, size, dim).vectors
        products, truth = ref.products([np.asarray(book)] * 2, queries)
        return fj.Problem(products, share(book), truth)

    options = ONE | {"dim": 256, "size": 6, "problem": problem}
    assert fj.sweep("resonator", **options).table["correct"].mean() > 0.95


@pytest.mark.parametrize(
    ("model", "parameters"),
    [
        (fj.StochasticResonator(threshold=0.1), {"sparsity": [0.1, 1]}),
        ("StochasticResonator", {"threshold": [0.1, 0.2], "sparsity": [0.1, 1]}),
        (functools.partial(fj.SparseResonator, cleanup=fj.TopK(3)), {"sparsity": [0.1, 1]}),
        (fj.SparseResonator(projection="complex"), {"centering": [0, 1]}),
        (lambda period: fj.SparseResonator(search=fj.Search(period)), {"period": [8, 16]}),
    ],
)
def test_a_parameter_that_can_have_no_effect_is_refused(model, parameters):
    with pytest.raises(ValueError, match=f"'{list(parameters)[-1]}' has no effect"):
        fj.sweep(model, **ONE, parameters=parameters)


def test_seeds_fix_a_sweep_under_any_default_generator():
    options = ONE | {"size": 45, "trials": 20, "seed": 2**40}
    with jax.default_prng_impl("rbg"):
        other = fj.sweep("foam", **options).table
    assert other.equals(fj.sweep("foam", **options).table)
    assert not other.equals(fj.sweep("foam", **options | {"seed": 0}).table)
