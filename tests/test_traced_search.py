"""`factorize`, `Factorizer` and `solve` inside JAX's transformations."""

import diffrax
import families
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from jax import lax

import foamjax as fj
from foamjax.algebra.packing import Words
from foamjax.verification.coherence import measure_coherence

CLEAN, EXPECTED, CODEBOOKS = ref.problem((40, 40, 40), 256, 32, "bipolar")
CODEBOOKS = [codebook.astype(np.float32) for codebook in CODEBOOKS]
NOISE = ref.words(9, 32, 256, "gaussian")
# Exact, lightly noisy and heavily noisy rows, then unrelated and unusable ones.
QUERIES = (CLEAN + np.repeat([0, 0.4, 1.1, 0], 8)[:, None] * NOISE).astype(np.float32)
QUERIES[24:] = NOISE[24:]
QUERIES[30], QUERIES[31, 0] = 0, np.nan
STATUSES = ["solved"] * 24 + ["not found"] * 6 + ["all-zero query", "non-finite query"]
MODELS = {
    "default": None,
    "SparseResonator": fj.SparseResonator(),
    "MeetInTheMiddle": fj.MeetInTheMiddle(),
    "Exhaustive": fj.Exhaustive(),
}
each_model = pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
needs_four_devices = pytest.mark.skipif(jax.device_count() < 4, reason="needs four devices")


def check_result(result):
    assert result.status.ravel().tolist() == STATUSES
    assert np.array_equal(np.asarray(result.indices).reshape(-1, 3)[:24], EXPECTED[:24])


@each_model
def test_jit_matches_an_untraced_call_and_makes_no_callback(model):
    def factorize(queries, codebooks, key, max_steps):
        return fj.factorize(queries, codebooks, model=model, key=key, max_steps=max_steps)

    arguments = QUERIES, CODEBOOKS, jax.random.key(3), 3000
    lowered = jax.jit(factorize).lower(*arguments)
    assert "callback" not in lowered.as_text()
    traced, untraced = lowered.compile()(*arguments), factorize(*arguments)
    check_result(traced)
    check_result(untraced)
    assert isinstance(traced.indices, jax.Array) and isinstance(untraced.indices, np.ndarray)
    np.testing.assert_allclose(traced.similarity[:24], untraced.similarity[:24], atol=1e-5)
    assert traced.method[-2:].tolist() == ["", ""] and traced.steps.max() <= 3000


def test_vmap_over_queries_searches_one_batch():
    factorizer = fj.Factorizer(CODEBOOKS, model=fj.MeetInTheMiddle(), reuse=False)
    mapped = jax.vmap(jax.vmap(factorizer))(QUERIES.reshape(4, 8, -1))
    check_result(mapped)
    assert mapped.indices.shape == (4, 8, 3)
    assert np.array_equal(mapped.steps.ravel(), jax.jit(factorizer)(QUERIES).steps)


def test_vmap_over_codebooks_keys_and_hyperparameters():
    problems = [ref.problem((40, 40, 40), 256, 4, "bipolar", seed) for seed in range(2)]
    queries, expected, codebooks = map(np.array, zip(*problems))

    def factorize(queries, codebooks, seed, kappa):
        model = fj.SparseResonator(kappa=kappa)
        return fj.factorize(queries, codebooks, model=model, key=seed, max_steps=400)

    result = jax.jit(jax.vmap(factorize))(queries, codebooks, np.arange(2), np.array([0.9, 50.0]))
    assert result.solved[0].all() and np.array_equal(result.indices[0], expected[0])
    assert not result.solved[1].any()  # The self-term at κ = 50 prevents convergence.


def test_a_factorizer_in_scan_and_then_untraced():
    factorizer = fj.Factorizer(CODEBOOKS)
    with jax.checking_leaks():
        result = lax.scan(lambda _, query: (None, factorizer(query)), None, QUERIES)[1]
    check_result(result)
    assert np.array_equal(factorizer(QUERIES[16]).indices, EXPECTED[16])


def test_constant_arguments_inside_jit():
    factorizer = fj.Factorizer(CODEBOOKS, model=fj.Exhaustive(), reuse=False)
    check_result(jax.jit(lambda: factorizer(QUERIES))())


