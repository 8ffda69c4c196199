import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import diffrax as dfx
import numpy as np
import pytest
import reference as ref
from hypothesis import given
from hypothesis import strategies as st

import foamjax as fj
from foamjax.solvers import slot_plan
from foamjax.solvers.merge import Factors
from foamjax.support import device
from foamjax.support.lanes import in_lanes

QUERIES, TRUTH, BOOKS = ref.problem((70, 70), 256, 16)
each_method = pytest.mark.parametrize(
    "model", [fj.SparseResonator(), fj.MeetInTheMiddle(), fj.Exhaustive()], ids=lambda m: m.name
)


@pytest.mark.parametrize(
    "model, kind",
    [
        (fj.FOAM(), "bipolar"),
        (fj.FOAM(controller=dfx.PIDController(1e-2, 1e-2)), "phasor"),
        (fj.Resonator(stop_at_fixed_point=True), "phasor"),
        (fj.SparseFOAM(), "bipolar"),
        (fj.SparseFOAM(), "phasor"),
        (fj.StochasticResonator(), "bipolar"),
        (fj.AttentionResonator(), "phasor"),
        (fj.SparseResonator(cleanup=fj.TopK(12)), "bipolar"),
        (fj.SparseResonator(projection="complex"), "phasor"),
    ],
    ids=lambda value: getattr(value, "name", value),
)
def test_models_solve(model, kind):
    queries, truth, books = ref.problem((30, 30), 256, 16, kind)
    result = fj.factorize(queries, books, model=model)
    assert result.solved.all()
    assert np.array_equal(result.indices, truth)
    assert result.model == model.name


@pytest.mark.parametrize("kind, sizes", [("uneven", (3, 9, 40)), ("gaussian", (2, 3, 4, 5))])
def test_exhaustive_equals_brute_force(kind, sizes):
    queries, books = ref.words(9, 4, 24, kind), ref.problem(sizes, 24, 1, kind)[2]
    result = fj.factorize(queries, books, model=fj.Exhaustive())
    assert result.indices.tolist() == [list(ref.brute_force(query, books)) for query in queries]
    assert not result.solved.any()


def test_tiny_problems_go_to_exhaustive_and_say_so():
    colours = fj.Codebook(BOOKS[0][:3], labels=["red", "green", "blue"])
    result = fj.factorize(colours["blue"] * BOOKS[1][4], {"colour": colours, "place": BOOKS[1]})
    assert (result.model, result.labels.tolist(), result.solved.shape) == (
        "Exhaustive",
        ["blue", 4],
        (),
    )
    assert "blue" in repr(result) and "colour" in repr(result)


@pytest.mark.parametrize(
    "model, steps", [(None, 1), (fj.SparseResonator(), 500), (fj.MeetInTheMiddle(), 500)]
)
def test_bad_queries_get_their_own_status(model, steps):
    queries = QUERIES.copy()
    queries[1, 5], queries[2], queries[3, 0], queries[4] = np.nan, 0, np.inf, ref.words(99, 1, 256)
    result = fj.factorize(queries.reshape(2, 8, -1), BOOKS, model=model, max_steps=500)
    bad = ["non-finite query", "all-zero query", "non-finite query", "not found"]
    assert result.status.ravel().tolist() == ["solved", *bad, *["solved"] * 11]
    assert np.array_equal(result.indices[result.solved], np.delete(TRUTH, [1, 2, 3, 4], 0))
    assert result.labels[0, 1].tolist() == [None, None]
    assert result.steps[0, 1:5].tolist() == [0, 0, 0, steps]
    assert result.method[0, 1:4].tolist() == [""] * 3 and not result.margin[0, 1:5].any()


@given(st.floats(-200, 200))
def test_scale_does_not_change_the_answer(exponent):
    result = fj.factorize(QUERIES * 10**exponent, BOOKS)
    assert result.solved.all() and np.array_equal(result.indices, TRUTH)


@pytest.mark.parametrize("scale", [1e-24, 1e24])
def test_extreme_float32_scales(scale):
    result = fj.factorize((QUERIES * scale).astype(np.complex64), BOOKS)
    assert result.solved.all() and np.array_equal(result.indices, TRUTH)


@given(st.integers(1, 3000))
def test_max_steps_caps_all_restarts_together(cap):
    queries = np.concatenate([QUERIES[:14], ref.words(7, 2, 256)])
    for model in (fj.SparseResonator(), fj.MeetInTheMiddle()):
        steps = fj.factorize(queries, BOOKS, model=model, max_steps=cap).steps
        assert steps.max() <= cap and steps[-2:].tolist() == [cap, cap]
    assert fj.factorize(queries, BOOKS, max_steps=cap).steps.max() <= cap


def test_many_queries_stream_through_few_slots(monkeypatch):
    monkeypatch.setattr(slot_plan, "get_slot_limit", lambda *_: 24)
    monkeypatch.setattr("foamjax.api.host.get_max_batch_size", lambda _: 64)
    queries, truth = ref.products(BOOKS, 150)
    result = fj.factorize(queries, BOOKS, model=fj.SparseResonator())
    assert result.solved.all() and np.array_equal(result.indices, truth)


