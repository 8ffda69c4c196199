"""Factorizes a ⊙ b and a ⊙ c together, at loads where each alone mostly fails.

Usage: python examples/shared_factor.py [--small]
"""

import sys

import foamjax as fj

DIM = 512
ALONE = fj.FOAM()
TOGETHER = fj.Network(
    [
        fj.Binding(["a", "b"], query="first"),
        fj.Binding(["a", "c"], query="second"),
    ],
    fj.Oscillate(0.7),
)


def main(small=False):
    sizes, trials = ([900], 50) if small else (range(500, 901, 100), 200)
    options = {"trials": trials, "max_steps": 200, "scoring": "verified"}
    alone = fj.sweep({"one query alone": ALONE}, DIM, sizes, **options)
    together = fj.sweep({"both together": TOGETHER}, DIM, sizes, 3, **options)
    both = fj.Sweep.join([alone, together])
    fj.plot.accuracy(both).figure.savefig("shared_factor.png", dpi=90)
    return both.summary.pivot(index="size", columns="model", values="accuracy").to_dict()


if __name__ == "__main__":
    print(main(small="--small" in sys.argv))
