"""A solver that is written outside the package, and the default as a solver."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref

import foamjax as fj

CLEAN, EXPECTED, CODEBOOKS = ref.problem((6, 20), 256, 8)
QUERIES = CLEAN + np.linspace(0, 1, 8)[:, None] * ref.words(9, 8, 256)


class RowScan(fj.AbstractSolver):
    """Step i unbinds codeword i of the first factor, and picks the best of the second."""

    def estimate_cost(self, shape):
        return fj.CostEstimate(max_steps=shape.sizes[0], steps_per_segment=2)

    def prepare_codebooks(self, codebooks, plan):
        return [vectors.array().conj() for vectors in codebooks.vectors]

    def init(self, problem, prepared, plan, search):
        return jnp.int32(0)

    def step(self, problem, prepared, plan, search, row):
        scores = abs((problem.queries.array() * prepared[0][row]) @ prepared[1].T)
        indices = jnp.stack([jnp.full(problem.batch_size, row), scores.argmax(1)], 1)
        return search.propose(problem, indices), row + 1


class ConstantGuess(fj.AbstractSolver):
    indices: jax.Array = eqx.field(converter=jnp.asarray)

    def step(self, problem, prepared, plan, search, state):
        return search.propose(problem, jnp.tile(self.indices, (problem.batch_size, 1))), state


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit, jax.vmap], ids=["host", "jit", "vmap"])
def test_in_factorize(transform):
    result = transform(lambda queries: fj.factorize(queries, CODEBOOKS, model=RowScan()))(QUERIES)
    assert result.solved.all() and np.array_equal(result.indices, EXPECTED)
    assert np.array_equal(result.steps, EXPECTED[:, 0] + 1) and result.model == "RowScan"


def test_in_the_other_entry_points(tmp_path):
    assert np.array_equal(fj.Factorizer(CODEBOOKS, model=RowScan())(QUERIES).indices, EXPECTED)
    assert np.array_equal(fj.solve(RowScan(), QUERIES[3], CODEBOOKS).indices, EXPECTED[3])
    found = fj.decompose(CLEAN[:2].sum(0), CODEBOOKS, model=RowScan())
    assert sorted(found.indices.tolist()) == sorted(EXPECTED[:2].tolist())
    table = fj.sweep(RowScan(), 64, 5, trials=20, scoring="verified", out=tmp_path).table
    assert table["correct"].all() and table["solved"].all() and table["steps"].max() == 5


@pytest.mark.parametrize("indices", [[5, 19], [11, -1]], ids=["in range", "out of range"])
def test_a_wrong_proposal_is_never_solved_and_ends_at_the_budget(indices):
    queries = np.stack([CODEBOOKS[0][5] * CODEBOOKS[1][19], CODEBOOKS[0][0] * CODEBOOKS[1][0]])
    result = fj.factorize(queries, CODEBOOKS, model=ConstantGuess(indices), max_steps=9)
    assert result.status.tolist() == ["solved", "not found"] and result.steps.tolist() == [1, 9]
    assert result.indices.tolist() == [[5, 19]] * 2


def test_the_default_in_a_sweep(tmp_path):
    options = {"noise": [0, 1.2, 30], "trials": 20, "queries_per_codebook": 10, "out": tmp_path}
    table = fj.sweep("default", 256, 40, 3, scoring="verified", **options).table
    assert set(table["model"]) == {"default"}
    assert table.groupby("noise")["correct"].mean().tolist() == [1, 1, 0]
    assert (table["solved"] == table["correct"]).all()
