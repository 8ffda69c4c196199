"""Tunes a clocked SparseFOAM across detuned chips, and tests it on other chips.

Its field is normalised and its time is fixed, so it cannot gain by coupling more strongly or for
longer. Usage: python examples/tune_for_chips.py [--small]
"""

import sys

import matplotlib.pyplot as plt

import foamjax as fj

TASK = {"dim": 256, "size": 64, "max_steps": 10}
QUICK = {"dim": 64, "size": 12, "max_steps": 4}


def main(small=False):
    task, effort = (QUICK, {"updates": 10}) if small else (TASK, {"updates": 60})
    model = fj.SparseFOAM(hold=6, hardware=fj.Detuning(spread=1.7))
    run = fj.tune(model, **task, **effort, train=["cleanup", "kappa"], validation_trials=512)
    print(run)

    models = {"default": model, "tuned": run.model}
    limits = fj.capacity(models, **task, axis="spread", accuracy=0.9, trials=50 if small else 1000)
    print(limits)
    fj.plot.accuracy(limits.sweep, "spread").set(xlabel="spread of detuning")
    plt.savefig("tune_for_chips.png", dpi=90)
    before, after = limits.table["capacity"]
    return {"least gain": float(run.test["low"]["accuracy"]), "ratio of tolerances": after / before}


if __name__ == "__main__":
    print(main(small="--small" in sys.argv))
