"""In a sum of products, the default marks none `solved` that another beats or ties."""

import jax
import numpy as np
import pytest
import reference as ref
from summands import count_beaten, draw_sums

import foamjax as fj
from foamjax.solvers import competitors
from foamjax.solvers.hit_rate import estimate_concentrations, estimate_hit_rates

WEIGHTS = {
    "two equal": [1, 1],
    "three equal": [1, 1, 1],
    "one stronger of four": [1, 0.7, 0.7, 0.7],
    "two stronger of five": [1, 1, 0.8, 0.8, 0.8],
    "eight equal": [1] * 8,
}


@pytest.mark.parametrize("weights", WEIGHTS.values(), ids=WEIGHTS)
@pytest.mark.parametrize("kind", ["bipolar", "phasor", "gaussian"])
def test_no_beaten_product_is_solved(kind, weights):
    codebooks = [ref.words(factor, 48, 1024, kind) for factor in range(3)]
    queries, summands = draw_sums(codebooks, weights, 32)
    result = fj.factorize(queries, codebooks)
    assert count_beaten(result, codebooks, queries, summands) == 0
    assert np.median(result.similarity) > 0.9 * min(weights) / np.linalg.norm(weights)


def test_the_strongest_of_four_is_solved_and_a_named_solver_needs_the_check():
    codebooks = [ref.words(factor, 100, 2048, "bipolar") for factor in range(3)]
    queries, summands = draw_sums(codebooks, WEIGHTS["one stronger of four"], 16)
    unchecked = fj.factorize(queries, codebooks, model=fj.MeetInTheMiddle())
    assert count_beaten(unchecked, codebooks, queries, summands) > 0
    factorize = lambda queries: fj.factorize(queries, codebooks)  # noqa: E731
    for result in (factorize(queries), jax.jit(factorize)(queries)):
        assert result.solved.all() and np.array_equal(result.indices, summands[:, 0])


@pytest.mark.parametrize("change", [np.sign, lambda q: q + ref.words(9, 32, 1024, "gaussian")])
def test_saturated_and_noisy_sums(change):
    codebooks = [ref.words(factor, 48, 1024, "bipolar") for factor in range(3)]
    queries, summands = draw_sums(codebooks, WEIGHTS["three equal"], 32)
    result = fj.factorize(change(queries), codebooks)
    assert count_beaten(result, codebooks, change(queries), summands) == 0
    assert (result.status != fj.Status.NOT_FOUND).all()


@pytest.mark.parametrize(("kind", "noise_terms"), [("bipolar", 16), ("phasor", 16), ("phasor", 1)])
def test_the_estimated_hit_rate_is_not_above_the_measured_one(monkeypatch, kind, noise_terms):
    clean, expected, codebooks = ref.problem((48,) * 3, 1024, 32, kind)
    noise = sum(ref.words([9, term], 32, 1024, kind) for term in range(noise_terms))
    queries = clean + 1.3 * noise / noise_terms**0.5
    calls, advance = [], competitors.advance_check
    monkeypatch.setattr(competitors, "advance_check", lambda *a: calls.append(a) or advance(*a))
    fj.factorize(queries, codebooks)
    problem, plan, phases = calls[0][:3]
    mask = np.arange(problem.batch_size) < 32
    rows, is_complex = problem.queries, kind == "phasor"

    def find_hits(index):
        return competitors.run_round(problem, plan.round, phases, rows, mask, index, False)

    def estimate(moduli):
        concentrations = estimate_concentrations(moduli, np.float32(2.69**-0.5), is_complex)
        return estimate_hit_rates(plan.round, problem.verifier.sizes, moduli, concentrations)

    indices, is_hit = jax.lax.map(find_hits, np.arange(400, dtype=np.int32))
    measured = np.mean(is_hit[:, :32] & (indices[:, :32] % 48 == expected).all(-1))
    usual, favoured = jax.jit(jax.vmap(estimate))(rows[:32].modulus()).mean(0)
    assert 0.3 < (usual + (favoured - usual) / 32) / measured < 1.3


def test_a_candidate_that_cannot_be_checked_within_the_budget_is_unverified(monkeypatch):
    clean, expected, codebooks = ref.problem((48,) * 3, 1024, 32)
    queries = clean + 1.3 * ref.words(9, 32, 1024)
    assert fj.factorize(queries, codebooks).solved.all()
    monkeypatch.setattr("foamjax.solvers.competitors.get_default_iterations", lambda _: 0)
    result = fj.factorize(queries, codebooks)
    assert set(result.status) == {fj.Status.UNVERIFIED}
    assert np.array_equal(result.indices, expected)
