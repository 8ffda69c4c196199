"""The dynamics against a float64 transcription of the papers."""

import diffrax as dfx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from scipy.integrate import solve_ivp
from scipy.stats import norm

import foamjax as fj
from foamjax.algebra.layout import Layout
from foamjax.algebra.planar import Planar

D = 48


def path_of(solution):
    return np.stack(list(solution.recording), 1)


def assert_same_phases(actual, expected, tolerance):
    np.testing.assert_allclose(
        np.exp(1j * np.asarray(actual)), np.exp(1j * expected), atol=tolerance
    )


@pytest.mark.parametrize(
    "sizes, kind",
    [
        ((9, 9), "phasor"),
        ((4, 7, 5), "phasor"),
        ((3,) * 5, "phasor"),
        ((2,) * 14, "phasor"),
        ((6, 5), "uneven"),
    ],
)
def test_foam_trajectory(x64, sizes, kind):
    (query,), _, books = ref.problem(sizes, D, 1, kind)
    solution = fj.solve(fj.FOAM(step_size=0.7), query, books, max_steps=20, record="phases")
    assert solution.steps == 20
    assert_same_phases(path_of(solution), ref.foam_euler(query, books, 0.7 / D, 20), 1e-9)


def test_foam_trajectory_in_float32():
    (query,), _, books = ref.problem((9, 9, 9), D, 1)
    solution = fj.solve(fj.FOAM(step_size=1.0), query, books, max_steps=5)
    expected = ref.foam_euler(query, books, 1 / D, 5)[-1]
    assert_same_phases(list(solution.phases), expected, 1e-4)
    overlaps = abs(books[1].conj() @ np.exp(1j * expected[1])) / D
    np.testing.assert_allclose(solution.overlaps[1], overlaps, atol=1e-4)


def test_the_papers_tau_is_ours_over_d_cubed(x64):
    (query,), _, books = ref.problem((5, 5), D, 1)
    solution = fj.solve(fj.FOAM(0.5, states=4, tau=200.0), query, books, max_steps=20)
    expected = ref.foam_euler(query, books, 0.5 / D, 20, states=4, tau=200 / D**3)[-1]
    assert_same_phases(list(solution.phases), expected, 1e-9)


@pytest.mark.parametrize(
    "options, steps",
    [
        ({"solver": dfx.Tsit5(), "step_size": 0.1}, 30),
        ({"solver": dfx.Dopri5(), "controller": dfx.PIDController(1e-9, 1e-9)}, 300),
        ({"solver": dfx.Kvaerno5(), "controller": dfx.PIDController(1e-8, 1e-8)}, 300),
        ({"controller": dfx.PIDController(1e-9, 1e-9), "adjoint": dfx.ForwardMode()}, 300),
    ],
)
def test_diffrax_solvers_match_scipy(x64, options, steps):
    (query,), _, books = ref.problem((4, 4), 16, 1)
    rate = lambda t, y: ref.foam_velocity(y.reshape(2, -1), query, books).ravel()  # noqa: E731
    exact = solve_ivp(rate, (0, 3 / 16), ref.superposition(books).ravel(), rtol=1e-11, atol=1e-11)
    solution = fj.solve(fj.FOAM(**options), query, books, max_steps=steps, until=3.0)
    assert solution.t == pytest.approx(3)
    assert_same_phases(np.concatenate(list(solution.phases)), exact.y[:, -1], 1e-5)


@pytest.mark.parametrize(
    "kind, real, in_turn, least_squares",
    [
        ("phasor", False, True, False),
        ("phasor", True, True, False),
        ("phasor", False, False, False),
        ("phasor", False, True, True),
        ("phasor", True, True, True),
        ("bipolar", False, True, False),
    ],
)
def test_resonator_sweeps(x64, kind, real, in_turn, least_squares):
    (query,), _, books = ref.problem((8, 6, 7), D, 1, kind)
    model = fj.Resonator(
        projection="real" if real else "complex",
        in_turn=in_turn,
        weights="least_squares" if least_squares else "outer_product",
    )
    actual = list(fj.solve(model, query, books, max_steps=4).vectors)
    expected = ref.resonator(query, books, 4, real, in_turn, least_squares)
    np.testing.assert_allclose(actual, expected, atol=1e-8)


def test_real_projection_removes_each_elements_own_block(x64):
    (query,), _, books = ref.problem((6, 6), D, 1, "uneven")
    states = np.exp(1j * ref.superposition(books))
    u, stacked = ref.unbound(query, states, 0), np.hstack([books[0].real, books[0].imag])
    dense = stacked.T @ stacked * (1 - np.tile(np.eye(D), (2, 2)))
    h = np.array([1, 1j]) @ (dense @ np.r_[u.real, u.imag]).reshape(2, D)
    solution = fj.solve(fj.FOAM(1.0, projection="real"), query, books, max_steps=1)
    assert_same_phases(solution.phases[0], np.angle(states[0]) + (h / states[0]).imag / D, 1e-9)


