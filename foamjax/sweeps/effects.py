"""Which of a model's parameters can change a trial, read from the program that JAX traces."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import equinox as eqx
import jax

from ..dynamics.network import Network
from ..solvers.models import as_solver
from ..support.tracing import arrays_in_use
from .grid import Point
from .probes import Trial, draw_for_probe


def leaves_in_use(network: Network, trial: Trial, is_fixed: Iterable[bool] = ()) -> Any:
    """The network with a flag for each leaf: False if a step cannot depend on it.

    Args:
        is_fixed: for each array leaf, whether it keeps its value. A fixed 0 cancels a product.
    """
    arrays, rest = eqx.partition(network.with_whole_steps(), eqx.is_array)
    pairs = enumerate(zip(jax.tree.leaves(arrays), is_fixed))
    constants = {i: leaf.item() for i, (leaf, fixed) in pairs if fixed and leaf.shape == ()}
    step = lambda arrays, trial: trial.step(eqx.combine(arrays, rest), jax.numpy.int32(0))  # noqa: E731
    used = iter(jax.tree.leaves(arrays_in_use(step, arrays, trial, constants=constants)))
    return jax.tree.map(lambda leaf: next(used) if eqx.is_array(leaf) else True, network)


def check_effects(points: Sequence[Point], searches: bool, queries: int) -> None:
    """Refuses a model's swept parameter if all of its values would run the same trials."""
    by_label = defaultdict(list)
    for point in points:
        by_label[point.label].append(point)
    for label, own in by_label.items():
        for name in own[0].values.keys() - own[0].problem_values.keys():
            lines = defaultdict(list)
            for point in own:
                others = (value for other, value in point.values.items() if other != name)
                lines[point.factors, *others].append(point)
            swept = len({point.values[name] for point in own}) > 1
            if swept and not any(_varies(line, searches, queries) for line in lines.values()):
                raise ValueError(
                    f"parameters: {name!r} has no effect on {label} here. Another setting may "
                    "override it or multiply it by zero, as age=1 does a drift, or it may be the "
                    "search's, which only scoring='verified' runs."
                )


def _varies(line: Sequence[Point], searches: bool, queries: int) -> bool:
    first, *others = jax.device_get(list({id(point.model): point.model for point in line}.values()))
    if not all(as_solver(each).has_dynamics for each in (first, *others)):
        return not eqx.tree_equal(first, *others)
    if searches and not eqx.tree_equal(*(each.search for each in (first, *others))):
        return True
    first, *others = (_without_search(each) for each in (first, *others))
    if any(jax.tree.structure(other) != jax.tree.structure(first) for other in others):
        return True
    point = line[0]
    draw = lambda: Trial.of(draw_for_probe(point.generator, point.shape, queries))  # noqa: E731
    leaves = (jax.tree.leaves(eqx.filter(each, eqx.is_array)) for each in (first, *others))
    is_fixed = [bool(eqx.tree_equal(*values)) for values in zip(*leaves)]
    used = leaves_in_use(first, jax.eval_shape(draw) if point.is_random else draw(), is_fixed)
    return not eqx.tree_equal(*(eqx.filter(each, used) for each in (first, *others)))


def _without_search(network: Network) -> Network:
    return eqx.tree_at(lambda n: n.search, network, None, is_leaf=lambda x: x is None)
