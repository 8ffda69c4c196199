"""Each hardware effect against a float64 transcription, and a closed form where there is one."""

import diffrax as dfx
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from scipy import optimize, special, stats
from scipy.integrate import solve_ivp

import foamjax as fj
from foamjax.algebra.layout import Layout
from foamjax.algebra.packing import Operand
from foamjax.algebra.planar import Planar
from foamjax.dynamics.hardware.noise import quick_normals

D = 32
(QUERY,), _, BOOKS = ref.problem((5, 4), D, 1)
KEY = jax.random.key(3)


def end(model, steps=8, query=QUERY, books=BOOKS, **options):
    solution = fj.solve(model, query, books, max_steps=steps, **options)
    return np.array(list(solution.vectors))


def fields(seen):
    return np.array([ref.weights(b) @ ref.unbound(QUERY, seen, r) for r, b in enumerate(BOOKS)]) / D


def euler(velocity, dt, steps):
    path = [ref.superposition(BOOKS)]
    for _ in range(steps):
        path.append(path[-1] + dt * velocity(path))
    return np.exp(1j * path[-1])


def test_detuning_mismatch_and_lag(x64):
    flaws = [fj.Detuning(0.2, 0.1), fj.CouplingMismatch(0.3), fj.PhaseLag(0.2, 0.4)]
    solution = fj.solve(fj.FOAM(0.5, hardware=flaws), QUERY, BOOKS, max_steps=8)
    draws = np.array([list(module.values()) for module in solution.state.terms]).swapaxes(0, 1)
    assert stats.kstest(draws.ravel(), "norm").pvalue > 0.01 and len(np.unique(draws)) == draws.size

    def velocity(path):
        h, lag = fields(np.exp(1j * path[-1])), 0.2 + 0.4 * draws[2]
        pull = (1 + 0.3 * draws[1]) * abs(h) * np.sin(np.angle(h) - path[-1] - lag)
        return 0.1 + 0.2 * draws[0] + pull

    np.testing.assert_allclose(list(solution.vectors), euler(velocity, 0.5, 8), atol=1e-9)


@pytest.mark.parametrize("delay", [0.2, 1.0, 1.7, 9.0])
def test_delay(x64, delay):
    def velocity(path):
        times = 0.5 * np.arange(len(path))
        late = np.apply_along_axis(lambda y: np.interp(times[-1] - delay, times, y), 0, path)
        return (fields(np.exp(1j * late)) * np.exp(-1j * path[-1])).imag

    # Along an arc, the chord's direction and the phases' mean differ by the cube of a step's turn.
    tolerance = 1e-9 if delay in (1.0, 9.0) else 0.02
    np.testing.assert_allclose(
        end(fj.FOAM(0.5, delay=delay)), euler(velocity, 0.5, 8), atol=tolerance
    )


def test_amplitudes_follow_stuart_landau_and_stiffen_to_phases(x64):
    def rate(t, z):
        z = z.reshape(2, D)
        return (2 * (1 - abs(z) ** 2) * z + fields(z)).ravel()

    start = np.exp(1j * ref.superposition(BOOKS)).ravel()
    exact = solve_ivp(rate, (0, 2), start, rtol=1e-10, atol=1e-10).y[:, -1]
    errors = [
        abs(end(fj.FOAM(2 / n, hardware=fj.StuartLandau(2.0)), n).ravel() - exact).max()
        for n in (200, 2000)
    ]
    assert errors[1] < 0.005 and errors[0] / errors[1] == pytest.approx(10, rel=0.2)
    gaps = [
        abs(end(fj.FOAM(0.5, hardware=fj.StuartLandau(mu))) - end(fj.FOAM(0.5))).max()
        for mu in (1e2, 1e4)
    ]
    assert gaps[1] < 1e-2 and gaps[0] > 30 * gaps[1]


def test_a_readout_rounds_phases_and_leaves_the_dynamics(x64):
    solution = fj.solve(fj.FOAM(hardware=fj.PhaseReadout(2)), QUERY, BOOKS, max_steps=8)
    ideal = end(fj.FOAM())
    np.testing.assert_allclose(np.exp(1j * np.array(list(solution.phases))), ideal, atol=1e-9)
    rounded = 1j ** np.round(np.angle(ideal[0]) / (np.pi / 2))
    np.testing.assert_allclose(solution.overlaps[0], abs(BOOKS[0].conj() @ rounded) / D, atol=1e-9)