def test_sparse_sweep(x64):
    (query,), _, books = ref.problem((40, 40), D, 1, "bipolar")
    rms = lambda v: v / np.sqrt(np.mean(v**2))  # noqa: E731
    old, u = rms(books[0].sum(0)), rms(query * books[1].sum(0))
    z = books[0] @ u / D**0.5
    excess = np.maximum(z - norm.isf(7 / 40), 0)
    slopes = (excess > 0) / (1 + 0.2 * excess) ** 2 + 1e-4
    mean = norm.expect(lambda x: x - norm.isf(7 / 40), lb=norm.isf(7 / 40))
    weights = excess / (1 + 0.2 * excess) + 1e-4 * z - 0.9 * mean
    h = books[0].T @ weights - 0.9 * slopes.sum() * u / D**0.5
    model = fj.SparseResonator(active=7, saturation=0.2, kappa=0.9, keep=0.25)
    actual = fj.solve(model, query, books, max_steps=1).vectors[0]
    np.testing.assert_allclose(actual, 0.75 * rms(h) + 0.25 * old, atol=1e-9)


@pytest.mark.parametrize(
    "cleanup", [fj.Threshold(saturation=0.3), fj.Threshold(softness=0.2), fj.Softmax(), fj.TopK(3)]
)
def test_slopes_are_the_jacobians_diagonal(cleanup):
    z, key = jax.random.normal(jax.random.key(0), (12,)), jax.random.key(1)
    level = jnp.array(12.0 if isinstance(cleanup, fj.TopK) else 0.6)
    jacobian = jax.jacobian(lambda z: cleanup(z, level, key)[0])(z)
    np.testing.assert_allclose(cleanup(z, level, key)[1], np.diag(jacobian), atol=1e-6)


@pytest.mark.parametrize("projection", ["real", "complex"])
def test_identity_cleanup_is_the_linear_model(x64, projection):
    (query,), _, books = ref.problem((6, 7), D, 1)
    linear, wrapped = (
        fj.solve(fj.FOAM(projection=projection, cleanup=cleanup), query, books, max_steps=5)
        for cleanup in (None, lambda z: z)
    )
    np.testing.assert_allclose(list(wrapped.phases), list(linear.phases), atol=1e-8)


def test_noests_energy_never_rises(x64):
    book = ref.words(0, 6, D)
    memory = fj.Network([fj.AutoAssociation()], fj.Oscillate(0.2))
    solution = fj.solve(memory, None, [book], start=ref.words(1, 1, D), record="vectors")
    states = np.asarray(solution.recording[0])
    energy = -np.einsum("ti,ij,tj->t", states.conj(), ref.weights(book), states).real
    assert np.all(np.diff(energy) <= 1e-9)
    assert energy[-1] < energy[0] - D**2 / 2


def test_injection_locking_ends_on_the_states():
    problem = fj.random_problem(0, 256, 20, kind=4)
    model = fj.FOAM(0.1, states=4, tau=400.0)
    solution = fj.solve(model, problem.queries, problem.codebooks, max_steps=400)
    assert np.array_equal(solution.indices, problem.indices)
    assert np.cos(4 * np.array(list(solution.phases))).min() > 0.6
    free = fj.solve(fj.FOAM(0.1), problem.queries, problem.codebooks, max_steps=400)
    assert np.cos(4 * np.array(list(free.phases))).min() < 0


@pytest.mark.parametrize("solver", [None, dfx.Heun(), dfx.ShARK()])
def test_phase_noise_is_brownian(solver):
    equation = fj.FOAM(0.25, solver=solver).dynamics
    model = fj.Network([fj.PhaseNoise(0.3), fj.Only(fj.PhaseNoise(0.4), "b")], equation)
    books = dict.fromkeys("ab", np.ones((1, 4000)))
    solution = fj.solve(model, None, books, max_steps=16, record="phases", record_every=16)
    assert np.diff(solution.recording["a"], axis=0).std() == pytest.approx(0.6, rel=0.05)
    assert np.diff(solution.recording["b"], axis=0).std() == pytest.approx(1.0, rel=0.05)


def test_schedules():
    t = jnp.array([0.0, 2.0, 10.0])
    assert fj.Constant(3)(t[1]) == 3
    np.testing.assert_allclose(fj.Quadratic(4)(t), [0, 1, 25])
    np.testing.assert_allclose(fj.Linear(1, 3, 4)(t), [1, 2, 3])
    np.testing.assert_allclose(fj.Exponential(3, 1, 2)(t), 1 + 2 * np.exp([0, -1, -5]), rtol=1e-6)
    assert fj.InjectionLocking(lambda t: 2 * t, 1).velocity(t[1], t[1:2])[0] == pytest.approx(
        -4 * np.sin(2), 1e-5
    )


