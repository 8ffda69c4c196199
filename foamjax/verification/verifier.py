"""Verifying a candidate against all of a problem instance's queries, however they are composed.

Each query is tested alone, on its own factors, and a candidate has the status of its worst test.
So one query that fits cannot compensate for another that does not.
"""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from ..algebra.operations import standardize
from ..algebra.packing import Words
from ..algebra.planar import TINY, Planar
from ..dynamics.composition import Composition, Explanation
from ..dynamics.maps import AbstractMap
from ..support.arrays import is_traced
from ..support.device import profile
from ..support.loops import while_loop
from ..support.named import Name, Named, pytree
from ..support.staging import get_namespace, to_host
from ..support.tracing import Sealed
from .codes import Code, ComposedCode, Indices, ProductCode, stack_padded
from .coherence import Coherence, measure_coherence
from .criteria import apply_criteria
from .fit import Candidate, Fit, compute_fit
from .substitutions import apply_substitution, compute_substitutions

Coherences = tuple[Coherence, ...]
"""One for each `Explanation`."""
Gains = Float[Array, "factors codewords"]
"""How much more of the queries each substitution explains, or −∞ if it is no competitor."""


@pytree
class ProblemInstance:
    """One trial's queries and starts at unit RMS, or a batch of those along a first axis.

    Attributes:
        starts: by module index, the values of clamped modules and any starts of the others.
    """

    queries: Named[Planar]
    starts: dict[int, Planar]


@eqx.filter_jit
def _map_codewords(vectors: Planar, linear_map: AbstractMap | None) -> Words:
    mapped = vectors if linear_map is None else standardize(jax.vmap(linear_map.forward)(vectors))
    return Words(mapped)


def _get_maps(explanation: Explanation) -> Sequence[AbstractMap | None]:
    return explanation.maps or [None] * len(explanation.members)


@pytree
class _QueryCode:
    """The code of one `Explanation` of one query.

    Attributes:
        codebooks: its members'. Those of a product are already mapped, and a clamped module's
            first codeword is a placeholder for its value.
        explanation: None for a plain product, which needs nothing more.
        source: for each member, the first one that has the same codebook.
    """

    codebooks: tuple[Words, ...]
    explanation: Sealed[Explanation] | None
    query: Name = eqx.field(static=True)
    members: tuple[int, ...] = eqx.field(static=True)
    source: tuple[int, ...] = eqx.field(static=True)
    is_elementwise: bool = eqx.field(static=True)

    @staticmethod
    def build(
        explanation: Explanation, codebooks: Sequence[Words], clamped: tuple[int, ...]
    ) -> "_QueryCode":
        def map_codebook(member: int, linear_map: AbstractMap | None) -> Words:
            codebook = codebooks[member]
            if member in clamped:
                return _map_codewords(codebook.vectors[:1], linear_map)
            return codebook if linear_map is None else _map_codewords(codebook.vectors, linear_map)

        own = tuple(map(map_codebook, explanation.members, _get_maps(explanation)))
        sealed = None if explanation.is_plain else Sealed.of(explanation)
        source = tuple([*map(id, own)].index(id(each)) for each in own)
        is_elementwise = explanation.maps is not None
        return _QueryCode(
            own, sealed, explanation.query, explanation.members, source, is_elementwise
        )

    def get_code(self, clamped_values: dict[int, Planar]) -> Code:
        """A clamped module's value becomes a codebook of one codeword."""
        explanation = self.explanation and self.explanation.open()
        maps = _get_maps(explanation) if explanation else [None] * len(self.members)
        codebooks = tuple(
            _map_codewords(clamped_values[member][None], linear_map)
            if member in clamped_values
            else codebook
            for member, codebook, linear_map in zip(self.members, self.codebooks, maps)
        )
        if explanation is None or self.is_elementwise:
            return ProductCode(codebooks)
        return ComposedCode(
            codebooks, lambda codewords: explanation.compose(dict(zip(self.members, codewords)))
        )

    def measure_coherence(self, sizes: tuple[int, ...]) -> Coherence:
        codebooks = [self.codebooks[first] for first in self.source]
        own_sizes = [min(sizes[m], len(each.power)) for m, each in zip(self.members, codebooks)]

        def compose(rows: Sequence[Any]) -> Any:
            return get_namespace(*rows).asarray(_compose_rows(self.explanation, rows))

        with jax.default_matmul_precision(None if profile().is_cpu else "highest"):
            return measure_coherence(codebooks, own_sizes, None if self.is_elementwise else compose)


_measure_on_device = jax.jit(_QueryCode.measure_coherence, static_argnums=1)


@jax.jit
def _compose_rows(sealed: Sealed[Explanation], rows: Sequence[Array]) -> Array:
    explanation = sealed.open()
    codewords = dict(zip(explanation.members, map(Planar.of, rows)))
    return jax.vmap(lambda each: explanation.compose(each))(codewords).array()


