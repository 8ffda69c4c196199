"""A store or checkpoint resumes the experiment that wrote it, and no other."""

import functools
import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import diffrax
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import pytest

import foamjax as fj

SWEEP = {"trials": 4, "queries_per_codebook": 4, "max_steps": 8, "devices": 1}
TUNE = {"trials": 4, "validation_trials": 4, "max_steps": 2, "devices": 1, "train": "step_size"}
STORED = Path(__file__).parent


def drawn(key, dim, size, factors, queries, noise):
    return fj.random_problem(key, dim, size, factors, queries=queries, noise=noise)


def by_closure(noise, folder):
    config = SimpleNamespace(noise=noise)
    return lambda *shape, queries: drawn(*shape, queries, config.noise)


class ByAttribute:
    def __init__(self, noise, folder):
        self.level = noise

    def __call__(self, *shape, queries):
        return drawn(*shape, queries, self.level)


def from_file(path, *shape, queries):
    return drawn(*shape, queries, float(path.read_text()))


def by_file(noise, folder):
    (folder / "noise").write_text(str(noise))
    return functools.partial(from_file, folder / "noise")


class Push(fj.AbstractTerm):
    def velocity(self, t, phase):
        return 0.1 * jnp.cos(phase)


@pytest.mark.parametrize("make", [by_closure, ByAttribute, by_file])
def test_a_changed_generator_is_refused(tmp_path, make):
    def sweep(noise, size=4, **more):
        problem = make(noise, tmp_path)
        return fj.sweep("foam", 32, size, problem=problem, out=tmp_path / "s", **SWEEP | more)

    sweep(0.1)
    for size in (4, 5):
        with pytest.raises(ValueError, match="the problem at dim=32, size=4.* other results"):
            sweep(0.101, size)
    assert len(sweep(0.1, trials=8).table) == 8


class Scaled(Push):
    strength: jax.Array

    def velocity(self, t, phase):
        return self.strength * Push.velocity(self, t, phase)


@pytest.mark.parametrize(
    ("model", "parameters"),
    [
        (fj.FOAM(terms=[Push()]), {}),
        (fj.FOAM(terms=[Push()], controller=diffrax.PIDController(1e-7, 1e-7)), {}),
        (fj.FOAM(terms=[Scaled(jnp.zeros(()))]), {"strength": [0, 1]}),
    ],
)
def test_a_method_edited_to_act_only_late_is_refused(tmp_path, monkeypatch, model, parameters):
    sweep = functools.partial(fj.sweep, model, 32, 4, parameters=parameters, out=tmp_path, **SWEEP)
    sweep()
    monkeypatch.setattr(Push, "velocity", lambda _, t, phase: 0.1 * jnp.cos(phase) * (t < 6))
    with pytest.raises(ValueError, match="model FOAM gives other results"):
        sweep()


def test_other_code_that_does_the_same_resumes(tmp_path):
    """As after an upgrade of Python, which changes all bytecode."""

    def rewritten(z):
        positive = z > 0
        return jnp.where(positive, z, 0)

    for cleanup, trials in ((lambda z: jnp.maximum(z, 0), 4), (rewritten, 8)):
        result = fj.sweep(
            fj.FOAM(cleanup=cleanup), 32, 4, out=tmp_path, **SWEEP | {"trials": trials}
        )
    assert len(result.table) == 8


def test_a_store_with_no_probes_is_compared_by_its_code_and_then_gains_them(tmp_path):
    def sweep(problem):
        return fj.sweep("foam", 32, 4, problem=problem, out=tmp_path, **SWEEP)

    sweep(by_closure(0.1, None))
    manifest = json.loads((tmp_path / "_manifest.json").read_text())
    del manifest["probes"]
    (tmp_path / "_manifest.json").write_text(json.dumps(manifest | {"format": 1}))
    with pytest.raises(ValueError, match="body"):
        sweep(lambda *shape, queries: drawn(*shape, queries, 0.2))
    sweep(by_closure(0.1, None))
    with pytest.raises(ValueError, match="other results"):
        sweep(by_closure(0.2, None))


def test_a_class_that_gains_a_field_resumes_at_its_default_alone(tmp_path):
    def sweep(fields, **values):
        namespace = {"__annotations__": dict.fromkeys(fields, float), **fields}
        term = type("Mine", (Push,), namespace)(**values)
        return fj.sweep(fj.FOAM(terms=[term]), 32, 4, out=tmp_path, **SWEEP)

    assert sweep({"a": 1.0}).table.equals(sweep({"a": 1.0, "b": 2.0}).table)
    with pytest.raises(ValueError, match="another sweep"):
        sweep({"a": 1.0, "b": 2.0}, b=3.0)