OFF = [fj.Detuning(0), fj.CouplingMismatch(0), fj.PhaseLag(0), fj.Delay(0), fj.Crossbar()]


@pytest.mark.parametrize(
    "model, parts",
    [
        (fj.FOAM(), OFF),
        (fj.FOAM(), fj.Crossbar(form="couplings")),
        (fj.FOAM(0.5, solver=dfx.Heun()), OFF),
        (fj.SparseFOAM(), OFF),
        (fj.Resonator(), [fj.Delay(0), fj.Crossbar.phase_change(0)]),
        (fj.SparseResonator(), fj.Crossbar()),
        (fj.AttentionResonator(), fj.Crossbar()),
    ],
)
def test_zero_strength_is_the_ideal_model(model, parts):
    np.testing.assert_allclose(end(model.with_hardware(parts), 4), end(model, 4), atol=2e-3)


def test_block_codes_run_on_a_crossbar():
    positions = np.random.default_rng(0).integers(16, size=(2, 8, 4))
    books = [fj.Codebook.from_block_code(np.eye(16)[p].reshape(8, -1), 16) for p in positions]
    model = fj.BlockResonator(16, hardware=fj.Crossbar(4, 0.05, 0.02))
    result = fj.factorize(fj.bind(books[0][2], books[1][5]), books, model=model)
    assert result.solved and result.indices.tolist() == [2, 5]


class Injection(fj.AbstractField):
    def field(self, t, module, states):
        return Planar(jnp.full(states.values[module].re.shape, 0.7))


@pytest.mark.parametrize("dynamics", [fj.Oscillate(0.05), fj.Relax(0.5)])
def test_adlers_locking_range(dynamics):
    model = fj.Network([Injection(), fj.Detuning(0.8)], dynamics)
    steps = round(300 / float(dynamics.shortest_step))
    solution = fj.solve(model, None, None, 0, steps, start=[np.ones(200) + 0j], record="phases")
    omega, path = 0.8 * solution.state.terms[0][1], np.unwrap(solution.recording[0], axis=0)
    beat = np.sign(omega) * np.sqrt(np.maximum(omega**2 - 0.7**2, 0))
    np.testing.assert_allclose((path[-1] - path[0]) / 300, beat, atol=0.012)
    locked = np.asarray(abs(omega) < 0.65)
    assert 80 < locked.sum() < 150
    np.testing.assert_allclose(np.sin(path[-1])[locked], omega[locked] / 0.7, atol=1e-3)


class MeanField(fj.AbstractField):
    strength: jax.Array

    def field(self, t, module, states):
        return states.values[module].map(lambda x: jnp.full_like(x, self.strength * x.mean()))


@pytest.mark.parametrize("multiple", [0.8, 1.2, 2.0])
def test_kuramotos_threshold(multiple):
    strength = multiple * 0.5 * np.sqrt(8 / np.pi)

    def excess(r):  # Kuramoto's self-consistency, for normal frequencies
        a = (strength * r / 0.5) ** 2 / 4
        return multiple * (special.i0e(a) + special.i1e(a)) - 1

    model = fj.Network([MeanField(jnp.array(strength)), fj.Detuning(0.5)], fj.Oscillate(0.1))
    solution = fj.solve(model, None, None, 0, 600, start=[np.ones(20_000) + 0j])
    order = optimize.brentq(excess, 0, 1) if multiple > 1 else 0
    assert abs(solution.vectors[0].mean()) == pytest.approx(order, abs=0.035)


class FromTheOther(fj.AbstractField):
    def field(self, t, module, states):
        return states.values[1 - module] * 0.4


@pytest.mark.parametrize("solver, delay", [(None, 0.63), (dfx.Heun(), 0.63), (dfx.Tsit5(), 0.03)])
def test_the_frequency_of_two_delay_coupled_oscillators(solver, delay):
    """Schuster and Wagner's Ω = ω − K sin(Ωτ)."""
    dynamics = fj.Oscillate(0.1) if solver is None else fj.Integrate(fj.Oscillate(0.1), solver)
    model = fj.Network([FromTheOther(), fj.Detuning(offset=1.0), fj.Delay(delay)], dynamics)
    start = np.exp([[0j], [0.8j]])
    path = fj.solve(model, None, None, 0, 600, start=start, record="phases").recording[0][:, 0]
    expected = optimize.brentq(lambda rate: 1 - 0.4 * np.sin(rate * delay) - rate, 0, 2)
    assert (path[600] - path[400]) / 20 == pytest.approx(expected, abs=5e-4)


