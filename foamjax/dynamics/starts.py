"""Where a trial starts."""

from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from ..algebra.planar import Planar, cis, in_stacks, total
from .circuit import AbstractDynamics, Circuit

_JITTER = 0.3 * 3**0.5
"""Half the width of a uniform jitter whose standard deviation is 0.3 rad."""


def starting_vectors(
    circuit: Circuit,
    dynamics: AbstractDynamics,
    key: PRNGKeyArray,
    random: Bool[Array, ""] | bool,
    given: Mapping[int, Planar],
    restart: Bool[Array, ""] | bool,
) -> tuple[Planar, ...]:
    """Each module's given vector, or its codewords summed with equal or else random weights.
    A `restart` keeps only what is given to clamped modules.

    Two symmetries would last for ever, and are broken. Modules that start alike and move at once
    get random weights, all but the first. Real states are equilibria of the phase equation, so
    coupled oscillators start a little off them.
    """
    longest = max(len(words.power) for words in circuit.words)
    # Word by word, so that padding a codebook leaves its words' draws as they are.
    offset = dynamics.has_phases * max(circuit.dims)
    draws = jax.random.uniform(key, (offset + longest, len(circuit.names))).T
    weighted = jnp.asarray(random if dynamics.in_turn else random | _ties(circuit))
    # The power lets a fifth of the words dominate, so that restarts differ from each other.
    weights = Planar(jnp.where(weighted[..., None], draws[:, offset:] ** 8, 1))

    def start(index: int) -> Planar:
        if index in given and (restart is False or circuit.module(index).clamped):
            return given[index]
        memory = circuit.memory(index)
        drawn = memory.operand.recombine(weights[index, : len(memory.words.power)], key)
        if index not in given:
            return drawn
        return Planar.stack([given[index], drawn])[jnp.asarray(restart, jnp.int32)]

    vectors = tuple(map(start, range(len(circuit.names))))
    if not dynamics.has_phases:
        return vectors
    angles = [
        _JITTER * (2 * draws[index, :dim] - 1) * _is_coupled(circuit, index)
        for index, dim in enumerate(circuit.dims)
    ]
    # A loop compiles once for all the modules.
    each_row = lambda *rows: lax.map(lambda row: _off_the_real_axis(*row), rows)  # noqa: E731
    return tuple(in_stacks(each_row, vectors, angles))


def _is_coupled(circuit: Circuit, index: int) -> bool:
    terms = circuit.terms_on(index, "input") + circuit.terms_on(index, "field")
    return bool(terms) and not circuit.module(index).clamped


def _off_the_real_axis(vector: Planar, angles: Float[Array, " dim"]) -> Planar:
    is_real = total(vector.imag**2 - 1e-8 * vector.re**2) <= 0
    return vector.unit_modulus() * cis(angles * is_real)


def _ties(circuit: Circuit) -> Bool[Array, " modules"]:
    """Whether each module's superposition equals an earlier one's."""
    sums = jnp.stack([words.vectors.bundle().re[: min(circuit.dims)] for words in circuit.words])
    alike = total((sums[:, None] - sums) ** 2 - 1e-8 * sums**2) <= 0
    return jnp.tril(alike, -1).any(-1)