@pytree
class Verifier:
    """Codebooks at full precision, with the way that they compose into each query.

    Attributes:
        clamped: by module index, the codebooks of the modules whose values are given.
        sizes: the rows of each codebook, padding included.
    """

    codes: tuple[_QueryCode, ...]
    clamped: dict[int, Words]
    sizes: tuple[int, ...] = eqx.field(static=True)

    @staticmethod
    def build(composition: Composition, codebooks: Sequence[Words]) -> "Verifier":
        clamped = composition.clamped
        codes = tuple(_QueryCode.build(e, codebooks, clamped) for e in composition.explanations)
        sizes = tuple(len(each.power) for each in codebooks)
        return Verifier(codes, {module: codebooks[module] for module in clamped}, sizes)

    def measure_coherences(self, sizes: tuple[int, ...]) -> Coherences:
        """`sizes` are those without padding. Concrete codebooks on a CPU are measured by NumPy,
        which finishes sooner than XLA would compile the same code."""
        if profile().is_cpu and not is_traced(self):
            return tuple(to_host(code).measure_coherence(sizes) for code in self.codes)
        return tuple(_measure_on_device(code, sizes) for code in self.codes)

    def _iterate_codes(
        self, instance: ProblemInstance, indices: Indices
    ) -> Iterator[tuple[Code, Planar, Indices]]:
        """Each explanation's code, its query, and the candidate's indices into that code."""
        values = {module: instance.starts[module] for module in self.clamped}
        for code in self.codes:
            own = indices if self._has_all_factors(code) else indices[np.array(code.members)]
            if values:
                own = jnp.where(np.array([member in values for member in code.members]), 0, own)
            yield code.get_code(values), instance.queries[code.query], own

    def _has_all_factors(self, code: _QueryCode) -> bool:
        return code.members == tuple(range(len(self.sizes)))

    def set_clamped_indices(self, instance: ProblemInstance, indices: Indices) -> Indices:
        """Gives each clamped module the codeword that is nearest to its value."""
        for module, codebook in self.clamped.items():
            nearest = codebook.overlaps(instance.starts[module]).argmax().astype(indices.dtype)
            indices = indices.at[module].set(nearest)
        return indices

    def compute_fits(self, instance: ProblemInstance, indices: Indices) -> list[Fit]:
        return [compute_fit(*each) for each in self._iterate_codes(instance, indices)]

    def prefilter(self, instance: ProblemInstance, indices: Indices) -> Candidate:
        """Evaluates a combination without its competitors. Only an exact one is verified here."""
        candidates = [fit.candidate for fit in self.compute_fits(instance, indices)]
        return _combine_candidates(self.set_clamped_indices(instance, indices), candidates)

    def compute_gains(self, instance: ProblemInstance, indices: Indices) -> Gains:
        return self._average_gains(
            [
                compute_substitutions(code, query, compute_fit(code, query, own)).gains
                for code, query, own in self._iterate_codes(instance, indices)
            ]
        )

    def _average_gains(self, gains: Sequence[Gains]) -> Gains:
        """The mean over the queries, in which those without a factor gain nothing from it."""
        if len(gains) == 1 and self._has_all_factors(self.codes[0]):
            return gains[0]
        rows = []
        for factor, size in enumerate(self.sizes):
            own = [
                each[code.members.index(factor), :size]
                for code, each in zip(self.codes, gains)
                if factor in code.members
            ]
            stacked = stack_padded([jnp.full(size, -jnp.inf), *own], -jnp.inf)
            is_competitor = stacked > -jnp.inf
            mean = stacked.sum(0, where=is_competitor) / len(gains)
            rows.append(jnp.where(is_competitor.any(0), mean, -jnp.inf))
        return stack_padded(rows, -jnp.inf)

    def score_factor(
        self, instance: ProblemInstance, indices: Indices, factor: int
    ) -> Float[Array, " codewords"]:
        """The squared similarity, summed over the queries, with each codeword for one factor."""
        score: Any = jnp.zeros(self.sizes[factor])
        for query_code, (code, query, own) in zip(
            self.codes, self._iterate_codes(instance, indices)
        ):
            if factor in query_code.members and factor not in self.clamped:
                member, ones = query_code.members.index(factor), jnp.ones((1, len(query.re)))
                scores, powers = code.score_substitutions(own, [member], query[None], ones)
                score += (scores.power() / (len(query.re) * powers + TINY))[0, 0]
            else:
                score += compute_fit(code, query, own).weight.power()
        return score

    def verify(
        self, coherences: Coherences, instance: ProblemInstance, indices: Indices, polish: bool
    ) -> Candidate:
        """Applies every test. With `polish`, first applies the best substitution while it helps."""
        indices = self.set_clamped_indices(instance, indices)
        if not polish:
            return self._verify_once(coherences, instance, indices)[0]

        def is_improving(carry: tuple[Candidate, Indices, Array]) -> Bool[Array, ""]:
            candidate, proposal, count = carry
            return jnp.any(proposal != candidate.indices) & (count < 2 * len(self.sizes) + 2)

        def substitute(carry: tuple[Candidate, Indices, Array]) -> tuple[Candidate, Indices, Array]:
            return *self._verify_once(coherences, instance, carry[1]), carry[2] + 1

        empty = jax.tree.map(lambda rows: rows[0], Candidate.make_empty(1, len(indices)))
        return while_loop(is_improving, substitute, (empty, indices, jnp.array(0)))[0]

    def _verify_once(
        self, coherences: Coherences, instance: ProblemInstance, indices: Indices
    ) -> tuple[Candidate, Indices]:
        """The tested candidate, and its best substitution if that fits better, or its indices."""
        codes = zip(coherences, self._iterate_codes(instance, indices))
        candidates, gains = zip(*(apply_criteria(coherence, *each) for coherence, each in codes))
        combined, gains = _combine_candidates(indices, candidates), self._average_gains(gains)
        competitor_residual = (combined.residual - gains.max()).clip(0, 1)
        candidate = Candidate(indices, combined.residual, competitor_residual, combined.status)
        improves = (gains.max() > 0) & ~candidate.is_verified
        substituted = apply_substitution(indices, gains, gains.argmax())
        return candidate, jnp.where(improves, substituted, indices)


def _combine_candidates(indices: Indices, candidates: Sequence[Candidate]) -> Candidate:
    residual = sum(each.residual for each in candidates) / len(candidates)
    status = functools.reduce(jnp.minimum, (each.status for each in candidates))
    return Candidate(indices, jnp.asarray(residual), jnp.ones_like(residual), status)
