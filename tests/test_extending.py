"""Each extension point, written as a user would: with public names alone."""

import dataclasses
from typing import ClassVar

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import reference as ref

import foamjax as fj

QUERIES, TRUTH, BOOKS = ref.problem((12, 9), 64, 8)
SWEEP = {"trials": 20, "queries_per_codebook": 10, "devices": 1, "max_steps": 30}


def solves(model):
    result = fj.factorize(QUERIES, BOOKS, model=model)
    return result.solved.all() and np.array_equal(result.indices, TRUTH)


class Cube(fj.AbstractCleanup):
    seen: ClassVar[set] = set()

    def __call__(self, z, level, key):
        self.seen.add(len(z))
        return z + 0.1 * z**3


class CubeWithSlopes(fj.AbstractCleanup):
    def level(self, load: fj.Load):
        return 0.1 * load.factors / 2

    def __call__(self, z, level, key):
        return z + level * z**3, 1 + 3 * level * z**2


def test_a_cleanup_needs_one_method_and_never_sees_padding():
    derived, given = (
        fj.solve(fj.SparseResonator(cleanup=each), QUERIES[0], BOOKS, 0, 2).vectors
        for each in (Cube(), CubeWithSlopes())
    )
    np.testing.assert_allclose(list(derived), list(given), atol=1e-4)
    assert fj.sweep(fj.SparseResonator(cleanup=Cube()), 128, 7, **SWEEP).table["correct"].all()
    assert Cube.seen == {12, 9, 7}


class Noisy(fj.AbstractOperand):
    words: fj.Planar
    noise: float

    def score(self, vector, key):
        exact = self.words.array().conj() @ vector.array()
        return fj.Planar.of(exact + self.noise * jax.random.normal(key, exact.shape, exact.dtype))

    def recombine(self, weights, key):
        return fj.Planar.of(weights.array() @ self.words.array())


def test_an_operand_stands_in_for_the_codewords_in_the_dynamics_alone():
    def model(noise):
        return fj.Network(module=fj.PhasorModule(operand=lambda words: Noisy(words, noise)))

    ideal, plain, noisy = (
        fj.solve(m, QUERIES[0], BOOKS, 0, 30) for m in (model(0), fj.FOAM(), model(3))
    )
    np.testing.assert_allclose(list(ideal.vectors), list(plain.vectors), atol=1e-3)
    assert 0.8 < noisy.overlaps[0].max() < plain.overlaps[0].max() - 0.005
    assert solves(model(3))


class Greedy(fj.AbstractDynamics):
    """Each module jumps to its field, at unit modulus."""

    has_phases: ClassVar[bool] = False
    in_turn: ClassVar[bool] = True

    def begin(self, circuit: fj.Circuit, queries, state: fj.State):
        return dataclasses.replace(state, values=tuple(v.unit_modulus() for v in state.values))

    def step(self, circuit, queries, state, until):
        def move(index, seen):
            field, scores = circuit.field(index, state.t, seen, queries, state.step_key(index))
            return field.unit_modulus(), scores

        values, scores = self.each_module(circuit, state, move)
        return state.after(1, values=values), scores


def test_dynamics():
    model = fj.Network(dynamics=Greedy(), module=fj.PhasorModule(kappa=0))
    ours = fj.solve(model, QUERIES[0], BOOKS, max_steps=3).vectors
    np.testing.assert_allclose(
        list(ours), ref.resonator(QUERIES[0], BOOKS, 3, False, True, False), atol=1e-3
    )
    assert solves(model)


class Reversal(fj.AbstractMap):
    def forward(self, vector):
        return vector[::-1]

    adjoint = forward


class Bias(fj.AbstractField):
    def field(self, t, module, states):
        return fj.Planar(jnp.zeros(64), jnp.full(64, 0.5)) if module == 1 else None


def test_a_map_and_a_field():
    model = fj.Network([fj.Binding(maps={0: Reversal()})])
    result = fj.factorize(QUERIES, [BOOKS[0][:, ::-1], BOOKS[1]], model=model)
    assert result.solved.all() and np.array_equal(result.indices, TRUTH)
    still, pulled = fj.solve(fj.Network([Bias()]), None, BOOKS, start=[BOOKS[0][0]] * 2).vectors
    np.testing.assert_allclose([still, pulled], [BOOKS[0][0], np.full(64, 1j)], atol=1e-3)


