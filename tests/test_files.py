"""Stored sweeps and checkpoints, and the command line."""

import functools
import io
import json
import os
import pickle
import shutil
from contextlib import redirect_stdout
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import reference as ref

import foamjax as fj
from foamjax.cli import main
from foamjax.files.structure import describe, differences

QUERIES, TRUTH, BOOKS = ref.problem((12, 9), 64, 3)
STORED = Path(__file__).parent / "format_1"


def test_a_format_1_sweep_still_opens():
    table = fj.Sweep.read(STORED / "sweep").table
    pd.testing.assert_frame_equal(table, pd.read_parquet(STORED / "sweep"))
    assert table["trial"].tolist() == [0, 1, 2] and table["correct"].all()


def test_a_format_1_sweep_and_checkpoint_still_resume(tmp_path):
    shutil.copytree(STORED, tmp_path, dirs_exist_ok=True)
    problem = functools.partial(fj.random_problem, kind="bipolar")
    options = {"problem": problem, "trials": 4, "queries_per_codebook": 2}
    table = fj.sweep(fj.SparseFOAM(1.2), 32, 4, **options, out=tmp_path / "generated").table
    assert table["trial"].tolist() == [0, 1, 2, 3]
    options = {"max_steps": 2, "trials": 4, "validation_trials": 4, "train": "step_size"}
    run = fj.tune(fj.FOAM(0.1), 32, 4, **options, updates=0, checkpoint=tmp_path / "tuning.npz")
    stored = json.loads(str(np.load(STORED / "tuning.npz")["foamjax"]))["history"]
    pd.testing.assert_frame_equal(
        run.history, pd.DataFrame(stored).rename_axis("update"), check_like=True
    )
    assert run.values["step_size"] == pytest.approx(stored[run.best_update]["step_size"])


def test_a_librarys_function_goes_by_its_name_and_a_users_by_its_code():
    def differ(old, new):
        return any(differences(describe(old), describe(new)))

    assert differ(jax.nn.relu, jax.nn.softplus) and not differ(jax.nn.relu, jax.nn.relu)
    assert differ(lambda z: z + 1, lambda z: z + 2) and not differ(lambda z: z, lambda z: z)


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("foamjax.cli._set_up", lambda *_: None)
    np.save("q.npy", QUERIES)
    np.save("x.npy", BOOKS[0])
    np.save("y.npy", BOOKS[1])

    def run(line):
        try:
            code = main(line.split())
        except SystemExit as stop:
            code = stop.code
        return code, *capsys.readouterr()

    return run


@pytest.mark.parametrize(
    "files",
    ["q.npy x.npy y.npy", "q.npy books.npz", "all.npz", "q.npy --model foam.npz x.npy y.npy"],
)
def test_factorize(run, files):
    np.savez("books.npz", z=BOOKS[0], a=BOOKS[1])
    np.savez_compressed("all.npz", z=BOOKS[0], queries=QUERIES, a=BOOKS[1])
    fj.save(fj.FOAM(), "foam.npz")
    code, out, _ = run(f"factorize {files} --json")
    assert code == 0 and json.loads(out)["indices"] == TRUTH.tolist()


def test_commands_take_numbers_as_people_type_them(run):
    assert run("factor 603,329")[:2] == (0, "603329 = 757 × 797\n")
    answer = json.loads(run("subset-sum -1_001 -1_004 3,7,8 --json --model SparseResonator")[1])
    assert answer["items"] == [-1004, 3]
    assert run("subset-sum 1 2 4")[0] == 1


