"""Chips, physical time, and limits along any axis."""

import json
from types import SimpleNamespace

import diffrax as dfx
import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import reference as ref

import foamjax as fj
from foamjax.cli import main
from foamjax.sweeps.statistics import time_to_solution

QUERIES, TRUTH, BOOKS = ref.problem((12, 12), 64, 6)


class Steer(fj.AbstractStateful, fj.AbstractField):
    """Holds each module at one of its words, which shows the chip that a trial ran on."""

    words: jax.Array
    per_chip = True
    survives_merging = False

    def init(self, key, module, states):
        return jax.random.randint(key, (), 0, self.words.shape[1])

    def field(self, t, module, states):
        return fj.Planar.of(self.words[module][self.state])


def test_a_chip_is_the_same_for_every_key_and_differs_from_the_next():
    model = fj.FOAM(hardware=[fj.Detuning(0.3), fj.Crossbar(3, 0.3)])

    def end(model, key):
        return fj.solve(model, QUERIES[0], BOOKS, key, 5).vectors[0]

    np.testing.assert_array_equal(end(model.on_chip(7), 0), end(model.on_chip(7), 1))
    assert abs(end(model.on_chip(7), 0) - end(model.on_chip(8), 0)).max() > 0.5
    assert abs(end(model, 0) - end(model, 1)).max() > 0.5


def test_all_queries_and_restarts_of_a_search_are_on_one_chip():
    search = fj.Search(restart_every=4, polish=False)
    terms = [fj.Binding(strength=0.0), Steer(np.stack(BOOKS)), fj.PhaseReadout(8)]
    model = fj.Network(terms, fj.Relax(), search=search)
    answers = [
        fj.factorize(QUERIES, BOOKS, model=model.on_chip(chip), max_steps=24).indices
        for chip in (0, 1)
    ]
    assert [len(np.unique(each, axis=0)) for each in answers] == [1, 1]
    assert answers[0][0].tolist() != answers[1][0].tolist()


@pytest.mark.parametrize("scoring", ["last_state", "verified"])
def test_a_sweep_records_chips_on_which_its_trials_can_be_run_again(scoring):
    books = [book[:2] for book in BOOKS]
    terms = [fj.Binding(strength=0.0), Steer(np.stack(books)), fj.PhaseReadout(8)]
    model = fj.Network(terms, fj.Relax())

    def problem(key, dim, size, factors, queries):
        rows = np.tile(books[0][0] * books[1][0], (queries, 1))
        return fj.Problem(rows, books, np.zeros((queries, 2), int))

    options = {"problem": problem, "scoring": scoring, "max_steps": 4, "trials": 48, "seed": 1}
    run = fj.sweep(model, 64, 2, **options)
    shares = run.table.groupby("chip")["factors_correct"].mean()
    alone = [
        fj.solve(model.on_chip(chip), QUERIES[0], books, 5, 4).indices for chip in shares.index
    ]
    assert len(shares) == 12 and shares.tolist() == np.mean(np.array(alone) == 0, 1).tolist()
    # Twelve chips are all that it knows, however many trials ran on them.
    (row,) = run.summary.itertuples()
    assert row.accuracy_high - row.accuracy_low > 0.35


@pytest.mark.parametrize(
    "model, step",
    [(fj.FOAM(0.25), 0.25), (fj.SparseFOAM(hold=3.0), 3.0), (fj.SparseResonator(), 1.0)],
)
def test_time_is_steps_times_their_length(model, step):
    result = fj.factorize(QUERIES, BOOKS, model=model, check_every=1)
    assert result.solved.all()
    np.testing.assert_allclose(result.t, step * result.steps, rtol=1e-5)


def test_time_counts_every_restart_and_ends_at_until():
    model = fj.FOAM(0.5, search=fj.Search(restart_every=4))
    result = fj.factorize(ref.words(9, 2, 64), BOOKS, model=model, until=20, check_every=2)
    assert not result.solved.any()
    assert result.t.tolist() == [20, 20] and result.steps.tolist() == [40, 40]
    assert np.isnan(fj.factorize(QUERIES, BOOKS, model=fj.Exhaustive()).t).all()


def test_an_adaptive_solver_reports_its_own_time():
    model = fj.FOAM(controller=dfx.PIDController(1e-3, 1e-3))
    result = fj.factorize(QUERIES[0], BOOKS, model=model, check_every=1, precision="full")
    alone = fj.solve(model, QUERIES[0], BOOKS, max_steps=int(result.steps))
    assert result.solved and result.t == pytest.approx(float(alone.t), rel=0.05)
    assert result.t != pytest.approx(result.steps, rel=0.1)


def test_checks_come_at_the_interval_given():
    often, seldom = (
        fj.factorize(QUERIES, BOOKS, model=fj.FOAM(0.25), check_every=n) for n in (1, 7)
    )
    assert set(seldom.steps % 7) == {0} and (abs(seldom.steps - often.steps) < 7).all()


def test_a_sweep_runs_until_a_time_whatever_the_step():
    run = fj.sweep("foam", 32, 4, parameters={"step_size": [0.1, 0.7]}, until=21, trials=4)
    np.testing.assert_allclose(run.table["t"], 21, rtol=1e-5)
    assert run.summary["steps"].tolist() == pytest.approx([210, 30], abs=1)


