"""How much of each hardware flaw, alone, FOAM and SparseFOAM bear at 0.9 accuracy.

Usage: python examples/hardware_budget.py [--small]
"""

import sys

import matplotlib.pyplot as plt
import pandas as pd

import foamjax as fj

MODELS = {"FOAM": fj.FOAM, "SparseFOAM": fj.SparseFOAM}
FLAWS = {  # The part, the name of its number, and any bounds on that
    "most detuning": (fj.Detuning(), "spread", None),
    "most coupling mismatch": (fj.CouplingMismatch(), "mismatch", None),
    "most spread of lag, rad": (fj.PhaseLag(), "lag_spread", None),
    "longest delay": (fj.Delay(samples=32), "delay", None),
    "least amplitude stiffness": (fj.StuartLandau(1), "stiffness", None),
    "most programming noise": (fj.Crossbar(), "programming_noise", None),
    "most read noise": (fj.Crossbar(), "read_noise", None),
    "most drift exponent": (fj.Crossbar(drift_spread=0.1, age=1e5), "drift", None),
    "most stuck cells": (fj.Crossbar(), "stuck", (0.01, 0.99)),
    "fewest weight bits": (fj.Crossbar(8), "bits", None),
    "fewest output bits": (fj.Crossbar(output_bits=8), "output_bits", None),
    "fewest readout bits": (fj.PhaseReadout(8), "readout_bits", None),
}


def main(small=False):
    task = (
        {"dim": 64, "size": 12, "trials": 50} if small else {"dim": 256, "size": 64, "trials": 300}
    )
    tables = {}
    for flaw, (part, axis, between) in list(FLAWS.items())[: 1 if small else None]:
        models = {name: preset(terms=[part]) for name, preset in MODELS.items()}
        found = fj.capacity(models, **task, axis=axis, between=between, accuracy=0.9, until=40)
        tables[flaw] = found.table.set_index("model")[["capacity", "low", "high"]]
    table = pd.concat(tables).unstack().loc[list(tables)]
    print(table.swaplevel(axis=1).sort_index(axis=1, level=0, sort_remaining=False).round(3))

    limits, low, high = (table[name].clip(1e-3, 64) for name in ("capacity", "low", "high"))
    errors = [[(limits - low)[name], (high - limits)[name]] for name in MODELS]
    ax = limits.plot.barh(xerr=errors, logx=True, xlabel="limit at 0.9 accuracy", figsize=(7, 5))
    ax.invert_yaxis()
    plt.savefig("hardware_budget.png", dpi=90, bbox_inches="tight")
    return table["capacity"].to_dict("index")


if __name__ == "__main__":
    main(small="--small" in sys.argv)
