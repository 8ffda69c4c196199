"""Learns a clean-up: a small network applied to each score, starting from the identity.

Usage: python examples/learn_cleanup.py [--small]
"""

import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt

import foamjax as fj

TASK = {"dim": 256, "size": 400, "max_steps": 12}
KNOTS = jnp.linspace(-2, 4, 7)


class Learned(eqx.Module):
    """A line, with a smooth bend at each knot."""

    slope: jax.Array
    bends: jax.Array

    def __call__(self, z):
        return self.slope * z + sum(
            b * jax.nn.squareplus(z - k, 0.3) for b, k in zip(self.bends, KNOTS)
        )


def main(small=False):
    linear = Learned(jnp.ones(()), jnp.zeros(len(KNOTS)))
    start = fj.SparseFOAM(cleanup=linear)
    run = fj.tune(start, **TASK, train=["cleanup", "hold"], updates=5 if small else 150)
    fj.save(run.model, "learned.npz")
    models = {"linear": start, "learned": fj.load("learned.npz"), "threshold": fj.SparseFOAM()}
    held_out = fj.sweep(models, **TASK, trials=50 if small else 2000).summary

    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
    fj.plot.tuning(run, ax=left)
    z, learned = jnp.linspace(-3, 5, 200), run.model.module.cleanup.function
    right.plot(z, learned(z), label="learned")
    right.plot(z, linear(z), ":", label="start")
    right.set(xlabel="score z", ylabel="weight f(z)")
    right.legend()
    figure.savefig("learn_cleanup.png", dpi=90)
    return dict(zip(held_out["model"], held_out["accuracy"]))


if __name__ == "__main__":
    print(main(small="--small" in sys.argv))
