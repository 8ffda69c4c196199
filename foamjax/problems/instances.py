"""Problems with known answers: drawing them, checking a user's, and marking answers."""

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray

from ..algebra.codebook import Codebook, CodebooksLike, as_codebooks, check_kind
from ..algebra.operations import bind
from ..algebra.planar import Planar
from ..api.queries import convert_starts
from ..dynamics.composition import Composition
from ..dynamics.network import Network
from ..solvers.models import as_solver
from ..support.arrays import AnyArray, as_array, as_inexact, as_key, is_traced, whole_number
from ..support.concrete import require_concrete
from ..support.device import check_memory
from ..support.hyper import NON_NEGATIVE
from ..support.named import Name, Named
from ..support.promotion import use_standard_promotion
from ..support.sharding import replicate_arguments


class Problem(eqx.Module):
    """Queries, the codebooks that they share, and the true indices, which no solver sees.

    Attributes:
        queries: an array, or a mapping of them for a network with several.
        start: by module, a vector or one for each query: a clamped module's value, or where another
            begins.
        codebooks: each factor's candidates, in a sequence or by name.
        indices: the true words' positions.
    """

    queries: Any
    codebooks: Any
    indices: Int[Array, "*batch factors"]
    start: Mapping[Name, Any] | None = None


@use_standard_promotion
@replicate_arguments
def compose(model: Network | None, codebooks: CodebooksLike, indices: ArrayLike) -> Any:
    """The queries that codewords make, as a model composes them. This undoes `factorize`.

    Args:
        model: a network, or None for the plain product.
        codebooks: each factor's `[m, D]` candidates: a sequence, a mapping from names, or an `[R,
            m, D]` array.
        indices: `[..., R]`, a codeword's position in each codebook.

    Returns:
        An array `[..., D]`, or a dict of them if the model names its queries or has several.

    Raises:
        ValueError: if an index is outside its codebook.

    Examples:
        >>> fj.compose(None, [[[1, 1], [1, -1]], [[-1, 1]]], [1, 0]).tolist()
        [-1.0, -1.0]
    """
    books, picks = as_codebooks(codebooks), as_array(indices, "indices")
    if picks.shape[-1:] != (len(books),) or picks.dtype.kind not in "iu":
        raise ValueError(
            f"indices must be integers of shape [..., {len(books)}], not {picks.shape}."
        )
    if not is_traced(picks) and np.any(np.asarray(picks) < 0):
        raise ValueError("indices holds a negative number, as an unusable query's answer does.")
    count = picks.size // len(books)
    check_memory(12 * count * sum(book.dim for book in books), f"Composing {count:,} queries")
    words = [as_inexact(book[picks[..., i]], "codebooks") for i, book in enumerate(books)]
    network = None if model is None else as_solver(model).network
    if network is None:
        return bind(*words)
    composition = network.composition(books.names, tuple(book.dim for book in books))
    if not composition.explanations:
        raise ValueError(
            "No term of the model says how codewords compose. Give one a compose method."
        )
    return _composed(composition, words)


@eqx.filter_jit
def _composed(composition: Composition, words: Sequence[Array]) -> Any:
    rows = [Planar.of(each.reshape(-1, each.shape[-1])) for each in words]
    composed = jax.vmap(lambda row: Named.of(composition.compose(row)))(rows)
    queries = composed.map(
        lambda each: each.array().reshape(*words[0].shape[:-1], each.re.shape[-1])
    )
    return queries.values[0] if queries.names == (0,) else OrderedDict(queries.items())


def poses_plain_products(network: Network | None, factors: int, dim: int) -> bool:
    """Whether a model's random problems are one unnamed product of unnamed codebooks."""
    if network is None:
        return True
    composition = network.composition_for(factors, dim)
    queries = [each.query for each in composition.explanations]
    plain = composition.is_plain and queries == [0] or not (queries or composition.clamped)
    return plain and composition.names == tuple(range(factors))


@use_standard_promotion
def random_problem(
    key: PRNGKeyArray | int,
    dim: int,
    size: int | Sequence[int],
    factors: int | None = None,
    *,
    queries: int | None = None,
    kind: str | int = "phasor",
    noise: ArrayLike = 0.0,
    model: Network | None = None,
) -> Problem:
    """Draws independent codebooks, and products of one word from each.

    Args:
        key: a key or an integer seed.
        dim: D, the length of the vectors.
        size: m, or one size per factor.
        factors: R, 2 by default.
        queries: the batch size, or None for one query.
        kind: of codeword: `"phasor"`, `"bipolar"`, `"gaussian"`, or a number of phase states.
        noise: the RMS of normal noise added to each query, whose own RMS is 1.
        model: a network that composes the words in its own way. The codebooks then take its
            modules' names and dimensions, and its clamped modules get their true words.

    Returns:
        The queries, the codebooks and the true indices.

    Raises:
        ValueError: if a size is not a whole number, or the problem would not fit in memory.

    Examples:
        >>> problem = fj.random_problem(0, dim=128, size=8, queries=5)
        >>> problem.queries.shape, problem.indices.shape
        ((5, 128), (5, 2))
    """
    require_concrete("random_problem", dim=dim, size=size, factors=factors, queries=queries)
    sizes = list(size) if isinstance(size, Sequence | np.ndarray) else None
    factors = whole_number(len(sizes or (0, 0)) if factors is None else factors, "factors")
    if sizes is not None and len(sizes) != factors:
        raise ValueError(f"size has {len(sizes)} entries, but factors is {factors}.")
    batch = () if queries is None else (whole_number(queries, "queries"),)
    dim = whole_number(dim, "dim")
    check_memory(16 * dim * factors, f"A problem with factors={factors:,} and dim={dim:,}")
    sizes = tuple(whole_number(each, "size") for each in sizes or [size] * factors)
    check_memory(16 * dim * (sum(sizes) + 2 * sum(batch)), "This problem")
    noise = NON_NEGATIVE.check(noise, "noise")
    added = noise if is_traced(noise) or np.asarray(noise) else None
    key, kind = as_key(key), check_kind(kind)
    network = None if model is None else as_solver(model).network
    if network is None or poses_plain_products(network, factors, dim):
        return draw(key, dim, sizes, np.array(sizes), batch, kind, added)
    composition = network.composition_for(factors, dim)
    element_count = sum(d * (m + sum(batch)) for m, d in zip(sizes, composition.dims))
    check_memory(16 * element_count, "This problem")
    return _draw_composed(key, composition, sizes, batch, kind, added)


