"""Tracks a moving point in a noisy residue code, starting each frame from the last one's answer.

Usage: python examples/tracking.py [--small]
"""

import sys

import jax
import matplotlib.pyplot as plt
import numpy as np

import foamjax as fj

DIM, MODULI, PHASE_NOISE = 2048, (9, 11), 0.7
X, Y = (fj.Residue(seed, DIM, MODULI) for seed in (0, 1))
CODEBOOKS = [*X.codebooks(), *Y.codebooks()]


def main(small=False):
    time = np.arange(10 if small else 600) * 2 * np.pi / 600
    path = np.round([50 + 35 * np.sin(time), 50 + 18 * np.sin(2 * time)]).T
    noise = PHASE_NOISE * jax.random.normal(jax.random.key(2), (len(path), DIM))
    queries = fj.bind(X(path[:, 0]), Y(path[:, 1]), fj.from_phases(noise))
    search = fj.Factorizer(CODEBOOKS, model=fj.Resonator())
    frames = [search(queries[0])]
    for query in queries[1:]:
        words = [book[index] for book, index in zip(CODEBOOKS, frames[-1].indices)]
        frames.append(search(query, start=words))
    warm, cold = [frame.steps for frame in frames], search(queries).steps
    track = np.array(
        [[X.combine(frame.indices[:2]), Y.combine(frame.indices[2:])] for frame in frames]
    )

    figure, (left, right) = plt.subplots(1, 2, figsize=(9, 3.5), layout="constrained")
    left.plot(*path.T, color="grey", label="true")
    left.plot(*track.T, ".", markersize=4, label="tracked")
    right.hist([cold, warm], label=["cold", "warm"], log=True)
    left.set(xlabel="x", ylabel="y")
    right.set(xlabel="sweeps to a verified answer", ylabel="frames")
    left.legend()
    right.legend()
    figure.savefig("tracking.png", dpi=90)
    on_track = float(np.mean((track == path).all(1) & [frame.solved for frame in frames]))
    return {
        "warm steps": float(np.mean(warm)),
        "cold steps": float(np.mean(cold)),
        "on track": on_track,
    }


if __name__ == "__main__":
    print(main(small="--small" in sys.argv))
