"""With no step size, a network agrees with a converged integration, whatever its terms."""

import diffrax as dfx
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.integrate import solve_ivp

import foamjax as fj

QUERIES, EXPECTED, CODEBOOKS = ref.problem((10, 10), 32, 96)
DURATION, CONVERGED_STEP = 8, 0.05


def build_terms(spread=0, offset=0, mismatch=0, lag=0, lag_spread=0, delay=0, **others):
    return [
        fj.Detuning(spread, offset),
        fj.CouplingMismatch(mismatch),
        fj.PhaseLag(lag, lag_spread),
        fj.Delay(delay, samples=16),
        fj.PhaseNoise(others.get("noise", 0)),
        fj.InjectionLocking(others.get("locking", 0), states=4),
        fj.Binding(strength=others.get("strength", 1) - 1),
    ]


EFFECTS = [
    {"spread": 0.5},
    {"spread": 1.2},
    {"offset": 6},
    {"mismatch": 1.2},
    {"lag": 0.9},
    {"lag_spread": 0.9},
    {"delay": 2},
    {"noise": 0.8},
    {"locking": 0.8},
    {"strength": 6},
    {"spread": 0.3, "lag": 0.3, "noise": 0.3, "delay": 0.5},
]
PRESETS = {
    "FOAM": lambda step, terms: fj.FOAM(step, hardware=terms),
    "amplitudes": lambda step, terms: fj.FOAM(step, hardware=[*terms, fj.StuartLandau(1.0)]),
    "SparseFOAM": lambda step, terms: fj.SparseFOAM(step, hardware=terms),
}


@eqx.filter_jit
def measure_accuracy(model, max_steps):
    def run_trial(query, key):
        return fj.solve(model, query, CODEBOOKS, key, max_steps, until=DURATION).indices

    keys = jax.random.split(jax.random.key(0), len(QUERIES))
    return (jax.vmap(run_trial)(QUERIES, keys) == EXPECTED).all(1).mean()


@pytest.mark.parametrize("build_model", PRESETS.values(), ids=PRESETS)
def test_accuracy_is_that_of_short_steps(build_model):
    accuracies = {}
    for effect in EFFECTS:
        default, converged = (build_model(s, build_terms(**effect)) for s in (None, CONVERGED_STEP))
        pairs = (default, DURATION), (converged, round(DURATION / CONVERGED_STEP))
        accuracies[str(effect)] = [float(measure_accuracy(*pair)) for pair in pairs]
    assert {k: v for k, v in accuracies.items() if abs(v[0] - v[1]) > 0.15} == {}
    assert np.ptp(list(accuracies.values())) > 0.3


DYNAMICS = {
    "Oscillate": fj.Oscillate(),
    "Relax": fj.Relax(),
    "Heun": fj.Integrate(fj.Oscillate(), dfx.Heun()),
}


@pytest.mark.parametrize("dynamics", DYNAMICS.values(), ids=DYNAMICS)
@given(st.integers(0, 999), st.floats(-1.5, 2), st.floats(0, 3))
def test_kuramoto_trajectories_at_any_scale(dynamics, seed, log_scale, detuning):
    rng, scale = np.random.default_rng(seed), 10**log_scale
    matrix = scale * rng.uniform(0, 1, (8, 8)) * (1 - np.eye(8)) / 4
    frequencies, start = scale * detuning * rng.normal(size=8), rng.uniform(-1.5, 1.5, 8)

    def compute_velocity(t, phases):
        return frequencies + (matrix * np.sin(phases - phases[:, None])).sum(1)

    expected = solve_ivp(compute_velocity, (0, 3 / scale), start, rtol=1e-9, atol=1e-9).y[:, -1]
    model = fj.Network([fj.CouplingMatrix(matrix), fj.Detuning(offset=frequencies)], dynamics)
    solution = fj.solve(model, None, None, 0, 100, start=[np.exp(1j * start)], until=3 / scale)
    assert abs(solution.vectors[0] - np.exp(1j * expected)).max() < 0.15


class MeanField(fj.AbstractField):
    def field(self, t, module, states):
        return states.values[module].map(lambda x: jnp.full_like(x, 30 * x.mean()))


class Pendulum(fj.AbstractTerm):
    def velocity(self, t, phase):
        return -30 * jnp.sin(phase)


