"""Whatever `save` accepts, `load` opens with the same values."""

import dataclasses
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import chex
import diffrax as dfx
import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import foamjax as fj

STORED = Path(__file__).parent / "format_1"


class Box(eqx.Module):
    content: object


@dataclasses.dataclass
class Settings:
    gain: complex


def every_kind_of_part():
    terms = [
        fj.PhaseNoise(fj.Exponential(0.1, 0.0, 3.0)),
        fj.Only(fj.AutoAssociation(fj.Linear(0.0, 0.1, 5.0)), 0),
        fj.Link(0, 1, fj.Permutation(2), 0.01),
        fj.CouplingMatrix(np.eye(4)),
    ]
    return {
        "foam": fj.FOAM([0.5, 1.0], states=4, tau=900.0, terms=terms),
        "adaptive": fj.FOAM(solver=dfx.Bosh3(), controller=dfx.PIDController(1e-2, 1e-2)),
        "sparse": fj.SparseResonator(kappa=0.9, search=fj.Search(50)),
        "noisy": fj.StochasticResonator(),
        "attention": fj.AttentionResonator(),
        "top": fj.Resonator(cleanup=fj.TopK(3)),
        "function": fj.Resonator(cleanup=jax.nn.relu),
        "bfloat16": eqx.nn.Sequential(
            [fj.Codebook(jnp.array([[1.5, -2]], jnp.bfloat16)), fj.Constant(2.0)]
        ),
    }


@pytest.mark.parametrize("name", every_kind_of_part())
def test_models_survive_saving_and_format_1_still_opens(tmp_path, name):
    model = every_kind_of_part()[name]
    fj.save(model, tmp_path / "model")
    assert eqx.tree_equal(fj.load(tmp_path / "model"), model)
    assert eqx.tree_equal(fj.load(STORED / f"{name}.npz"), model)


def test_a_format_1_solution_opens_and_continues():
    posed = fj.FOAM(0.5), jnp.array([1j, 1, -1]), [jnp.array([[1j, 1, 1], [1, 1j, -1]])]
    continued = fj.solve(*posed, max_steps=2, start=fj.load(STORED / "solution.npz"))
    whole = fj.solve(*posed, 7, 4)
    assert continued.state.key == whole.state.key
    chex.assert_trees_all_close(
        (continued.t, continued.vectors), (whole.t, whole.vectors), atol=1e-5
    )


def test_a_fresh_process_finds_every_class(tmp_path, python):
    implicit = fj.FOAM(solver=dfx.Kvaerno3(), controller=dfx.PIDController(1e-2, 1e-2))
    adaptive = fj.FOAM(controller=dfx.PIDController(1e-2, 1e-2))
    things = [
        *(fj.Logarithmic(0, 8, 10.0), fj.Margin(), fj.Residue(0, 8, (3, 5)), fj.MeetInTheMiddle()),
        *(fj.BlockResonator(8), implicit, fj.random_problem(0, 8, 2)),
        fj.solve(adaptive, np.ones(2), [np.ones((1, 2))], max_steps=1),
    ]
    fj.save(eqx.nn.Sequential(things), tmp_path / "first")
    run = python("-c", "import foamjax as f; f.save(f.load('first'), 'again')", cwd=tmp_path)
    assert run.returncode == 0, run.stderr
    assert eqx.tree_equal(list(fj.load(tmp_path / "again").layers), things)


@pytest.mark.parametrize(
    "content",
    [
        jnp.array([1.5, -2], jnp.float8_e4m3fn),
        np.array(1.5, jnp.bfloat16),
        jax.random.key(3, impl="rbg"),
        Settings(1 + 2j),
        fj.Constant(jnp.bfloat16(0.5)),
    ],
    ids=lambda content: type(content).__name__,
)
def test_unusual_contents(tmp_path, content):
    fj.save(Box(content), tmp_path / "box")
    assert eqx.tree_equal(fj.load(tmp_path / "box"), Box(content))


def test_float64_is_not_rounded_outside_x64_mode(tmp_path):
    with jax.enable_x64():
        fj.save(fj.FOAM(0.1), tmp_path / "model")
    model = fj.load(tmp_path / "model")
    assert float(model.dynamics.step_size) == 0.1
    assert fj.solve(model, np.ones(2), [np.ones((1, 2))], max_steps=1).t == np.float32(0.1)


def test_what_could_not_be_loaded_is_not_saved(tmp_path):
    model = fj.Resonator(cleanup=eqx.nn.MLP(12, 12, 4, 1, key=jax.random.key(0)))
    fj.save(model, tmp_path / "model.npz")
    with pytest.raises(ValueError, match="equinox.Module"):
        fj.save(fj.Resonator(cleanup=lambda z: z), tmp_path / "model.npz")
    with pytest.raises(ValueError, match="kappa must be"):
        fj.save(eqx.tree_at(lambda m: m.module.kappa, model, -1.0), tmp_path / "model.npz")
    assert eqx.tree_equal(fj.load(tmp_path / "model.npz"), model)


def test_a_field_gained_since_takes_its_default(tmp_path):
    class Mine(eqx.Module):
        a: float

    fj.save(Mine(1.0), tmp_path / "mine")

    class Mine(eqx.Module):  # noqa: F811
        a: float
        b: fj.Constant
        c: tuple = eqx.field(default_factory=tuple)

        def __init__(self, a, b=2.0):
            self.a, self.b, self.c = a, fj.Constant(b), ()

    assert eqx.tree_equal(fj.load(tmp_path / "mine"), Mine(1.0))

    class Mine(eqx.Module):  # noqa: F811
        a: float
        b: float

    with pytest.raises(ValueError, match="gained the field b"):
        fj.load(tmp_path / "mine")


def test_threads_that_save_to_one_path_leave_a_whole_file(tmp_path):
    def save(number):
        fj.save(Box(np.full(10**5 + number, number)), tmp_path / "box")
        content = fj.load(tmp_path / "box").content
        return set(content) == {len(content) - 10**5}

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(save, range(24)))
    assert [path.name for path in tmp_path.iterdir()] == ["box"]