def test_sweep_takes_a_saved_model_and_draws(run):
    fj.save(fj.FOAM(0.7), "mine.npz")
    code, out, _ = run(
        "sweep --model mine.npz,FOAM --dim 64 --size 8 --set kappa=1 --out s --plot s.png"
    )
    assert code == 0 and "mine" in out and Path("s.png").stat().st_size
    assert pd.read_parquet("s").groupby("model").size().to_dict() == {"FOAM": 200, "mine": 200}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("factorize missing.npy x.npy", "No such file"),
        ("factorize cut.npy x.npy", "cut short"),
        ("factorize q.npy cut.npz", "cut short"),
        ("factorize empty.npy x.npy", "cut short"),
        ("factorize objects.npy x.npy", "pickled"),
        ("factorize q.npy x.npy --model model.pkl", "pickled"),
        ("factorize q.npy x.npy --model future.npz", "Upgrade"),
        ("factorize q.npy x.npy --model y.npy", "not a foamjax model"),
        ("factorize q.npy x.npy --model foams", "no model named"),
        ("factorize q.npy", "No codebooks"),
        ("decompose q.npy x.npy y.npy --one-per z", "nothing named 'z'"),
        ("sweep --dim 8 --size 2 --summands 2 --model foam", "does not apply"),
        ("factor 12.5", "whole number"),
        ("factor -4", "at least 1"),
        ("subset-sum 5 1,153 267", "one number or several"),
        ("sweep --dim 8 --size 2 --out .", "no sweep"),
        ("sweep --dim 8 --size 2 --out s --plot s/a.png", "outside"),
        ("reproduce kymn-9", "no figure"),
    ],
)
def test_bad_input_gets_one_line(run, line, cause):
    np.savez("future.npz", foamjax=json.dumps({"kind": "model", "format": 99}))
    np.save("objects.npy", np.array([{}]), allow_pickle=True)
    Path("model.pkl").write_bytes(pickle.dumps([1]))
    Path("empty.npy").touch()
    Path("cut.npy").write_bytes(Path("q.npy").read_bytes()[:-9])
    Path("cut.npz").write_bytes(Path("future.npz").read_bytes()[:-9])
    code, out, error = run(line)
    assert (code, out, error.count("\n")) == (2, "", 1) and cause in error


def test_decompose_and_its_sweep(run):
    np.save("sum.npy", [3, 2, 1] @ QUERIES)
    code, out, _ = run("decompose sum.npy x.npy y.npy --weights positive --json")
    assert code == 0 and json.loads(out)["indices"] == TRUTH.tolist()
    np.testing.assert_allclose(json.loads(out)["weights"], [[3, 0], [2, 0], [1, 0]], atol=1e-5)
    code, out, _ = run("decompose sum.npy x.npy y.npy --max-objects 2")
    assert code == 1 and "2 objects, best match" in out
    line = "sweep --dim 64 --size 8 --summands 2,60 --set told=true --trials 2 --plot s.png --json"
    assert json.loads(run(line)[1])[0]["accuracy"] == 1 and Path("s.png").stat().st_size


def test_help_has_examples_and_imports_no_jax(run, python):
    commands = ("demo", "factorize", "decompose", "factor", "subset-sum", "sweep", "reproduce")
    for command in ("", *commands):
        assert "example:" in run(f"{command} --help")[1]
    process = python("-X", "importtime", "-m", "foamjax", "--help")
    assert process.returncode == 0 and " foamjax" in process.stderr
    assert " jax" not in process.stderr


def test_output_survives_a_console_that_is_not_utf_8(python):
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    assert "D,..." in python("-m", "foamjax", "sweep", "--help", env=environment).stdout
    with redirect_stdout(io.TextIOWrapper(io.BytesIO(), "ascii")) as console:
        print(fj.factor_integer(15), flush=True)
    assert console.buffer.getvalue() == b"15 = 3 x 5\n"


@pytest.mark.parametrize("verb", ["factorize", "decompose"])
def test_saved_codebooks_give_a_command_their_labels(run, verb):
    books = [fj.Codebook.random(seed, 2, 64, labels=[f"a{seed}", f"b{seed}"]) for seed in (0, 1)]
    fj.save(books[0], "colour.npz"), fj.save(books[1], "shape.npz"), fj.save(fj.FOAM(), "foam.npz")
    np.save("q.npy", fj.bind(books[0]["b0"], books[1]["a1"]))
    code, out, _ = run(f"{verb} q.npy colour.npz shape.npz --json")
    assert code == 0 and np.ravel(json.loads(out)["labels"]).tolist() == ["b0", "a1"]
    code, _, error = run(f"{verb} q.npy foam.npz")
    assert code == 2 and "saved Network, not a Codebook" in error