class Detuning(fj.AbstractTerm, fj.AbstractStateful):
    spread: jax.Array = fj.positive()
    per_chip: ClassVar[bool] = True

    def init(self, key, module, states):
        return jax.random.normal(key, states[module].re.shape)

    def velocity(self, t, phase):
        return self.spread * self.state


@pytest.mark.parametrize(
    "dynamics",
    [
        fj.Oscillate(),
        fj.Relax(1.0),
        fj.FOAM(1.0, solver=diffrax.Heun(), adjoint=diffrax.ForwardMode()).dynamics,
    ],
)
def test_a_state_is_drawn_once_for_each_module_and_kept_when_a_run_continues(dynamics):
    model, start = fj.Network([Detuning(0.1)], dynamics), [np.full(2000, 1j)] * 2
    first = fj.solve(model, None, None, 3, 2, start=start)
    second = fj.solve(model, None, None, max_steps=2, start=first)
    early, late = (np.angle(np.array(list(each.vectors)) / 1j) for each in (first, second))
    np.testing.assert_allclose(late, 2 * early, atol=1e-4)
    assert early.std() == pytest.approx(0.2, rel=0.05) and abs(np.corrcoef(early)[0, 1]) < 0.1


class Recorder(fj.AbstractTerm, fj.AbstractStateful):
    draws: ClassVar[set] = set()

    def init(self, key, module, states):
        return jax.random.uniform(key)

    def velocity(self, t, phase):
        jax.debug.callback(lambda draw: self.draws.add(float(draw)), self.state)
        return jnp.zeros_like(phase)


class ChipRecorder(Recorder):
    per_chip: ClassVar[bool] = True


@pytest.mark.parametrize(
    ("term", "in_a_search", "in_a_sweep"), [(Recorder(), 8, 20), (ChipRecorder(), 1, 2)]
)
def test_trials_share_a_chips_state_and_no_other(term, in_a_search, in_a_sweep):
    model = fj.FOAM(terms=[fj.Only(term, 0)])
    for run, expected in (
        (lambda: fj.factorize(QUERIES, BOOKS, model=model), in_a_search),
        (lambda: fj.sweep(model, 32, 4, **SWEEP | {"max_steps": 1}), in_a_sweep),
    ):
        Recorder.draws.clear()
        run()
        assert len(Recorder.draws - {0.0}) == expected  # Idle slots hold zeros.


class Delayed(fj.AbstractCoupling, fj.AbstractStateful):
    """Each of two modules sees the other as it was a step ago."""

    def init(self, key, module, states):
        return states[1 - module], states[1 - module]

    def update(self, t, dt, key, module, states):
        return self.state[1], states[1 - module]

    def input(self, t, module, states, queries):
        return queries[0] * self.state[0].conj()

    def compose(self, words):
        return words[0] * words[1]


def test_a_history_is_updated_at_each_step():
    model = fj.Network([Delayed()], fj.Oscillate(0.5))
    past = [ref.superposition(BOOKS)] * 2
    for _ in range(4):
        now, seen = np.exp(1j * past[-1]), np.exp(1j * past[-2])[::-1]
        fields = [ref.weights(book) @ (QUERIES[0] * z.conj()) for book, z in zip(BOOKS, seen)]
        past.append(past[-1] + 0.5 * (fields / now).imag / 64)
    np.testing.assert_allclose(
        list(fj.solve(model, QUERIES[0], BOOKS, 0, 4).phases), past[-1], atol=1e-3
    )
    assert solves(model)
    adjoint = fj.FOAM(1.0, adjoint=diffrax.ForwardMode()).dynamics
    with pytest.raises(ValueError, match="cannot update a term's state"):
        fj.solve(fj.Network([Delayed()], adjoint), QUERIES[0], BOOKS)


def test_a_stateful_term_is_swept_tuned_and_saved(tmp_path):
    fj.save(fj.FOAM(terms=[Detuning(0.5)]), tmp_path / "model")
    model = fj.load(tmp_path / "model")
    mild, wild = fj.sweep(model, 64, 8, parameters={"spread": [0.05, 20]}, **SWEEP).summary[
        "accuracy"
    ]
    assert mild > 0.9 and wild < 0.3
    options = {"updates": 5, "max_steps": 4, "trials": 8, "validation_trials": 8, "devices": 1}
    assert fj.tune(model, 64, 8, train="spread", **options).values["spread"] < 0.5