@needs_four_devices
@pytest.mark.parametrize("has_traced_codebooks", [True, False])
def test_shard_map_with_an_axis_over_which_nothing_varies(has_traced_codebooks):
    mesh = jax.make_mesh((2, 2), ("data", "unused"))

    def factorize(queries, codebooks):
        if has_traced_codebooks:
            return fj.factorize(queries, codebooks)
        return fj.factorize(queries, CODEBOOKS, model=fj.MeetInTheMiddle())

    specs = {"in_specs": (jax.P("data"), jax.P()), "out_specs": jax.P("data")}
    queries = jax.device_put(QUERIES, jax.NamedSharding(mesh, jax.P("data")))
    check_result(jax.jit(jax.shard_map(factorize, mesh=mesh, **specs))(queries, CODEBOOKS))


@needs_four_devices
def test_jit_on_sharded_queries_and_codebooks():
    sharding = jax.NamedSharding(jax.make_mesh((2,), ("data",)), jax.P("data"))
    factorize = jax.jit(lambda *arrays: fj.factorize(*arrays, model=fj.Exhaustive()))
    check_result(factorize(*jax.device_put((QUERIES, CODEBOOKS), sharding)))


def test_gradients_flow_around_a_search():
    def compute_loss(query):
        indices = fj.factorize(query, CODEBOOKS, model=fj.Exhaustive()).indices
        return query @ fj.compose(None, CODEBOOKS, indices)

    assert np.array_equal(jax.grad(compute_loss)(QUERIES[8]), CLEAN[8])


def test_batches_larger_than_the_device_holds(monkeypatch):
    monkeypatch.setattr("foamjax.api.traced.get_max_batch_size", lambda _: 7)
    check_result(jax.jit(lambda q: fj.factorize(q, CODEBOOKS, model=fj.Exhaustive()))(QUERIES))


def test_labels_top_k_and_merged_codebooks():
    queries, expected, arrays = ref.problem((2, 3, 4, 5), 128, 3)
    labels = [[f"{factor}{i}" for i in range(len(each))] for factor, each in zip("abcd", arrays)]

    def factorize(queries, arrays):
        return fj.factorize(queries, list(map(fj.Codebook, arrays, labels)), top_k=3)

    traced, untraced = jax.jit(factorize)(queries, arrays), factorize(queries, arrays)
    assert traced.labels.tolist() == [[f"{f}{i}" for f, i in zip("abcd", row)] for row in expected]
    assert np.array_equal(traced.top_indices, untraced.top_indices)
    assert repr(traced) == repr(untraced)


def test_a_composed_network_with_a_clamped_module_and_a_time_limit():
    a, b, c = (ref.words(seed, 8, 256) for seed in range(3))
    binding = fj.Binding(["a", "b", "c"], maps={"c": fj.Permutation(1)})
    model = fj.Network([binding], modules={"b": fj.PhasorModule(clamped=True)})

    @jax.jit
    def factorize(query, codebooks, start, until):
        return fj.factorize(query, codebooks, model=model, start={"b": start}, until=until)

    query, codebooks = a[1] * b[2] * np.roll(c[3], 1), {"a": a, "b": b, "c": c}
    noise = ref.words(7, 1, 256)[0]
    result = factorize(query + 0.3 * noise, codebooks, b[2], 50.0)
    assert result.solved and result.indices.tolist() == [1, 2, 3]
    assert factorize(noise, codebooks, b[2], 7.5).t == 7.5


def test_a_traced_search_measures_the_code():
    *codebooks, unrelated = (families.block_words(r, 30 + 98 * (r == 3), 4, 128) for r in range(4))
    result = jax.jit(lambda *arrays: fj.factorize(*arrays, model=fj.Exhaustive()))(
        unrelated, codebooks
    )
    assert not result.solved.any() and (result.similarity > 0.45).any()


@pytest.mark.parametrize("family", families.FAMILIES)
def test_the_traced_measurement_equals_numpys(family):
    arrays = families.pose(family, 0, 1)[0]
    codebooks, sizes = [Words(fj.Planar.of(x).unit_rms()) for x in arrays], list(map(len, arrays))
    expected = measure_coherence(jax.device_get(codebooks), sizes)
    actual = jax.jit(lambda codebooks: measure_coherence(codebooks, sizes))(codebooks)
    assert actual.is_bounded == expected.is_bounded
    assert (actual.jump_size == 0) == (expected.jump_size == 0)
    np.testing.assert_allclose(actual.spacings, expected.spacings, atol=1e-4)


