"""Tunes FOAM's step size: one for all steps, then one for each, with κ.

Usage: python examples/tune_steps.py [--small]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

import foamjax as fj

STEPS = 12
TASK = {"dim": 256, "size": 130, "max_steps": STEPS}


def tune(step_size, train="step_size", **options):
    return fj.tune(fj.FOAM(step_size), **TASK, train=train, **options)


def main(small=False):
    updates = 8 if small else 80
    one = tune(0.15, updates=updates)
    each = tune(
        np.full(STEPS, one.values["step_size"]), ["step_size", "kappa"], updates=2 * updates
    )
    models = {"start": fj.FOAM(0.15), "one step size": one.model, "one for each step": each.model}
    held_out = fj.sweep(models, **TASK, trials=100 if small else 2000).summary

    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
    fj.plot.tuning(one, "step_size", ax=left)
    right.bar(range(1, STEPS + 1), each.values["step_size"])
    right.set(xlabel="step", ylabel="tuned size")
    figure.savefig("tune_steps.png", dpi=90)
    return dict(zip(held_out["model"], held_out["accuracy"]))


if __name__ == "__main__":
    print(main(small="--small" in sys.argv))
