"""Joining the tables of several sweeps, without pooling trials of different meanings."""

import hashlib
import itertools
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from .statistics import coordinates

_BUDGET = ("max_steps", "until", "check_every")
_DRAW_SETTINGS = ("queries_per_codebook", "x64", "jax_threefry_partitionable")
"""With the seed, these determine a trial's problem."""


@dataclass(frozen=True, eq=False)
class Source:
    """The trials of one call or store.

    Attributes:
        settings: a store's settings, or none for a table of unknown origin.
        digests: of the generator's and each model's description.
    """

    table: pd.DataFrame
    settings: dict[str, Any]
    digests: dict[str, str]

    @staticmethod
    def build(
        table: pd.DataFrame, settings: Mapping[str, Any], models: Mapping[str, Any]
    ) -> "Source":
        described = {"problem": settings.get("problem")} if settings else {}
        described |= {f"model {name!r}": each for name, each in models.items()}
        digests = {
            name: hashlib.sha256(json.dumps(each, sort_keys=True).encode()).hexdigest()
            for name, each in described.items()
        }
        names = ("seed", *_BUDGET, *_DRAW_SETTINGS)
        return Source(table, {name: settings.get(name) for name in names if settings}, digests)


def join_sources(sources: Sequence[Source]) -> pd.DataFrame:
    """At a point that several sources share, different budgets become columns, different seeds
    are pooled, and repeated trials count once."""
    if not sources:
        raise ValueError("sweeps is empty. Pass one or more results of sweep.")
    table = pd.concat([source.table for source in sources], keys=range(len(sources)))
    source_index = table.index.get_level_values(0).to_numpy()
    table = table.reset_index(drop=True)

    def get_setting(name: str) -> Any:
        return pd.Series([source.settings.get(name) for source in sources]).iloc[source_index]

    def number_points() -> Any:
        return table.groupby(coordinates(table), dropna=False, sort=False).ngroup().to_numpy()

    for name in _BUDGET:
        if get_setting(name).groupby(number_points()).nunique(dropna=False).max() > 1:
            table.insert(table.columns.get_loc("scoring"), name, get_setting(name).to_numpy())  # type: ignore
    points = number_points()
    for indices in pd.Series(source_index).groupby(points).agg(frozenset).unique():
        for first, second in itertools.combinations(sorted(indices), 2):
            _check_poolable(sources[first], sources[second])
    # A table of unknown origin is taken to have a seed of its own.
    seeds = [source.settings.get("seed", -1 - index) for index, source in enumerate(sources)]
    seed = pd.Series(pd.factorize(pd.Series(seeds, dtype=object))[0][source_index])
    seed_rank = seed.groupby(points).rank(method="dense").astype(int) - 1
    for name in ("trial", "codebook"):
        table[name] += seed_rank * (table[name].max() + 1)
    is_repeated = pd.DataFrame({"point": points, "trial": table["trial"]}).duplicated()
    return table[~is_repeated].reset_index(drop=True)  # type: ignore


def _check_poolable(first: Source, second: Source) -> None:
    shared = sorted(first.digests.keys() & second.digests.keys())
    if name := next((n for n in shared if first.digests[n] != second.digests[n]), None):
        raise ValueError(
            f"Two sweeps share a grid point, but differ in the {name}. Give their models different "
            "labels, as in sweep({'label': model}, ...)."
        )
    if first.settings and first.settings["seed"] == second.settings.get("seed"):
        for name in _DRAW_SETTINGS:
            if first.settings[name] != second.settings[name]:
                raise ValueError(
                    f"Two sweeps share a grid point and a seed, but have {name}="
                    f"{first.settings[name]} and {second.settings[name]}. Use different seeds."
                )
