"""Delays within a module against the delayed Kuramoto model, and hardware that has no effect."""

import numpy as np
import pytest
import reference as ref
from scipy import sparse

import foamjax as fj

RNG = np.random.default_rng(0)
MATRIX = RNG.uniform(0.2, 0.6, (5, 5)) * (RNG.random((5, 5)) < 0.7)
DELAYS, FREQUENCIES, START = RNG.uniform(0, 2, (5, 5)), RNG.normal(1.5, 1, 5), RNG.uniform(0, 3, 5)
(QUERY,), _, CODEBOOKS = ref.problem((5, 4), 5, 1)


def integrate_delayed_kuramoto(delays, dt=0.002, duration=6):
    history = np.tile(START, (round(duration / dt) + 1, 1))
    lags = np.broadcast_to(np.round(np.divide(delays, dt)).astype(int), MATRIX.shape)
    for step, phases in enumerate(history[:-1]):
        sources = history[np.maximum(step - lags, 0), np.arange(5)]
        velocity = FREQUENCIES + (MATRIX * np.sin(sources - phases[:, None])).sum(1)
        history[step + 1] = phases + dt * velocity
    return np.exp(1j * history[-1])


@pytest.mark.parametrize(("step_size", "tolerance"), [(0.01, 0.02), (None, 0.15)])
@pytest.mark.parametrize(
    ("matrix", "delay"),
    [
        (MATRIX, 0.8),
        (MATRIX, DELAYS),
        (sparse.csr_array(MATRIX), DELAYS),
        (sparse.csr_array(MATRIX), sparse.coo_array(DELAYS * (MATRIX > 0))),
    ],
    ids=["one delay", "dense", "sparse coupling", "both sparse"],
)
def test_a_delay_acts_on_each_edge(matrix, delay, step_size, tolerance):
    terms = [fj.CouplingMatrix(matrix), fj.Detuning(offset=FREQUENCIES), fj.Delay(delay)]
    model, step_count = fj.Network(terms, fj.Oscillate(step_size)), round(6 / (step_size or 1))
    (vector,) = fj.solve(model, None, None, 0, step_count, start=[np.exp(1j * START)]).vectors
    expected = integrate_delayed_kuramoto(delay if np.isscalar(delay) else DELAYS)
    assert (
        abs(vector - expected).max() < tolerance < abs(vector - integrate_delayed_kuramoto(0)).max()
    )


def test_each_module_takes_its_row_of_frequencies():
    frequencies, start = np.arange(6.0).reshape(2, 3), np.ones((2, 3), complex)
    solution = fj.solve(fj.Network([fj.Detuning(0, frequencies)]), None, None, 0, 2, start=start)
    np.testing.assert_allclose(list(solution.phases), 2 * frequencies, atol=1e-5)


def test_a_delay_acts_on_auto_association():
    ideal, delayed = (
        fj.solve(fj.Network([fj.AutoAssociation(), fj.Delay(delay)]), None, CODEBOOKS[:1], 0, 3)
        for delay in (0, 2)
    )
    assert abs(ideal.vectors[0] - delayed.vectors[0]).max() > 0.1


COUPLING = fj.CouplingMatrix(MATRIX)


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ([COUPLING, fj.Crossbar(4)], "Crossbar has no effect"),
        ([COUPLING, fj.PhaseReadout(2)], "PhaseReadout has no effect"),
        ([fj.PhaseNoise(0.1), fj.Delay(1)], "Delay has no effect"),
        ([fj.PhaseNoise(0.1), fj.PhaseLag(1)], "PhaseLag has no effect"),
        ([fj.CouplingMismatch(1)], "CouplingMismatch has no effect"),
        ([fj.StuartLandau(1)], "StuartLandau has no effect"),
        ([fj.AutoAssociation(), fj.Delay(DELAYS)], "needs a CouplingMatrix"),
        ([fj.CouplingMatrix(lambda x: x[::-1]), fj.Delay(DELAYS)], "dense or sparse matrix"),
        ([COUPLING, fj.Delay(sparse.csr_array(DELAYS))], "same stored entries"),
        ([COUPLING, fj.Delay(np.ones((3, 3)))], "dimension 3"),
        ([COUPLING, fj.Detuning(0, [1, 2])], "2 frequencies, for 5"),
    ],
)
def test_hardware_that_cannot_act_is_refused(terms, message):
    with pytest.raises(ValueError, match=message):
        fj.solve(fj.Network(terms), None, None, start=[np.exp(1j * START)])


def test_hardware_on_a_clamped_module_is_refused():
    clamped = {0: fj.PhasorModule(clamped=True)}
    model = fj.Network([fj.Binding(), fj.Only(fj.Detuning(1), [0])], modules=clamped)
    with pytest.raises(ValueError, match="not clamped"):
        fj.solve(model, QUERY, CODEBOOKS, start={0: CODEBOOKS[0][0]})
