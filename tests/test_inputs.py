"""Every ordinary form of an input gives the clean form's answer, through every entry point."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref

import foamjax as fj

SIZE = DIM = 128
QUERIES, TRUTH, BOOKS = ref.problem((SIZE, 4), DIM, SIZE, "bipolar")
QUERIES, TRUTH = (each[np.argsort(TRUTH[:, 0])] for each in (QUERIES, TRUTH))


def tensor(convert):
    return lambda array: convert(pytest.importorskip("torch").tensor(array))


FORMS = {
    "list": np.ndarray.tolist,
    "jax": jnp.asarray,
    "bfloat16": lambda a: jnp.asarray(a, jnp.bfloat16),
    "Fortran order": np.asfortranarray,
    "strided": lambda a: np.repeat(a, 2, -1)[..., ::2],
    **{
        name: lambda a, t=name: a.astype(t)
        for name in ["int8", "int64", "float16", ">f4", "complex128"]
    },
    "torch, with gradients": tensor(lambda t: t.requires_grad_()),
    "torch, half": tensor(lambda t: t.bfloat16()),
    "torch, conjugated and strided": tensor(lambda t: (t + 0j).T.contiguous().T.conj()),
}


def assert_all_entry_points_find(expected, queries, books):
    first_query = queries[0]
    for model in (None, fj.SparseResonator()):
        np.testing.assert_array_equal(fj.factorize(queries, books, model=model).indices, expected)
    solution = fj.solve(fj.FOAM(), first_query, [book[:12] for book in books])
    assert solution.indices.tolist() == expected[0].tolist()
    assert fj.decompose(first_query, books).indices.tolist() == expected[:1].tolist()


@pytest.mark.parametrize("form", FORMS)
def test_forms(form):
    assert_all_entry_points_find(TRUTH, FORMS[form](QUERIES), [FORMS[form](book) for book in BOOKS])


def test_with_x64(x64):
    assert_all_entry_points_find(TRUTH, QUERIES, BOOKS)
    options = {"trials": 8, "max_steps": 20, "devices": 1}
    assert fj.sweep("sparsefoam", 64, 4, scoring="verified", **options).table["correct"].all()
    assert jax.enable_x64.value


@pytest.mark.parametrize("scale", [1e-24, 1e24])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_scales(scale, dtype):
    assert_all_entry_points_find(TRUTH, (QUERIES * scale).astype(dtype), BOOKS)


def test_rounded_outputs_that_hold_zeros():
    rounded = np.round(0.7 * QUERIES + 0.4 * ref.words(3, SIZE, DIM, "gaussian")).astype(np.int8)
    assert (rounded == 0).mean() > 0.2
    assert_all_entry_points_find(TRUTH, rounded, BOOKS)


@pytest.mark.parametrize("sizes", [(1, 9), (9,), (1,)])
def test_one_word_or_one_factor(sizes):
    queries, truth, books = ref.problem(sizes, 64, 2)
    assert_all_entry_points_find(truth, queries, books)


@pytest.mark.parametrize("value", [0.0, np.nan])
def test_solve_gives_no_answer_to_an_unusable_query(value):
    assert fj.solve(fj.Resonator(), np.full(DIM, value), BOOKS).indices.tolist() == [-1, -1]


@pytest.mark.parametrize("kind", ["MAP", "FHRR", "HRR"])
def test_torch_hd(kind):
    torchhd = pytest.importorskip("torchhd")
    x, y = (torchhd.random(20, 512, kind) for _ in range(2))
    convert = fj.from_hrr if kind == "HRR" else lambda vectors: vectors
    result = fj.factorize(convert(x[3].bind(y[11])), [convert(x), convert(y)])
    assert result.solved and result.indices.tolist() == [3, 11]
