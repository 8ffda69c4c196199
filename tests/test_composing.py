"""The building blocks, and users' own classes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from scipy import sparse

import foamjax as fj

QUERIES, TRUTH, BOOKS = ref.problem((12, 9), 64, 8)


class Ramp(fj.AbstractSchedule):
    rate: jax.Array = fj.positive()

    def __call__(self, t):
        return self.rate * jnp.tanh(t)


class Wobble(fj.AbstractTerm):
    strength: fj.AbstractSchedule

    def velocity(self, t, phase):
        return self.strength(t) * jnp.cos(2 * phase)


class Cube(fj.AbstractCleanup):
    weight: float

    def level(self, load):
        return load.size

    def __call__(self, z, level, key):
        return z + self.weight * z**3, 1 + 3 * self.weight * z**2


def test_a_users_classes_work_everywhere(tmp_path):
    model = fj.SparseFOAM(cleanup=Cube(0.1), terms=[Wobble(Ramp(0.02))], search=None)
    assert (fj.factorize(QUERIES, BOOKS, model=model).indices == TRUTH).all()
    values = {"rate": [0.02, 30.0]}
    options = {"parameters": values, "trials": 40, "max_steps": 12, "devices": 1}
    gentle, wild = fj.sweep(model, 64, 12, **options).summary["accuracy"]
    assert gentle > 0.9 and wild < 0.2
    run = fj.tune(model, 64, 12, train=["rate", "weight"], updates=5, max_steps=4, devices=1)
    assert (run.history.iloc[-1] != run.history.iloc[0])[["rate", "weight"]].all()
    fj.save(run.model, tmp_path / "model.npz")
    loaded, kept = (
        fj.solve(m, QUERIES[0], BOOKS) for m in (fj.load(tmp_path / "model.npz"), run.model)
    )
    np.testing.assert_array_equal(loaded.phases[0], kept.phases[0])
    assert (loaded.indices == TRUTH[0]).all()


def test_foam_by_hand_is_the_preset():
    by_hand = fj.Network(
        [fj.Binding(["x", "y"])], fj.Oscillate(), fj.PhasorModule("complex", kappa=1)
    )
    ours, preset = (fj.solve(m, QUERIES[0], dict(zip("xy", BOOKS))) for m in (by_hand, fj.FOAM()))
    np.testing.assert_array_equal(ours.phases["y"], preset.phases[1])

    def program(model):
        trial = lambda query: fj.solve(model, query, dict(zip("xy", BOOKS))).phases  # noqa: E731
        return jax.jit(trial).lower(QUERIES[0]).as_text()

    assert program(by_hand) == program(fj.FOAM())


def one_step(terms, query=None):
    start = [ref.words(r, 1, 64)[0] for r in (5, 6)]
    solution = fj.solve(fj.Network(terms, fj.Oscillate(0.1)), query, BOOKS, None, 1, start=start)
    rates = (np.stack(solution.phases.values) - np.angle(start)) / 0.1
    return start, rates


MATRIX = ref.words(3, 64, 64, "uneven") * (np.random.default_rng(0).random((64, 64)) < 0.2) / 4
ORDER = np.random.default_rng(0).permutation(64)


@pytest.mark.parametrize(
    ("given", "dense"),
    [
        (MATRIX, MATRIX),
        (sparse.csr_array(MATRIX), MATRIX),
        (fj.Permutation(ORDER), np.eye(64)[ORDER]),
        (fj.Permutation(3), np.roll(np.eye(64), 3, 0)),
    ],
)
def test_maps_on_edges_match_dense_algebra(given, dense):
    weights = [ref.weights(book) / 64 for book in BOOKS]
    (x, y), rates = one_step([fj.Binding(maps={1: given})], QUERIES[0])
    inputs = QUERIES[0] * (dense @ y).conj(), dense.conj().T @ (QUERIES[0] * x.conj())
    expected = [(w @ u * z.conj()).imag for w, u, z in zip(weights, inputs, (x, y))]
    np.testing.assert_allclose(rates, expected, atol=1e-4)
    _, rates = one_step([fj.Link(0, 1, given), fj.Only(fj.CouplingMatrix(given, 2.0), 0)])
    expected = (2 * dense @ x * x.conj()).imag, (weights[1] @ dense @ x * y.conj()).imag
    np.testing.assert_allclose(rates, expected, atol=1e-4)


def test_a_module_shared_by_two_queries_sums_their_inputs():
    terms = [fj.Binding([0, 1], "s"), fj.Binding([0], "t")]
    (x, y), rates = one_step(terms, {"s": QUERIES[0], "t": QUERIES[1]})
    field = ref.weights(BOOKS[0]) / 64 @ (QUERIES[0] * y.conj() + QUERIES[1])
    np.testing.assert_allclose(rates[0], (field * x.conj()).imag, atol=1e-4)


def test_a_clamped_factor_stays_and_gives_the_other_at_once():
    model = fj.Network(dynamics=fj.Resonate(), modules={0: fj.PhasorModule(clamped=True)})
    known = BOOKS[0][TRUTH[0, 0]]
    solution = fj.solve(model, QUERIES[0], BOOKS, None, 1, start={0: known})
    np.testing.assert_allclose(solution.vectors[0], known, atol=1e-6)
    assert (solution.indices == TRUTH[0]).all()


def test_strong_locking_ends_on_the_states_at_the_default_step():
    problem = fj.random_problem(0, 128, 10, kind=4)
    solution = fj.solve(fj.FOAM(states=4, tau=100.0), problem.queries, problem.codebooks)
    assert abs(np.angle(np.exp(4j * np.stack(solution.phases.values)))).max() < 0.02
    assert (solution.indices == problem.indices).all()


@pytest.mark.parametrize(
    ("size", "regime"), [(8, "stable"), (250, "benign unstable"), (900, "catastrophic unstable")]
)
def test_diagnostics(size, regime):
    queries, _, books = ref.problem((size, size), 512, 1)
    trial = fj.diagnose(fj.FOAM(), queries[0], books)
    assert trial.regime == regime
    start = np.exp(1j * ref.superposition(books))[0]
    energy = -(start.conj() @ ref.weights(books[0]) @ start).real / 2 / 512**2
    assert trial.energy[0][0] == pytest.approx(energy, 1e-3)
    assert (trial.phase_difference[0][-1] < 0.01) == (regime == "stable")