@each_method
def test_concurrent_batches_keep_their_order_and_the_callers_precision(x64, monkeypatch, model):
    monkeypatch.setattr("foamjax.api.batching.cpu_lanes", lambda: 3)
    queries, truth = ref.products(BOOKS, 100)
    queries[1::2] += 0.3 * ref.words(3, 50, 256)
    result = fj.factorize(queries, BOOKS, model=model)
    assert result.solved.all() and np.array_equal(result.indices, truth)
    assert result.similarity.dtype == np.float64


@each_method
def test_the_accelerators_plan_solves_too(monkeypatch, model):
    monkeypatch.setattr(device, "CPU", device.ACCELERATOR)
    result = fj.factorize(QUERIES + 0.3 * ref.words(3, 16, 256), BOOKS, model=model)
    assert result.solved.all() and np.array_equal(result.indices, TRUTH)


def test_an_error_in_one_worker_stops_the_others():
    def work(piece, stopped):
        if piece:
            raise ValueError("broken")
        seen.append(stopped.wait(60))

    seen = []
    with pytest.raises(ValueError, match="broken"):
        in_lanes(work, [0, 1], 2)
    assert seen == [True]


def test_one_hard_query_runs_parallel_restarts():
    (query,), (truth,), books = ref.problem((120,) * 3, 256, 1, "bipolar")
    model = fj.SparseResonator()
    assert (
        slot_plan.plan_slots(model, fj.ProblemShape((120,) * 3, 256, False, False))[0].slot_count
        > 1
    )
    first, second = (fj.factorize(query, books, model=model) for _ in range(2))
    assert first.solved and np.array_equal(first.indices, truth)
    assert first.steps == second.steps


def test_counts_may_be_written_as_floats():
    problem = fj.random_problem(0, 256.0, 70, queries=np.float32(16))
    assert fj.factorize(problem.queries, problem.codebooks, max_steps=1e4).solved.all()
    with pytest.raises(ValueError, match="max_steps must be a whole number"):
        fj.factorize(QUERIES, BOOKS, max_steps=2.5)


def test_a_used_factorizer_runs_in_a_spawned_process():
    codebooks = {"x": fj.Codebook(BOOKS[0], range(100, 170)), "y": BOOKS[1]}
    factorizer = fj.Factorizer(codebooks, model=fj.MeetInTheMiddle(), key=3, reuse=False)
    expected = factorizer(QUERIES)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        result = executor.submit(factorizer, QUERIES).result(timeout=240)
    assert result.solved.all() and np.array_equal(result.indices, TRUTH)
    assert np.array_equal(result.labels, expected.labels)
    assert np.array_equal(result.steps, expected.steps)


def test_a_pickled_factorizer_keeps_its_own_codebooks_and_key():
    codebooks = [codebook.copy() for codebook in BOOKS]
    factorizer = fj.Factorizer(codebooks, model=fj.SparseResonator(), key=5)
    expected = factorizer(QUERIES)
    codebooks[0][:] = codebooks[1]
    result = pickle.loads(pickle.dumps(factorizer))(QUERIES)
    assert np.array_equal(result.indices, TRUTH) and np.array_equal(result.steps, expected.steps)


def test_no_queries():
    assert fj.factorize(QUERIES[:0], BOOKS).indices.shape == (0, 2)


def test_divergence_is_reported():
    model = fj.FOAM(terms=[fj.InjectionLocking(lambda t: t * np.nan, 2)])
    result = fj.factorize(ref.words(5, 1, 256), BOOKS, model=model)
    assert result.status.tolist() == ["diverged"]


def test_new_codebooks_and_hyperparameters_compile_nothing(compilations):
    fj.factorize(QUERIES, BOOKS, model=fj.SparseResonator(), key=0)
    queries, truth, books = ref.problem((70, 70), 256, 16, seed=1)
    compilations.clear()
    model = fj.SparseResonator(kappa=0.8, sparsity=0.7, search=fj.Search(64))
    assert np.array_equal(
        fj.factorize(queries, books, model=model, key=4, max_steps=999).indices, truth
    )
    assert not compilations


def test_bfloat16_and_float64(x64):
    for precision in ("bfloat16", None):
        result = fj.factorize(QUERIES, BOOKS, model=fj.SparseResonator(), precision=precision)
        assert result.solved.all() and np.array_equal(result.indices, TRUTH)
        assert result.similarity.dtype == np.float64 and abs(result.similarity - 1).max() < 1e-12


def test_progress_bar(capsys):
    fj.factorize(QUERIES, BOOKS, progress=True)
    assert "/16" in capsys.readouterr().err


@given(st.lists(st.integers(0, 3), min_size=1, max_size=6))
def test_a_merger_holds_each_product_once(source):
    sizes, group = [book + 1 for book in source], tuple(range(len(source)))
    factors = Factors(sizes, source)
    every = {tuple(sorted(zip(source, picks))) for picks in np.ndindex(*sizes)}
    held = [
        tuple(sorted(zip(source, picks))) for picks in factors.list_combinations(group).tolist()
    ]
    assert sorted(held) == sorted(every) and factors.count_products(group) == len(every)