@pytest.mark.parametrize(
    "function, message",
    [
        (lambda q: fj.factorize(q, CODEBOOKS, model=fj.Exhaustive()).status, "Result.status"),
        (lambda q: fj.factorize(q, CODEBOOKS, model=fj.Exhaustive()).labels, "Result.labels"),
        (lambda q: fj.factorize(q, CODEBOOKS, top_k=q.argmax()), "top_k cannot be traced"),
        (lambda q: fj.factorize(q, CODEBOOKS, check_every=q.argmax()), "check_every cannot"),
        (lambda q: fj.factorize(q, CODEBOOKS, max_steps=q), "max_steps must be a scalar"),
        (lambda q: fj.decompose(q, CODEBOOKS), "decompose needs a concrete value for `query`"),
        (lambda q: fj.Codebook(CODEBOOKS[0] * q).whitened(), "whitened needs a concrete"),
    ],
)
def test_what_cannot_be_traced_raises_a_value_error(function, message):
    with pytest.raises(ValueError, match=message):
        jax.eval_shape(function, QUERIES[0])


@needs_four_devices
@pytest.mark.parametrize(
    "model",
    [
        fj.FOAM(),
        fj.SparseFOAM(),
        fj.Resonator(stop_at_fixed_point=True),
        fj.FOAM(solver=diffrax.Heun()),
        fj.MeetInTheMiddle(),
    ],
    ids=["FOAM", "SparseFOAM", "Resonator", "Heun", "MeetInTheMiddle"],
)
def test_solve_in_shard_map(model):
    queries, expected, codebooks = ref.problem((4, 4), 32, 4)
    mesh = jax.make_mesh((2, 2), ("data", "unused"))
    solve = jax.vmap(lambda query: fj.solve(model, query, codebooks, max_steps=20).indices)
    sharded = jax.shard_map(solve, mesh=mesh, in_specs=jax.P("data"), out_specs=jax.P("data"))
    queries = jax.device_put(queries, jax.NamedSharding(mesh, jax.P("data")))
    assert np.array_equal(jax.jit(sharded)(queries), expected)


@needs_four_devices
def test_the_gradient_of_solve_in_shard_map():
    queries, _, codebooks = ref.problem((4, 4), 32, 4)
    mesh = jax.make_mesh((2,), ("data",))

    def compute_overlaps(step_size, queries):
        solve = lambda query: fj.solve(fj.FOAM(step_size), query, codebooks, max_steps=3)  # noqa: E731
        return jax.vmap(solve)(queries).overlaps[0].max(1)

    specs = {"in_specs": (jax.P(), jax.P("data")), "out_specs": jax.P("data")}
    expected = jax.grad(lambda size: compute_overlaps(size, queries).sum())(0.5)
    with jax.set_mesh(mesh):
        sharded, rows = (
            jax.shard_map(compute_overlaps, **specs),
            jax.device_put(queries, jax.P("data")),
        )
        actual = jax.jit(jax.grad(lambda size, rows: sharded(size, rows).sum()))(0.5, rows)
    assert expected != 0 and float(actual) == pytest.approx(float(expected), rel=1e-4)


@needs_four_devices
@pytest.mark.parametrize("axis_type", [jax.sharding.AxisType.Explicit, jax.sharding.AxisType.Auto])
def test_solve_with_codebooks_sharded_by_codeword(axis_type):
    (query,), (indices,), codebooks = ref.problem((8, 8), 64, 1)
    sharding = jax.NamedSharding(jax.make_mesh((4,), ("rows",), (axis_type,)), jax.P("rows"))
    sharded = jax.device_put([jnp.asarray(each) for each in codebooks], sharding)
    solve = lambda codebooks: fj.solve(fj.FOAM(), query, codebooks, max_steps=10)  # noqa: E731
    expected = solve(codebooks)
    for solution in (solve(sharded), jax.jit(solve)(sharded)):
        assert np.array_equal(solution.indices, indices)
        np.testing.assert_allclose(solution.overlaps[0], expected.overlaps[0], atol=1e-4)
