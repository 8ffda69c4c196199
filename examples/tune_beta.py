"""Tunes an encoder's bandwidth β, to decode two noisy continuous values to the nearest grid point.

With too wide a kernel, noise confuses neighbours; with too narrow a one, a value between grid
points matches neither. Usage: python examples/tune_beta.py [--small]
"""

import sys

import equinox as eqx
import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import foamjax as fj

TASK = {"dim": 512, "size": 20, "max_steps": 6}
MODEL = fj.Resonator()


class NoisyValues(eqx.Module):
    bandwidth: jax.Array = fj.positive()

    def __call__(self, key, dim, size, factors, queries):
        value_key, noise_key, *keys = jax.random.split(key, 2 + factors)
        values = jax.random.uniform(value_key, (factors, queries), float, -0.5, size - 0.5)
        encoders = [fj.FractionalPower(key, dim, self.bandwidth, "gaussian") for key in keys]
        clean = fj.bind(*(encode(value) for encode, value in zip(encoders, values)))
        noisy = clean + jax.random.normal(noise_key, clean.shape, clean.dtype)
        codebooks = [encode(jnp.arange(size)) for encode in encoders]
        return fj.Problem(noisy, codebooks, jnp.round(values.T).astype(int))


def tune(bandwidth, **options):
    return fj.tune(MODEL, **TASK, problem=NoisyValues(bandwidth), train="bandwidth", **options)


def main(small=False):
    run = tune(0.2, updates=10 if small else 80)
    grid = {"bandwidth": [0.2, *np.geomspace(0.1, 10, 2 if small else 15), run.values["bandwidth"]]}
    sweep = fj.sweep(
        MODEL, **TASK, problem=run.problem, parameters=grid, trials=100 if small else 1000
    )

    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
    fj.plot.tuning(run, "bandwidth", ax=left)
    fj.plot.accuracy(sweep, ax=right).axvline(run.values["bandwidth"], color="grey", linestyle=":")
    figure.savefig("tune_beta.png", dpi=90)
    start, *_, tuned = sweep.summary["accuracy"]
    return {"beta": float(run.values["bandwidth"]), "accuracy before": start, "after": tuned}


if __name__ == "__main__":
    print(main(small="--small" in sys.argv))
