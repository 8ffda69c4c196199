"""Sizes whose products exceed int32. D² does from D = 46,341."""

import jax
import numpy as np
import pytest

import foamjax as fj

DIM = 70_000
PROBLEM = fj.random_problem(0, DIM, 2)
MODELS = {
    "FOAM": fj.FOAM(states=2, tau=5, terms=[fj.PhaseNoise(0.01)]),
    "least squares": fj.Resonator(weights="least_squares", kappa=1),
    "SparseFOAM": fj.SparseFOAM(),
    "SparseResonator": fj.SparseResonator(),
    "AttentionResonator": fj.AttentionResonator(),
    "StochasticResonator": fj.StochasticResonator(),
    "crossbar": fj.Resonator(hardware=fj.Crossbar(4, 0.1, 0.1, input_bits=8, output_bits=8)),
    "oscillators": fj.FOAM(
        hardware=[fj.Detuning(0.01), fj.CouplingMismatch(0.1), fj.PhaseLag(0.1), fj.Delay(0.1)]
    ),
}


def test_diagnose_gives_the_energy_of_a_stored_codeword():
    trial = fj.diagnose(fj.FOAM(), PROBLEM.queries, PROBLEM.codebooks, max_steps=30)
    assert trial.regime == fj.Regime.STABLE
    np.testing.assert_allclose([energy[-1] for energy in trial.energy], -0.5, atol=0.01)


@pytest.mark.parametrize("name", MODELS)
def test_model_finds_the_factors(name):
    solution = fj.solve(MODELS[name], PROBLEM.queries, PROBLEM.codebooks, max_steps=30)
    assert solution.indices.tolist() == PROBLEM.indices.tolist()


@pytest.mark.parametrize(
    "loss", [fj.CrossEntropy(), fj.Margin(), fj.TimeToSolution(), fj.StateDistance(2)]
)
def test_loss_gradient_traces(loss):
    def compute_loss(step_size):
        model, record = fj.FOAM(step_size), getattr(loss, "record", None)
        solution = fj.solve(model, PROBLEM.queries, PROBLEM.codebooks, max_steps=4, record=record)
        return loss(solution, PROBLEM.indices)

    assert jax.eval_shape(jax.grad(compute_loss), 0.5).shape == ()


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit], ids=["eager", "jit"])
def test_encoders_decode(transform):
    power, residue = fj.FractionalPower(0, DIM), fj.Residue(0, DIM, (2, 3))
    assert transform(lambda x: power.decode(x, 0, 20))(power(13.3)) == pytest.approx(13.3)
    assert transform(lambda x: residue.decode(x, max_steps=20))(residue(5)) == 5


def test_step_counts_past_int32_are_clamped():
    search = fj.Search(restart_every=2**40, confirmations=2**40)
    assert search.restart_every == search.confirmations == 2**31 - 1


def test_shifts_past_int32_are_reduced_or_rejected():
    vector = np.arange(7.0)
    assert fj.permute(vector, 2**40).tolist() == np.roll(vector, 2**40 % 7).tolist()
    with pytest.raises(ValueError, match="order.*int32"):
        fj.Permutation(2**40)


def test_modulus_past_int32_is_rejected():
    with pytest.raises(ValueError, match="modulus.*int32"):
        fj.to_modular([1j], 2**31)