def programmed(crossbar, words):
    return crossbar.program(Operand.pack(Planar.of(jnp.asarray(words)), Layout(), False), KEY)


def cells(crossbar, words):
    return np.asarray(programmed(crossbar, words).cells.matrix.array())


def test_cells_are_rounded_then_miss_then_drift_then_stick():
    signs, normal = ref.words(0, 200, 200, "bipolar"), 3 * ref.words(0, 200, 200, "gaussian")
    # Max's least errors for a normal signal on 2, 3 and 7 even levels
    for bits, levels, error in ((1, 2, 0.3634), (2, 3, 0.1902), (3, 7, 0.0469)):
        held = cells(fj.Crossbar(bits), normal)
        assert len(np.unique(held)) == levels
        assert 1 - np.corrcoef(held.ravel(), normal.ravel())[0, 1] ** 2 == pytest.approx(
            error, rel=0.05
        )
    misses = (cells(fj.Crossbar(None, 0.1), normal) - normal) / 0.3
    assert stats.kstest(misses.ravel(), "norm").pvalue > 0.001
    decay = cells(fj.Crossbar(drift=0.05, drift_spread=0.2, age=1000), signs) / signs
    exponents = -np.log(decay) / np.log(1000)
    assert (exponents.mean(), exponents.std()) == pytest.approx((0.05, 0.01), rel=0.02)
    held = cells(fj.Crossbar(stuck=0.1, stuck_on=0.05), normal)
    shares = np.mean(held == 0), np.mean(np.isclose(abs(held), abs(normal).max()))
    assert shares == pytest.approx((0.1, 0.05), abs=0.005)


def test_phase_change_cells_have_ibms_figures():
    crossbar, mean = fj.Crossbar.phase_change(), 25.87 * 0.897
    noises = crossbar.programming_noise, crossbar.read_noise, crossbar.drift
    assert noises == pytest.approx((0.204 / 0.897, 2.04 / mean, 0.0429))


def test_phase_change_cells_keep_their_mean_gain_at_any_age():
    signs = ref.words(0, 200, 200, "bipolar")
    for age in (1, 1e3, 1e12):
        gains = cells(fj.Crossbar.phase_change(0, age), signs) / signs
        assert gains.mean() == pytest.approx(1, abs=0.002)
        assert gains.std() == pytest.approx(0.0429 * 0.0907 * np.log(age), rel=0.02, abs=1e-6)
    decayed = cells(fj.Crossbar.phase_change(0, 1e3, compensate_drift=False), signs) / signs
    assert decayed.mean() == pytest.approx(1e3**-0.0429, rel=0.002)


@pytest.mark.parametrize("kind", ["bipolar", "phasor"])
def test_read_noise_is_that_of_a_draw_for_every_cell(kind):
    words, u, rng = (
        ref.words(0, 6, 20, kind),
        ref.words(1, 1, 20, "uneven")[0],
        np.random.default_rng(0),
    )
    array = programmed(fj.Crossbar(read_noise=0.2), words)
    ours = jax.vmap(lambda key: array.score(Planar.of(u), key).array())(jax.random.split(KEY, 4000))
    noise = 0.2 * rng.normal(size=(2, 4000, 6, 20))
    noisy = words + (noise[0] if kind == "bipolar" else (noise[0] + 1j * noise[1]) / 2**0.5)
    for part in (np.real, np.imag):
        samples = (part(each - words.conj() @ u).ravel() for each in (ours, noisy.conj() @ u))
        assert stats.ks_2samp(*samples).pvalue > 0.001


def test_converters():
    words, u = ref.words(0, 6, 20, "gaussian"), ref.words(1, 1, 20, "gaussian")[0]

    def converted(x, bits):
        levels = np.round(x / abs(x).max() * (2 ** (bits - 1) - 1))
        return levels * (x @ x) / (levels @ x)

    array = programmed(fj.Crossbar(input_bits=3, output_bits=4), words)
    expected = converted(words @ converted(u, 3), 4)
    np.testing.assert_allclose(array.score(Planar.of(u), KEY).re, expected, rtol=1e-4)


