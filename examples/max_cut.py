"""An oscillator Ising machine for max-cut: neighbours repel, and locking drives phases to 0 or π.

Usage: python examples/max_cut.py [GSET_FILE] [--small]. Without a file, it cuts a random graph.
"""

import sys

import jax
import matplotlib.pyplot as plt
import numpy as np
from scipy import sparse

import foamjax as fj


def ising_machine(weights, steps):
    # On this scale, the mean oscillator feels a field of about 1.
    coupling = -weights / np.sqrt(weights.power(2).sum(1).mean())
    step = min(0.3, 1.2 / abs(coupling).sum(1).max())
    duration = step * steps
    terms = [
        fj.CouplingMatrix(
            coupling.toarray() if weights.nnz > weights.shape[0] ** 2 / 200 else coupling
        ),
        fj.InjectionLocking(fj.Linear(0.2, 0.7, duration), states=2),
        fj.PhaseNoise(fj.Linear(0.9, 0.2, duration)),
    ]
    return fj.Network(terms, fj.Oscillate(step))


def anneal(weights, steps, replicas):
    """Each replica's spins at 100 times."""
    model = ising_machine(weights, steps)

    def replica(key):
        start = fj.from_phases(2 * np.pi * jax.random.uniform(key, weights.shape[:1]))
        options = {"start": [start], "record": "vectors", "record_every": steps // 100}
        return fj.solve(model, None, None, key, steps, **options).recording[0].real > 0

    return 2 * np.asarray(jax.vmap(replica)(jax.random.split(jax.random.key(0), replicas))) - 1


def main(small=False):
    files = (
        [word for word in sys.argv[1:] if not word.startswith("--")]
        if __name__ == "__main__"
        else []
    )
    edges = sparse.triu(sparse.random_array((200, 200), density=0.05, rng=0) > 0, 1).astype(float)
    weights = fj.read_gset(files[0]) if files else sparse.csr_array(edges + edges.T)
    spins = anneal(weights, *((500, 2) if small else (20000, 32)))
    cuts = np.array([(weights.sum() - np.sum(s @ weights * s, 1)) / 4 for s in spins])

    figure, ax = plt.subplots(figsize=(6, 3.5), layout="constrained")
    ax.plot(cuts.T, color="C0", alpha=0.2)
    ax.set(xlabel="% of the anneal", ylabel="cut", title=f"best cut: {cuts.max():g}")
    figure.savefig("max_cut.png", dpi=90)
    return {"cut": float(cuts.max()), "total weight": float(weights.sum() / 2)}


if __name__ == "__main__":
    try:
        print(main(small="--small" in sys.argv))
    except (OSError, ValueError) as error:
        sys.exit(str(error))
