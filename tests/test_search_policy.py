"""Problems that the dynamics solve only with restarts, rotated queries or raised thresholds.

Polishing is off, since it could repair a readout that the feature under test should have found.
"""

import numpy as np
import pytest
import reference as ref

import foamjax as fj

SEARCH = fj.Search(polish=False)


def assert_all_solved(result, expected_indices):
    assert result.solved.all() and np.array_equal(result.indices, expected_indices)
    assert set(result.method) == {"SparseResonator"}


def test_restarts_escape_spurious_fixed_points():
    """With one active codeword and no self-coupling correction, many starts reach one."""
    queries, expected_indices, codebooks = ref.problem((70, 70), 256, 16, "bipolar")

    def factorize_with(search):
        model = fj.SparseResonator(active=1, kappa=0.0, keep=0.0, search=search)
        return fj.factorize(queries, codebooks, model=model, max_steps=2000)

    assert_all_solved(factorize_with(SEARCH), expected_indices)
    assert factorize_with(fj.Search(restart_every=None, polish=False)).solved.sum() <= 12


@pytest.mark.parametrize(
    ("kind", "dim", "global_phase"),
    [("bipolar", 512, -1), ("phasor", 256, -1), ("phasor", 256, 1j)],
    ids=["negated bipolar", "negated phasor", "phasor times i"],
)
def test_restarts_cancel_a_global_phase(kind, dim, global_phase):
    """Real scores of the correct codewords are negative or zero until the query is rotated."""
    queries, expected_indices, codebooks = ref.problem((60,) * 3, dim, 16, kind)
    model = fj.SparseResonator(search=SEARCH)
    result = fj.factorize(global_phase * queries, codebooks, model=model, max_steps=3000)
    assert_all_solved(result, expected_indices)


def test_restarts_raise_a_threshold_that_is_too_low():
    """With 130 of 200 codewords active, crosstalk exceeds the signal for some queries."""
    queries, expected_indices, codebooks = ref.problem((200, 200), 128, 16, "bipolar")
    model = fj.SparseResonator(active=130, search=SEARCH)
    result = fj.factorize(queries, codebooks, model=model, max_steps=1500)
    assert_all_solved(result, expected_indices)