@pytest.mark.parametrize("form", ["arrays", "couplings"])
def test_the_dynamics_use_the_cells_and_the_readout_the_words(x64, form):
    model = fj.FOAM(0.5, hardware=fj.Crossbar(1, form=form))

    def one_bit(matrix):
        signs = np.sign(matrix.real) + 1j * np.sign(matrix.imag)
        return signs * np.vdot(matrix, matrix).real / np.vdot(signs, matrix).real

    def weights(book):
        if form == "couplings":
            return one_bit(ref.weights(book))
        return one_bit(book).T @ one_bit(book).conj() - len(book) * np.eye(D)

    def velocity(path):
        z = np.exp(1j * path[-1])
        h = [weights(book) @ ref.unbound(QUERY, z, r) for r, book in enumerate(BOOKS)]
        return (h * z.conj()).imag / D

    start, expected = np.exp(1j * ref.superposition(BOOKS)), euler(velocity, 0.5, 8)
    solution = fj.solve(model, QUERY, BOOKS, max_steps=8, start=start)
    np.testing.assert_allclose(list(solution.vectors), expected, atol=1e-7)
    np.testing.assert_allclose(
        solution.overlaps[1], abs(BOOKS[1].conj() @ expected[1]) / D, atol=1e-7
    )


def test_quick_normals_are_normal_and_independent():
    keys = [jax.random.key(seed) for seed in (0, 1)]
    pairs = [quick_normals(key, stream, (50_000,)) for key in keys for stream in (0, 1)]
    draws = np.array(jax.tree.leaves(pairs))
    assert stats.kstest(draws.ravel(), "norm").pvalue > 0.001
    assert stats.kurtosis(draws.ravel()) == pytest.approx(0, abs=0.03)
    rows = np.vstack([draws, np.roll(draws, 1, 1), draws**2])
    assert abs(np.corrcoef(rows) - np.eye(len(rows))).max() < 0.02


def test_gradients_reach_every_continuous_quantity(x64):
    crossbar = fj.Crossbar(None, 0.1, 0.05, drift=0.05, drift_spread=0.1, age=10.0)
    flaws = [fj.Detuning(0.2, 0.1), fj.CouplingMismatch(0.1), fj.PhaseLag(0.2, 0.1)]
    model = fj.FOAM(0.5, delay=0.7, hardware=[*flaws, fj.StuartLandau(3.0), crossbar])
    leaves, structure = jax.tree.flatten(model.terms[1:])

    @jax.jit
    def overlap(values):
        changed = eqx.tree_at(
            lambda m: m.terms, model, (model.terms[0], *structure.unflatten(values))
        )
        return fj.solve(changed, QUERY, BOOKS, 0, 5).overlaps[0].sum()

    values = jnp.array(leaves)
    gradient, differences = jax.grad(overlap)(values), []
    for nudge in 1e-6 * np.eye(len(values)):
        differences.append((overlap(values + nudge) - overlap(values - nudge)) / 2e-6)
    # The last two are the shares of stuck cells, on which a chip depends only in jumps.
    np.testing.assert_allclose(gradient[:-2], differences[:-2], rtol=1e-4, atol=1e-8)
    assert len(values) == 14 and np.all(gradient != 0) and np.isfinite(gradient).all()


def test_gradients_pass_straight_through_rounding():
    words, u = ref.words(0, 6, 20, "gaussian"), ref.words(1, 1, 20, "gaussian")[0]

    def first_score(words, u):
        return programmed(fj.Crossbar(2, output_bits=3), words).score(Planar(u), KEY).re[0]

    by_words, by_input = jax.grad(first_score, (0, 1))(words, u)
    np.testing.assert_allclose(by_words[0], u, rtol=1e-5)
    np.testing.assert_allclose(by_input, cells(fj.Crossbar(2), words)[0], rtol=1e-5)


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: fj.Crossbar(bits=2.5), "whole number"),
        (lambda: fj.Crossbar(stuck=1.5), "stuck"),
        (lambda: fj.Detuning(-1), "spread"),
        (lambda: fj.Resonator(hardware=fj.Detuning(0.1)), "acts on phases"),
        (lambda: fj.SparseFOAM(hold=6, hardware=fj.StuartLandau(1)), "Euler steps"),
        (lambda: fj.FOAM(delay=1, controller=dfx.PIDController(1e-3, 1e-3)), "fixed"),
        (lambda: end(fj.SparseFOAM(hardware=fj.Crossbar(form="couplings"))), "linear module"),
        (lambda: end(fj.FOAM(hardware=[fj.Crossbar(), fj.Crossbar()])), "more than one"),
        (lambda: end(fj.FOAM(1e-3, delay=1e6)), "memory"),
    ],
)
def test_refusals(call, words):
    with pytest.raises(ValueError, match=words):
        call()
