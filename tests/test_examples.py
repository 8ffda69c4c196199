"""The examples at their small sizes, the demo and the quick figures."""

import json
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from foamjax.cli import main

EXAMPLES = Path(__file__).parents[1] / "examples"
CHECKS = {
    "hardware_budget": lambda r: (
        0.1 < r["most detuning"]["FOAM"] < r["most detuning"]["SparseFOAM"]
    ),
    "learn_cleanup": lambda r: r["learned"] > r["linear"],
    "learned_digits": lambda r: r["one digit"] > 0.7 and r["two digits, new pairs"] > 0.4,
    "max_cut": lambda r: r["cut"] > 0.68 * r["total weight"],
    "noest_memory": lambda r: all(curve[20] > 0.9 for curve in r.values()),
    "parse_tree": lambda r: r["wholly right"] == 1,
    "rotated_scenes": lambda r: r["one object"] >= 0.75 and r["three objects"] >= 0.75,
    "scenes": lambda r: r["found of 1"] >= 0.75 and r["found of 3"] >= 0.75,
    "shared_factor": lambda r: r["both together"][900] > r["one query alone"][900] + 0.2,
    "tracking": lambda r: r["warm steps"] < r["cold steps"] and r["on track"] == 1,
    "tune_beta": lambda r: r["after"] > r["accuracy before"],
    "tune_for_chips": lambda r: r["least gain"] > 0,
    "tune_steps": lambda r: r["one for each step"] > r["start"],
    "tune_tau": lambda r: r["tau"] > 40,
}


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("foamjax.cli._set_up", lambda *_: None)
    yield
    plt.close("all")


SLOW = [
    "learned_digits",
    "learn_cleanup",
    "rotated_scenes",
    "scenes",
    "shared_factor",
    "tracking",
    "tune_beta",
    "tune_for_chips",
    "tune_steps",
    "tune_tau",
]


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(path.stem, marks=[pytest.mark.slow] * (path.stem in SLOW))
        for path in sorted(EXAMPLES.glob("*.py"))
    ],
)
def test_example(name):
    result = runpy.run_path(f"{EXAMPLES / name}.py")["main"](small=True)
    assert CHECKS[name](result), result
    assert Path(f"{name}.png").stat().st_size


def test_demo(capsys, monkeypatch):
    for name, value in {"_DIM": 400, "_SIZE": 250, "_QUERIES": 48}.items():
        monkeypatch.setattr(f"foamjax.cli.demo.{name}", value)
    assert main(["demo", "--json"]) == 0
    foam, resonator, sparse = json.loads(capsys.readouterr().out)
    assert foam["last state"] > resonator["last state"] and sparse["verified"] == 1


@pytest.mark.slow
def test_reproduce(capsys):
    assert main(["reproduce", "kymn-1c", "Kymn-3", "--out", "pictures"]) == 0
    assert "right: True" in capsys.readouterr().out
    assert {path.name for path in Path("pictures").iterdir()} == {"kymn-1c.png", "kymn-3.png"}
