"""What `factorize` may do around a model's dynamics."""

import math

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from ..algebra.planar import Planar, cis
from ..support.arrays import whole_number
from ..support.hyper import FRACTION, Scalar
from ..support.named import Named
from ..support.promotion import use_standard_promotion

_FIRST_LENGTH = 8
_GOLDEN = (math.sqrt(5) + 1) / 2


def _convert_count(value: int, name: str) -> Int[Array, ""]:
    """The counters that it is compared with are int32, so all larger values act alike."""
    return jnp.asarray(min(whole_number(value, name), jnp.iinfo(jnp.int32).max), jnp.int32)


@use_standard_promotion
class Search(eqx.Module):
    """A search policy. `solve` ignores it, and the published presets have none.

    Args:
        restart_every: the longest restart, in iterations, or None for a single run. The first lasts
            8 iterations and each is twice the last, up to this. Once a query has timed out, its
            restarts vary: they raise a `Threshold`, which helps against noise and stalls, and every
            second one negates or rotates the query, since real scores cannot absorb a global phase.
        polish: improve readouts by re-picking each factor with the others held at codewords.
        merge_up_to: bind the two smallest codebooks into one while more than two remain and the
            result has at most this many words, or up to four times as many where factors share a
            codebook and their merger shrinks the search space as much.
        confirmations: settle for a best match that is above chance but cannot be verified, once
            this many restarts have ended on it.
        contending: polish and verify only the readouts that explain this share of what the best so
            far does, or more. That saves time where most restarts end on some near miss.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> model = fj.FOAM(search=fj.Search(restart_every=32))
    """

    restart_every: Int[Array, ""] | None
    confirmations: Int[Array, ""]
    polish: bool = eqx.field(static=True)
    merge_up_to: int = eqx.field(static=True)
    contending: Scalar | None = eqx.field(default=None, metadata=FRACTION.metadata)

    def __init__(
        self,
        restart_every: int | None = 64,
        polish: bool = True,
        merge_up_to: int = 256,
        confirmations: int = 8,
        contending: float | None = None,
    ):
        self.contending = None if contending is None else FRACTION.check(contending, "contending")
        self.restart_every = (
            None if restart_every is None else _convert_count(restart_every, "restart_every")
        )
        self.confirmations = _convert_count(confirmations, "confirmations")
        self.polish = polish
        self.merge_up_to = whole_number(merge_up_to, "merge_up_to", 0)

    def get_restart_length(self, restart_index: Int[Array, "*batch"]) -> Int[Array, "*batch"]:
        """How many iterations a restart lasts."""
        assert self.restart_every is not None
        return jnp.minimum(_FIRST_LENGTH << jnp.minimum(restart_index, 20), self.restart_every)

    def vary_queries(
        self, queries: Named[Planar], restart_index: Int[Array, ""], is_timed_out: Bool[Array, ""]
    ) -> Named[Planar]:
        """The queries as a restart sees them. Real ones run through every pattern of signs. Others
        rotate by ½ a turn, then by irrational steps of their own, which cover the circle evenly."""
        is_varied, count = is_timed_out & (restart_index % 2 == 1), restart_index // 2
        signs = 1 + count % (2 ** min(len(queries), 30) - 1)

        def vary_query(index: int, query: Planar) -> Planar:
            if query.im is None:
                return query * jnp.where(is_varied & (signs >> index & 1 == 1), -1.0, 1.0)
            turns = 0.5 + count * (_GOLDEN ** (1 / (index + 1)) % 1)
            return query * cis(jnp.where(is_varied, math.tau * (turns % 1), 0.0))

        return Named(queries.names, tuple(map(vary_query, range(len(queries)), queries)))

    def get_threshold_shift(
        self, restart_index: Int[Array, ""], is_timed_out: Bool[Array, ""]
    ) -> Scalar:
        """How far a restart raises the threshold, spread evenly over [0, 0.8)."""
        shift = 0.8 * (((restart_index + 1) // 2 * math.sqrt(2)) % 1)
        return jnp.where(is_timed_out, shift, 0).astype(float)
