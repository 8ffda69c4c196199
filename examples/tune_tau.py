"""Tunes the time constant τ of injection locking, on Q-state codebooks.

Locking too early freezes the phases before they find the factors; too late leaves them off the
states. Usage: python examples/tune_tau.py [--small]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import foamjax as fj

STATES = 4
TASK = {"dim": 256, "size": 50, "kind": STATES, "max_steps": 10}


def loss(solution, truth):
    return fj.Margin()(solution, truth) + fj.StateDistance(STATES)(solution, truth)


def tune(tau, **options):
    model = fj.FOAM(1.0, states=STATES, tau=tau, projection="real")
    return fj.tune(model, **TASK, train="tau", loss=loss, **options)


def main(small=False):
    run = tune(30.0, updates=10 if small else 80)
    taus = np.geomspace(3, 3e4, 2 if small else 17)
    held_out = [tune(tau, updates=0, key=1).history.iloc[0] for tau in (*taus, run.values["tau"])]
    losses = [float(row["validation_loss"]) for row in held_out]

    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
    fj.plot.tuning(run, "tau", ax=left).set_yscale("log")
    right.semilogx(taus, losses[:-1], marker=".")
    right.plot(run.values["tau"], losses[-1], "*", markersize=14, label="tuned")
    right.set(xlabel="τ", ylabel="held-out loss")
    right.legend()
    figure.savefig("tune_tau.png", dpi=90)
    return {
        "tau": float(run.values["tau"]),
        "loss": losses[-1],
        "best on the grid": min(losses[:-1]),
    }


if __name__ == "__main__":
    print(main(small="--small" in sys.argv))