@eqx.filter_jit
def _draw_composed(
    key: PRNGKeyArray,
    composition: Composition,
    sizes: tuple[int, ...],
    batch: tuple[int, ...],
    kind: str | int,
    noise: ArrayLike | None,
) -> Problem:
    """From the same words and indices as `draw` gives."""
    keys, names = jax.random.split(key, 2 + len(sizes)), composition.names
    shapes = zip(keys[2:], sizes, composition.dims)
    books = [jnp.asarray(Codebook.random(*shape, kind).vectors) for shape in shapes]
    indices = jax.random.randint(keys[0], (*batch, len(books)), 0, np.array(sizes), jnp.int32)
    words = [book[indices[..., factor]] for factor, book in enumerate(books)]
    queries = _composed(composition, words) if composition.explanations else bind(*words)
    if noise is not None:
        clean, layout = jax.tree.flatten(queries)
        noisy = (
            each
            + noise
            * jnp.sqrt(jnp.mean(abs(each) ** 2))
            * jax.random.normal(own, each.shape, each.dtype)
            for each, own in zip(clean, jax.random.split(keys[1], len(clean)))
        )
        queries = jax.tree.unflatten(layout, noisy)
    start = {names[place]: words[place] for place in composition.clamped}
    return Problem(queries, OrderedDict(zip(names, books)), indices, start or None)


@eqx.filter_jit
def draw(
    key: PRNGKeyArray,
    dim: int,
    rows: tuple[int, ...],
    sizes: Int[ArrayLike, " factors"],
    batch: tuple[int, ...],
    kind: str | int,
    noise: ArrayLike | None,
) -> Problem:
    """A problem whose codebooks are padded with zeros to `rows`, which changes no draw."""
    keys = jax.random.split(key, 2 + len(rows))
    longest = max(rows)

    def words(key: PRNGKeyArray, size: Array, length: int = longest) -> Array:
        vectors = jnp.asarray(Codebook.random(key, length, dim, kind).vectors)
        return vectors * (jnp.arange(length) < size)[:, None]

    if min(rows) == longest:  # One draw for all compiles quicker.
        books = tuple(jax.vmap(words)(keys[2:], jnp.asarray(sizes)))
    else:
        books = tuple(map(words, keys[2:], jnp.asarray(sizes), rows))
    indices = jax.random.randint(keys[0], (*batch, len(books)), 0, sizes, jnp.int32)
    queries = bind(*(book[indices[..., factor]] for factor, book in enumerate(books)))
    if noise is not None:
        queries += noise * jax.random.normal(keys[1], queries.shape, queries.dtype)
    return Problem(queries, books, indices)


@dataclass(frozen=True)
class Drawn:
    """A generator's problem, checked. Queries and starts have a row for each trial."""

    queries: Named[Array]
    books: Named[Codebook]
    truth: Int[AnyArray, "count factors"]
    starts: dict[int, Array]

    @staticmethod
    def of(problem: Problem, count: int) -> "Drawn":
        if not isinstance(problem, Problem):
            raise ValueError(
                f"problem must return a foamjax.Problem, not {type(problem).__name__}."
            )
        given = problem.queries if isinstance(problem.queries, Mapping) else {0: problem.queries}
        queries = Named.of(given).map(lambda each: as_inexact(each, "queries"))
        books, truth = as_codebooks(problem.codebooks), as_array(problem.indices, "indices")
        if truth.shape != (count, len(books)) or any(q.shape[:-1] != (count,) for q in queries):
            raise ValueError(
                f"problem must give queries of shape ({count}, D) and indices of shape "
                f"{(count, len(books))}, not {[q.shape for q in queries]} and {truth.shape}."
            )
        starts = {}
        for place, each in convert_starts(problem.start, books).items():
            if each.shape[:-1] not in ((), (count,)):
                raise ValueError(f"problem must give one start or {count}, not {each.shape}.")
            starts[place] = jnp.broadcast_to(as_inexact(each, "start"), (count, each.shape[-1]))
        return Drawn(queries, books, truth, starts)

    def trial(self, number: Any) -> tuple[dict[Name, Array], dict[Name, Array]]:
        """One trial's queries and starts, as `solve` takes them."""
        starts = {self.books.names[place]: rows[number] for place, rows in self.starts.items()}
        return {name: rows[number] for name, rows in self.queries.items()}, starts


def count_right(
    found: Int[AnyArray, "*batch factors"], truth: AnyArray, labels: tuple[int, ...]
) -> Int[AnyArray, "*batch"]:
    """How many factors are right. Those with the same label may come in any order."""
    shared = np.equal.outer(labels, labels)
    matches = (shared & (truth[..., None] == found[..., None, :])).sum(-1)
    occurrence = (np.tril(shared) & (truth[..., None] == truth[..., None, :])).sum(-1)
    return (occurrence <= matches).sum(-1)