def test_stored_probes_still_agree(tmp_path):
    shutil.copytree(STORED / "format_2", tmp_path, dirs_exist_ok=True)
    model, problem = fj.FOAM(1.0, terms=[Push()]), by_closure(0.1, None)
    (part,) = tmp_path.glob("sweep/*.parquet")
    table = fj.sweep(model, 32, 4, problem=problem, out=tmp_path / "sweep", **SWEEP).table
    pd.testing.assert_frame_equal(table, pd.read_parquet(part))


DETUNING = fj.Detuning(0.5)


@pytest.mark.parametrize(
    ("label", "build_model", "changed", "hint"),
    [
        ("detuned", lambda s: fj.FOAM(s, hardware=[DETUNING, fj.Delay(3)]), 1.0, "step_size=1.0"),
        ("held", lambda hold: fj.SparseFOAM(hold=hold, hardware=DETUNING), 6.0, "hold=6.0"),
        (
            "aged",
            lambda x: fj.FOAM(
                hardware=fj.Crossbar.phase_change(1, 100, compensate_drift=x is None)
            ),
            False,
            "compensate_drift is False there",
        ),
        ("ideal", lambda _: fj.SparseFOAM(), None, None),
    ],
)
def test_a_format_2_store_resumes_only_with_its_meaning(
    tmp_path, label, build_model, changed, hint
):
    shutil.copytree(STORED / "format_2" / "hardware", tmp_path, dirs_exist_ok=True)
    stored = pd.read_parquet(tmp_path).query("model == @label").reset_index(drop=True)
    resume = functools.partial(fj.sweep, dim=32, size=4, max_steps=4, devices=1, out=tmp_path)
    if hint:
        with pytest.raises(ValueError, match=hint):
            resume({label: build_model(None)})
    table = resume({label: build_model(changed)}, trials=20).table
    pd.testing.assert_frame_equal(table[:10], stored)
    assert table["codebook"].tolist() == [0] * 10 + [1] * 10


def test_a_format_2_store_whose_delay_did_not_act_opens_but_does_not_resume(tmp_path):
    shutil.copytree(STORED / "format_2" / "hardware", tmp_path, dirs_exist_ok=True)
    model = fj.Network([fj.Binding(), fj.AutoAssociation(0.1), fj.Delay(1)], fj.Oscillate(0.5))
    with pytest.raises(ValueError, match="did not act within a module"):
        fj.sweep({"delayed": model}, 32, 4, max_steps=4, out=tmp_path)
    assert len(fj.Sweep.read(tmp_path).table) == 50


def test_a_format_2_checkpoint_resumes_with_its_whole_steps(tmp_path):
    path = shutil.copy(STORED / "format_2" / "detuned.npz", tmp_path)
    options = TUNE | {"train": "kappa", "optimizer": optax.adam(0.1), "checkpoint": path}
    with pytest.raises(ValueError, match="step_size=1.0"):
        fj.tune(fj.FOAM(hardware=DETUNING), 32, 4, **options)
    assert len(fj.tune(fj.FOAM(1.0, hardware=DETUNING), 32, 4, **options, updates=0).history) == 2


def test_another_threefry_setting_is_refused(tmp_path):
    fj.sweep("foam", 32, 4, out=tmp_path / "store", **SWEEP)
    path = shutil.copy(STORED / "format_2" / "detuned.npz", tmp_path)
    options = TUNE | {"train": "kappa", "optimizer": optax.adam(0.1), "checkpoint": path}
    with jax.threefry_partitionable(False):
        with pytest.raises(ValueError, match="jax_threefry_partitionable is True there"):
            fj.sweep("foam", 32, 4, out=tmp_path / "store", **SWEEP)
        with pytest.raises(ValueError, match="jax_threefry_partitionable is True there"):
            fj.tune(fj.FOAM(1.0, hardware=DETUNING), 32, 4, **options)


@pytest.mark.parametrize("folder", ["run-16:05", "~/runs"])
def test_a_folder_with_a_colon_or_in_the_home(tmp_path, monkeypatch, folder):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    table = fj.sweep("foam", 32, 4, out=folder, **SWEEP).table
    assert fj.Sweep.read(folder).table.equals(table)
    assert [path.name for path in tmp_path.iterdir()] == [folder.removeprefix("~/")]