def test_time_to_solution_on_exponential_waits():
    rng, exact, covered = np.random.default_rng(0), np.log(100), []
    for cutoff in (1.0, 20.0):  # Waits have no memory, so restarting changes nothing.
        for _ in range(100):
            waits = rng.exponential(size=1000)
            posed = np.minimum(waits, cutoff), waits < cutoff, np.arange(1000) // 10
            time, low, high = time_to_solution(*posed)
            assert time == pytest.approx(exact, rel=0.25)
            covered.append(low <= exact <= high)
    assert np.mean(covered) >= 0.93


def test_the_plot_fits_a_scaling_law():
    sizes = np.repeat([10, 20, 40], 100)
    columns = {"model": "m", "dim": 8, "size": sizes, "factors": 2, "scoring": "verified"}
    outcomes = {"correct": True, "factors_correct": 1.0, "solved": True, "steps": 1}
    numbers = {"trial": np.arange(300), "codebook": np.arange(300), "t": sizes**1.5}
    ax = fj.plot.time_to_solution(fj.Sweep(pd.DataFrame(columns | numbers | outcomes)))
    assert ax.get_legend().get_texts()[0].get_text() == "m, t ∝ S^0.75"
    plt.close("all")


@pytest.mark.parametrize(
    "model, axis, shape",
    [
        (fj.FOAM(), "noise", {"dim": 32, "size": 4}),
        (fj.FOAM(hardware=fj.Detuning()), "spread", {"dim": 32, "size": 4}),
        (fj.FOAM(hardware=fj.Crossbar(8)), "bits", {"dim": 32, "size": 12}),
    ],
)
def test_capacity_along_any_axis(model, axis, shape):
    options = {"trials": 200, "max_steps": 20}
    between = (0.1, 8) if axis == "noise" else None
    found = fj.capacity(model, **shape, axis=axis, accuracy=0.9, between=between, **options)
    (row,) = found.table.itertuples()
    assert row.low <= row.capacity <= row.high

    def accuracy(value):
        own = {axis: value} if axis == "noise" else {"parameters": {axis: value}}
        return fj.sweep(model, **shape, **own, **options, seed=1).summary["accuracy"].item()

    hard, easy = (1, 8) if axis == "bits" else (1.5 * row.high, row.low / 1.5)
    assert min(hard, easy) < row.capacity < max(hard, easy)
    assert accuracy(hard) < 0.9 < accuracy(easy)


@pytest.mark.parametrize(
    "axis, between, least",
    [("dim", None, 37), ("dim", (8, 900), 37), ("bits", None, 1), ("stiffness", None, 3.7)],
)
def test_capacity_finds_the_least_that_suffices(monkeypatch, axis, between, least):
    def step_up(model, parameters, **point):
        right = np.max((point | parameters)[axis]) >= least
        table = pd.DataFrame({"correct": right, "codebook": np.arange(500)})
        return SimpleNamespace(
            trials=500, in_whole_calls=int, runners=[], setup={}, table=lambda n=500: table[:n]
        )

    monkeypatch.setattr("foamjax.sweeps.capacity.job_for", step_up)
    shape = {"size": 8} | ({} if axis == "dim" else {"dim": 8})
    (row,) = fj.capacity("foam", **shape, axis=axis, between=between).table.itertuples()
    assert row.low <= row.capacity <= row.high and row.capacity == pytest.approx(least, rel=0.03)


def test_hardware_saves_and_loads(tmp_path):
    parts = [
        fj.Detuning(0.1, 0.05),
        fj.CouplingMismatch(0.1),
        fj.PhaseLag(0.1, 0.1),
        fj.PhaseReadout(3),
        fj.StuartLandau(2.0),
        fj.Crossbar(4, 0.1, 0.05, stuck=0.01, output_bits=6),
    ]
    model = fj.FOAM(delay=1.5, hardware=parts).on_chip(2**40 + 1)
    fj.save(model, tmp_path / "chip.npz")
    ends = [fj.solve(m, QUERIES[0], BOOKS, 0, 4) for m in (model, fj.load(tmp_path / "chip.npz"))]
    np.testing.assert_array_equal(*(each.overlaps[0] for each in ends))


def test_tune_leaves_the_device_alone_unless_it_is_named():
    model, options = fj.FOAM(hardware=fj.Detuning(0.4)), {"trials": 8, "validation_trials": 8}
    assert set(fj.tune(model, 32, 4, updates=0, **options).values) == {"kappa"}
    tuned = fj.tune(model.on_chip(0), 32, 4, train="spread", updates=10, max_steps=6, **options)
    assert tuned.values["spread"] < 0.2


def test_the_command_line(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("foamjax.cli._set_up", lambda *_: None)
    line = "sweep --dim 32 --size 4,6 --trials 20 --scoring verified --until 30 --check-every 1 "
    line += "--hardware detuning,phase-change --set spread=0,9 --set scale=0.5 --json --plot-time"
    assert main([*line.split(), str(tmp_path / "time.png")]) == 0
    rows = pd.DataFrame(json.loads(capsys.readouterr().out)).groupby("spread")
    solved, times = rows["solved"].mean(), rows["time_to_solution"].max()
    assert solved[0] > 0.8 > solved[9] and times[0] < 100 and (tmp_path / "time.png").exists()
    assert main(["sweep", "--dim", "32", "--size", "4", "--hardware", "readout"]) == 2
    assert "--set readout_bits=" in capsys.readouterr().err
    plt.close("all")
