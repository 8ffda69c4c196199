"""Noest's memory recalls patterns with a fifth of their phases scrambled, as the load grows.

Usage: python examples/noest_memory.py [--small]
"""

import sys

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np

import foamjax as fj

DIM, STATES, CORRUPTED, CUES = 1000, 3, 0.2, 50
LOCKING = fj.InjectionLocking(0.3, STATES)
MEMORIES = {
    "continuous": ("phasor", fj.Network([fj.AutoAssociation()], fj.Oscillate(0.5))),
    f"{STATES} states": (STATES, fj.Network([fj.AutoAssociation()], fj.Oscillate(0.5))),
    f"{STATES} states, locked": (
        STATES,
        fj.Network([fj.AutoAssociation(), LOCKING], fj.Oscillate(0.5)),
    ),
}


def recall(model, kind, count):
    """The share of cues that end with an overlap above 0.9."""
    patterns = fj.Codebook.random(0, count, DIM, kind)
    wanted = jnp.arange(CUES) % count
    scrambled = jax.random.bernoulli(jax.random.key(1), CORRUPTED, (CUES, DIM))
    cues = jnp.where(scrambled, fj.Codebook.random(2, CUES, DIM, kind).vectors, patterns[wanted])
    ends = jax.vmap(lambda cue: fj.solve(model, None, [patterns], None, 300, start=[cue]))(cues)
    return float(np.mean(np.asarray(ends.overlaps[0][jnp.arange(CUES), wanted]) > 0.9))


def main(small=False):
    counts = [20] if small else [10, 20, 30, 40, 50, 60, 80, 100, 130, 160, 200, 250]
    figure, ax = plt.subplots(figsize=(6, 3.5), layout="constrained")
    curves = {}
    for label, (kind, model) in MEMORIES.items():
        curves[label] = {count: recall(model, kind, count) for count in counts}
        ax.plot(np.divide(counts, DIM), list(curves[label].values()), marker=".", label=label)
    ax.set(xlabel="load, patterns / D", ylabel="share recalled")
    ax.legend()
    figure.savefig("noest_memory.png", dpi=90)
    return curves


if __name__ == "__main__":
    print(main(small="--small" in sys.argv))