def test_only_a_damaged_part_is_called_so(tmp_path, monkeypatch):
    def read_bytes_unless_parquet(path, read_bytes=Path.read_bytes):
        if path.suffix == ".parquet":
            raise PermissionError(path)
        return read_bytes(path)

    fj.sweep("foam", 32, 4, out=tmp_path, **SWEEP)
    (part,) = tmp_path.glob("*.parquet")
    assert len(fj.Sweep.read(tmp_path).table) == SWEEP["trials"]
    with monkeypatch.context() as patch:
        patch.setattr(Path, "read_bytes", read_bytes_unless_parquet)
        with pytest.raises(PermissionError):
            fj.Sweep.read(tmp_path)
    part.write_bytes(part.read_bytes()[:-20])
    with pytest.raises(ValueError, match="damaged"):
        fj.Sweep.read(tmp_path)


def test_a_checkpoint_refuses_a_changed_generator_or_loss(tmp_path):
    def tune(noise, weight, updates=1):
        config = SimpleNamespace(weight=weight)

        def loss(solution, truth):
            return fj.Margin()(solution, truth) + config.weight * (solution.steps > 1)

        options = {"problem": by_closure(noise, None), "loss": loss, "updates": updates}
        return fj.tune(fj.FOAM(0.3), 32, 4, **TUNE, **options, checkpoint=tmp_path / "run")

    tune(0.1, 1.0)
    for changed, name in (((0.2, 1.0), "problem"), ((0.1, 2.0), "loss")):
        with pytest.raises(ValueError, match=f"the {name} gives other results"):
            tune(*changed)
    assert len(tune(0.1, 1.0, updates=0).history) == 2


def test_an_optimizers_keys_and_bfloat16_survive_a_checkpoint(tmp_path):
    noise = optax.add_noise(0.1, 0.5, jax.random.key(0))
    options = TUNE | {"optimizer": optax.chain(noise, optax.adam(0.1, mu_dtype=jnp.bfloat16))}
    tune = functools.partial(fj.tune, fj.FOAM(0.3), 32, 4, **options, validate_every=2)
    tune(updates=2, checkpoint=tmp_path / "run")
    pd.testing.assert_frame_equal(
        tune(updates=4, checkpoint=tmp_path / "run").history, tune(updates=4).history
    )


def test_a_format_1_checkpoint_in_multiples_of_a_rule_resumes_in_absolute_values(tmp_path):
    path = shutil.copy(STORED / "format_1" / "tuning_by_rule.npz", tmp_path)
    stored = [row["step_size"] for row in json.loads(str(np.load(path)["foamjax"]))["history"]]
    options = TUNE | {"optimizer": optax.adam(0.1), "updates": 3, "checkpoint": path}
    steps = fj.tune(fj.FOAM(), 32, 2, 5, **options).history["step_size"]
    np.testing.assert_allclose(steps[:3], 0.5 * np.array(stored), 1e-6)
    assert steps[0] == 0.5 and abs(np.log(steps[3] / steps[2])) < 0.15
    assert fj.tune(fj.FOAM(), 32, 2, 5, **options).history["step_size"].equals(steps)


def own_problem(key, dim, size, factors, queries):
    return fj.random_problem(key, dim, size, factors, queries=queries, kind="bipolar")


@pytest.mark.parametrize("name", ["own_problem", "own_problem.npz"])
def test_a_function_stored_under_an_older_python_resumes_once_vouched_for(tmp_path, name):
    shutil.copytree(STORED / "format_1", tmp_path, dirs_exist_ok=True)
    path = tmp_path / name

    def resume(problem, count):
        if path.is_dir():
            return fj.sweep("FOAM", 32, 4, problem=problem, trials=count, out=path, devices=1).table
        options = {"max_steps": 2, "trials": 4, "validation_trials": 4, "train": "step_size"}
        options |= {"optimizer": optax.adam(0.1), "updates": count - 1, "checkpoint": path}
        return fj.tune(fj.FOAM(0.1), 32, 4, problem=problem, **options, devices=1).history

    with pytest.raises(ValueError, match="own_problem has other bytecode .* foamjax.vouch"):
        resume(own_problem, 3)
    fj.vouch(path)
    assert len(resume(own_problem, 3)) == 3
    with pytest.raises(ValueError, match="another"):
        resume(lambda key, *shape, queries: fj.random_problem(key, *shape, queries=queries), 4)
    with pytest.raises(ValueError, match="of foamjax 0.1"):
        fj.vouch(path)
