"""The measurements of Kymn's section 3.2, and the regime that they point to."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ..algebra.codebook import CodebooksLike, as_codebooks
from ..dynamics.network import Network
from ..support.aliases import QueryLike
from ..support.arrays import whole_number
from ..support.concrete import run_on_host
from ..support.console import printable
from ..support.named import Named
from .solution import Snapshot
from .solve import solve

MAX_RECORDINGS = 5000
_AT_REST = 0.995
_ABOVE_THE_REST = 1.5


class Regime(StrEnum):
    """How a trial behaves in the long run, as `diagnose` classes it."""

    STABLE = "stable"
    """Every module comes to rest, with one codeword well ahead."""
    BENIGN = "benign unstable"
    """States drift, but each module's leading codeword stays the same and well ahead."""
    CATASTROPHIC = "catastrophic unstable"
    """No codeword holds a clear lead."""


@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics:
    """A trial over time. Each measurement is looked up by a module's name or position.

    Attributes:
        t: the times recorded.
        overlaps: the normalised |overlap| with each codeword.
        rival: the most that any codeword overlaps with the state, once the part along the codeword
            that leads at the end is taken out. A smooth code's neighbours are no rivals.
        energy: Noest's −½ z†Wz, over D², with Eq. 4's weights.
        phase_difference: the mean |Δφ| between recordings, less any rotation of the whole module.
        correlation: |⟨z(t), z(t′)⟩| between all pairs of times, normalised.
    """

    t: Float[np.ndarray, " time"]
    overlaps: Named[Float[np.ndarray, "time size"]]
    rival: Named[Float[np.ndarray, " time"]]
    energy: Named[Float[np.ndarray, " time"]]
    phase_difference: Named[Float[np.ndarray, " time-1"]]
    correlation: Named[Float[np.ndarray, "time time"]]

    @property
    def regime(self) -> Regime:
        """Judged from the last quarter of the trial, without the true answer."""
        late = len(self.t) * 3 // 4
        for overlaps, rival in zip(self.overlaps, self.rival):
            leader, rival = overlaps[late:, overlaps[-1].argmax()], rival[late:]
            if np.any(leader < rival) or not leader.mean() > _ABOVE_THE_REST * rival.mean():
                return Regime.CATASTROPHIC
        resting = all(correlation[late, -1] > _AT_REST for correlation in self.correlation)
        return Regime.STABLE if resting else Regime.BENIGN

    @printable
    def __repr__(self) -> str:
        return f"Diagnostics of {len(self.t)} times to t = {self.t[-1]:g}: {self.regime}"


def noest_energy(snapshot: Snapshot) -> Named[Array]:
    energies = []
    for words, state in zip(snapshot.circuit.words, snapshot.state.values):
        diagonal = words.weighted_power(state.power())
        normalizer = 2 * float(len(state.re)) ** 2  # As an integer, it would overflow int32.
        energies.append(jnp.sum(diagonal - words.score(state).power()) / normalizer)
    return Named(snapshot.names, tuple(energies))


@run_on_host
def diagnose(
    model: Network,
    query: QueryLike,
    codebooks: CodebooksLike,
    key: PRNGKeyArray | int | None = None,
    max_steps: int = 100,
    **options: Any,
) -> Diagnostics:
    """Runs one trial, and measures its overlaps, energy and motion over time.

    Args:
        model: a network.
        query: one vector `[D]`.
        codebooks: each factor's `[m, D]` candidates: a sequence, a mapping from names, or an `[R,
            m, D]` array.
        key: a JAX key or an integer seed, for all that is random. Without one, results repeat.
        max_steps: how many steps to take.
        **options: others of `solve`, such as `start` and `record_every`.

    Returns:
        The measurements, which `foamjax.plot` draws.

    Raises:
        ValueError: if it would take over 5,000 recordings.

    Examples:
        >>> problem = fj.random_problem(0, dim=128, size=8)
        >>> trial = fj.diagnose(fj.FOAM(), problem.queries, problem.codebooks, max_steps=20)
        >>> trial.overlaps[0].shape
        (21, 8)
    """
    every = whole_number(options.get("record_every", 1), "record_every")
    if not 4 <= whole_number(max_steps, "max_steps") // every <= MAX_RECORDINGS:
        raise ValueError(f"max_steps / record_every must lie between 4 and {MAX_RECORDINGS}.")
    record = ("t", "overlaps", noest_energy, "vectors")
    solution = solve(model, query, codebooks, key, max_steps, record=record, **options)
    if not solution.usable:
        raise ValueError("query is all zero or not finite, so there is nothing to diagnose.")
    t, overlaps, energy, vectors = solution.recording
    # Without codebooks, each module has one word.
    words = [v[:1] for v in vectors] if codebooks is None else as_codebooks(codebooks)

    def each(function: Any, arrays: Named[Array]) -> Named[np.ndarray]:
        return Named(arrays.names, tuple(function(np.asarray(array)) for array in arrays))

    return Diagnostics(
        np.asarray(t),
        each(np.asarray, overlaps),
        Named(vectors.names, tuple(map(_rival, words, vectors, overlaps))),
        each(np.asarray, energy),
        each(_phase_difference, vectors),
        each(_correlation, vectors),
    )


def _rival(book: Any, vectors: Array, overlaps: Array) -> np.ndarray:
    words, states = _units(np.asarray(book[:], complex)), _units(np.asarray(vectors))
    leader = words[np.argmax(overlaps[-1])]
    rest = states - np.outer(states @ leader.conj(), leader)
    return np.abs(rest @ words.conj().T).max(1)


def _units(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-30)


def _phase_difference(vectors: np.ndarray) -> np.ndarray:
    change = vectors[1:] * vectors[:-1].conj()
    return np.abs(np.angle(change * change.sum(1, keepdims=True).conj())).mean(1)


def _correlation(vectors: np.ndarray) -> np.ndarray:
    units = _units(vectors)
    return np.abs(units @ units.conj().T)