@pytest.mark.parametrize("hold", [0.3, 6.0])
def test_relax_solves_the_phase_equation_under_held_fields(x64, hold):
    (query,), _, books = ref.problem((5, 7), D, 1)
    phases = ref.superposition(books)
    for factor in (0, 1, 0, 1):
        h = ref.weights(books[factor]) @ ref.unbound(query, np.exp(1j * phases), factor) / D
        rate = lambda t, phase, h=h: abs(h) * np.sin(np.angle(h) - phase)  # noqa: E731
        phases[factor] = solve_ivp(rate, (0, hold), phases[factor], rtol=1e-11, atol=1e-11).y[:, -1]
    model = fj.Network(dynamics=fj.Relax(hold))
    assert_same_phases(list(fj.solve(model, query, books, max_steps=2).phases), phases, 1e-7)


@pytest.mark.parametrize("detuning", [0.4, 1.7])
def test_relax_is_exact_under_a_detuning_that_locks_or_slips(x64, detuning):
    class Detuned(fj.AbstractTerm):
        def velocity(self, t, phase):
            return jnp.full_like(phase, detuning)

    book, start = ref.words(0, 2, D)[:1], ref.words(1, 1, D)
    h = ref.weights(book) @ book[0] / D
    rate = lambda t, phase: detuning + abs(h) * np.sin(np.angle(h) - phase)  # noqa: E731
    exact = solve_ivp(rate, (0, 6), np.angle(start[0]), rtol=1e-11, atol=1e-11).y[:, -1]
    model = fj.Network([fj.Binding(), Detuned()], fj.Relax(6.0))
    assert_same_phases(fj.solve(model, book[0], [book], 0, 1, start=start).phases[0], exact, 1e-7)


def test_long_relaxing_steps_keep_the_fixed_points_of_phase_terms(x64):
    (word,) = book = ref.words(0, 1, D)
    terms = [fj.Binding(), fj.InjectionLocking(0.1, states=3)]
    model = fj.Network(terms, fj.Relax(6.0))
    (phase,) = fj.solve(model, word, [book]).phases
    assert np.abs(np.exp(1j * phase) - word).max() > 0.05
    velocity = ref.foam_velocity(np.array([phase]), word, [book]) / D - 0.1 * np.sin(3 * phase)
    np.testing.assert_allclose(velocity, 0, atol=1e-9)


@pytest.mark.parametrize("hold", [0.1, 6.0])
def test_relax_gives_noise_its_stationary_spread(hold):
    (word,) = book = ref.words(0, 1, 4000)
    model = fj.Network([fj.Binding(), fj.PhaseNoise(0.1)], fj.Relax(hold))
    (vector,) = fj.solve(model, word, [book]).vectors
    assert np.angle(vector / word).std() == pytest.approx(0.1 / np.sqrt(2), rel=0.05)


def test_sparse_foam_holds_forty_times_foams_search_space():
    """FOAM is just past its capacity, where it solves most queries but not all."""

    def count_solved(model, size):
        queries, truth, books = ref.problem((size, size), 256, 64)
        result = fj.factorize(queries, books, model=model, max_steps=200)
        return (result.solved & (result.indices == truth).all(1)).sum()

    foam_size, sparse_size = 320, 2025
    assert (sparse_size / foam_size) ** 2 >= 40
    foam_count = count_solved(fj.FOAM(), foam_size)
    assert 48 <= foam_count < 64
    assert count_solved(fj.SparseFOAM(), sparse_size) >= foam_count


def test_sparse_foam_solves_every_query_among_a_million_products():
    queries, truth, books = ref.problem((1050, 1050), 256, 64)
    result = fj.factorize(queries, books, model=fj.SparseFOAM(), max_steps=200)
    assert result.solved.all() and (result.indices == truth).all()


@pytest.mark.parametrize("kind", ["uneven", "bipolar"])
@pytest.mark.parametrize("layout", [Layout(dense=True), Layout(few_vectors=True)], ids=repr)
def test_layouts_give_the_papers_field(x64, kind, layout):
    book, templates = ref.words(0, 30, D, kind), ref.words(1, 30, D, kind)
    (u,), module = ref.words(2, 1, D), fj.PhasorModule(kappa=0.7)
    memory = module.prepare(Planar.of(book), Planar.of(templates), 2, True, layout)
    assert (memory.dense is not None) == layout.dense
    weights = book.T @ templates.conj()
    expected = (weights - 0.7 * np.diag(np.diag(weights))) @ u
    np.testing.assert_allclose(
        module.recall(memory, Planar.of(u), jax.random.key(0))[0].array(), expected
    )


def test_annotated_shapes_are_checked_here():
    with pytest.raises(TypeError, match="velocity"):
        fj.InjectionLocking(1.0, 4).velocity(jnp.zeros(()), jnp.zeros((2, 3)))