@pytest.mark.parametrize(
    "term",
    [
        fj.CouplingMatrix(1 - np.eye(10)),
        fj.CouplingMatrix(sparse.csr_array(np.outer(np.eye(10)[0], np.ones(10)).T), 50),
        fj.CouplingMatrix(lambda x: x.sum() - x, fj.Linear(0, 20, 1)),
        MeanField(),
        Pendulum(),
        fj.InjectionLocking(30, states=1),
    ],
    ids=["complete", "star", "function", "own field", "own term", "locking"],
)
def test_strongly_coupled_oscillators_synchronize(term):
    start = [fj.from_phases(np.random.default_rng(0).uniform(0, 1, 10))]
    solution = fj.solve(fj.Network([term]), None, None, 0, 5, start=start)
    assert abs(solution.vectors[0].mean()) > 0.9999 and solution.t == solution.steps == 5


def test_noise_is_drawn_anew_in_each_substep():
    for dynamics in DYNAMICS.values():
        model = fj.Network([fj.PhaseNoise(0.2), fj.Detuning(offset=3)], dynamics)
        solution = fj.solve(model, None, None, 0, 6, start=[np.full(4000, 1j)], until=6)
        (vector,) = solution.vectors
        assert np.angle(vector / vector.mean()).var() == pytest.approx(0.24, rel=0.07)


def test_gradients_pass_through_substeps_in_both_modes(x64):
    start = [np.exp([0j, 1j])]

    @jax.jit
    def compute_gap(values):
        terms = [fj.CouplingMatrix(1 - np.eye(2), values[0]), fj.Detuning(offset=values[1:])]
        return jnp.diff(fj.solve(fj.Network(terms), None, None, 0, 2, start=start).phases[0])[0]

    values = jnp.array([[0.7, 0.3, 0.9], [8.0, -5.0, 6.0]])
    shifts = 1e-6 * np.eye(3)
    expected = [[compute_gap(v + s) - compute_gap(v - s) for s in shifts] for v in values]
    for differentiate in (jax.jacfwd, jax.grad):
        gradients = jax.vmap(differentiate(compute_gap))(values)
        np.testing.assert_allclose(gradients, np.array(expected) / 2e-6, rtol=1e-5)


def test_substeps_run_under_shard_map():
    mesh, model = jax.make_mesh((2,), ("x",)), fj.FOAM(hardware=fj.Detuning(0.3))
    run_trials = jax.vmap(lambda query: fj.solve(model, query, CODEBOOKS, 0, 3).overlaps[0])
    sharded = jax.shard_map(run_trials, mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P("x"))
    queries = jax.device_put(QUERIES[:2], jax.NamedSharding(mesh, jax.P("x")))
    np.testing.assert_allclose(jax.jit(sharded)(queries), run_trials(QUERIES[:2]), atol=1e-3)


def test_a_rate_past_the_limit_diverges_rather_than_aliases():
    model = fj.FOAM(hardware=fj.Detuning(offset=1e9))
    assert fj.solve(model, QUERIES[0], CODEBOOKS, max_steps=1).indices.tolist() == [-1, -1]


def test_only_a_default_step_with_further_terms_is_subdivided():
    detuning = fj.Detuning(0.5)
    for model in (
        fj.FOAM(),
        fj.SparseFOAM(hold=6, hardware=detuning),
        fj.FOAM(1, terms=[detuning]),
    ):
        assert not model.subdivides
    for model in (fj.SparseFOAM(terms=[detuning]), fj.FOAM(solver=dfx.Heun(), terms=[detuning])):
        assert model.subdivides


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"adjoint": dfx.ImplicitAdjoint()}, "ImplicitAdjoint"),
        ({"adjoint": dfx.ForwardMode(), "hardware": fj.Detuning(1)}, "subdivided"),
        ({"controller": dfx.StepTo(jnp.array([5.0, 5.5, 7.0]))}, r"ts\[0\]=5"),
        ({"controller": dfx.StepTo(jnp.array([0.0, 1.0])), "step_size": 0.1}, "no step_size"),
    ],
)
def test_diffrax_options_that_cannot_be_honoured_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fj.solve(fj.FOAM(**options), QUERIES[0], CODEBOOKS, max_steps=2)
