"""What can be learnt about a function, or kept from it, without running it."""

from collections.abc import Callable, Mapping
from typing import Any

import equinox as eqx
import jax
from jax.interpreters import partial_eval

from .named import pytree


def arrays_in_use(
    function: Callable[..., Any],
    argument: Any,
    *others: Any,
    constants: Mapping[int, Any] | None = None,
) -> Any:
    """`argument` with a flag for each array: False if the function's result cannot depend on it.

    Args:
        constants: the values of some scalar leaves, by their index in `argument`.
    """
    program = jax.make_jaxpr(function)(argument, *others).jaxpr
    if constants:
        program = _cancel_products_with_zero(program, constants)
    used = iter(partial_eval.dce_jaxpr(program, [True] * len(program.outvars))[1])
    return jax.tree.map(lambda _: next(used), argument)


def _cancel_products_with_zero(program: Any, constants: Mapping[int, Any]) -> Any:
    """A program for data-flow analysis only, in which such a product reads just the zero."""
    known, equations = {id(program.invars[i]): value for i, value in constants.items()}, []
    for equation in program.eqns:
        name, values = equation.primitive.name, [known.get(id(x)) for x in equation.invars]
        if name == "mul" and 0 in values:
            known[id(equation.outvars[0])] = 0
            equation = equation.replace(invars=[equation.invars[values.index(0)]] * 2)
        elif (name, values) in (("log", [1]), ("neg", [0])):
            known[id(equation.outvars[0])] = 0
        elif name in ("convert_element_type", "broadcast_in_dim"):
            known[id(equation.outvars[0])] = values[0]
        equations.append(equation)
    return program.replace(eqns=equations)


@pytree
class Sealed[T]:
    """Any pytree in a form that `jax.jit` takes and returns: its arrays, and the rest held static.

    An array that occurs twice is held once, since `jit` would return two copies of it.
    """

    arrays: list[Any]
    places: tuple[int | None, ...] = eqx.field(static=True)
    others: tuple[Any, ...] = eqx.field(static=True)
    structure: Any = eqx.field(static=True)

    @staticmethod
    def of(tree: T) -> "Sealed[T]":
        leaves, structure = jax.tree.flatten(tree)
        arrays = {id(leaf): leaf for leaf in leaves if eqx.is_array(leaf)}
        place_of = {identity: place for place, identity in enumerate(arrays)}
        places = tuple(place_of.get(id(leaf)) for leaf in leaves)
        others = tuple(leaf if place is None else None for leaf, place in zip(leaves, places))
        return Sealed(list(arrays.values()), places, others, structure)

    def open(self) -> T:
        pairs = zip(self.places, self.others)
        return self.structure.unflatten(o if at is None else self.arrays[at] for at, o in pairs)
