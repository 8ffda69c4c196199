"""Matrix products in an array of imperfect memory cells."""

from collections.abc import Callable
from typing import ClassVar, Literal

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from ...algebra.packing import AbstractOperand, Operand
from ...algebra.planar import TINY, Planar, total
from ...support.hyper import FRACTION, NON_NEGATIVE, Domain, Scalar, one_of
from ...support.promotion import use_standard_promotion
from ..terms import Role
from .base import BITS, AbstractHardware
from .noise import quick_normals
from .rounding import converted, peak, stored

Product = Callable[[Planar], Planar]
_AGE = Domain("a finite number of at least 1", 1)
_MEAN_CONDUCTANCE, _PROGRAMMING_SPREAD, _READ_SPREAD = 25.87 * 0.897, 25.87 * 0.204, 2.04
_DRIFT, _DRIFT_SPREAD = 0.0429, 0.0907
"""Those of IBM's phase-change cells, in µS where they have a unit (Langenegger et al. 2023)."""


@use_standard_promotion
class Crossbar(AbstractHardware):
    """Holds each module's weights in memory cells, a cell for each real number.

    A chip's cells are rounded, then miss their targets, then drift, and some are stuck. Each read
    adds fresh noise. Noises are relative to the RMS weight. Answers are still read out and verified
    with the ideal codewords.

    Args:
        bits: of each cell, its sign included, or None for any value.
        programming_noise: the spread of the normal error that a cell keeps.
        read_noise: that of the error that it adds to each product.
        drift: a weight decays as `age`^−ν, and this is the mean ν.
        drift_spread: the standard deviation of ν, as a share of its mean.
        age: in multiples of the time to the first read.
        stuck: the share of cells that are stuck at zero.
        stuck_on: the share that are stuck at the largest weight of either sign.
        input_bits: of the converter before the cells, or None for an analogue signal.
        output_bits: of the converter after them, or None.
        form: `"arrays"` are IBM's two of m×D, which score and recombine. `"couplings"` is Kymn's
            one of D×D, for a linear module.
        compensate_drift: divide each array by the mean decay of its cells, which leaves only the
            spread of the drift.

    Raises:
        ValueError: if a number is outside its domain, or an option is unknown.

    Examples:
        >>> model = fj.FOAM(hardware=fj.Crossbar(bits=4, read_noise=0.1))
    """

    bits: Scalar | None = eqx.field(metadata=BITS.metadata)
    programming_noise: Scalar = eqx.field(metadata=NON_NEGATIVE.metadata)
    read_noise: Scalar = eqx.field(metadata=NON_NEGATIVE.metadata)
    drift: Scalar = eqx.field(metadata=NON_NEGATIVE.metadata)
    drift_spread: Scalar = eqx.field(metadata=NON_NEGATIVE.metadata)
    age: Scalar = eqx.field(metadata=_AGE.metadata)
    stuck: Scalar = eqx.field(metadata=FRACTION.metadata)
    stuck_on: Scalar = eqx.field(metadata=FRACTION.metadata)
    input_bits: Scalar | None = eqx.field(metadata=BITS.metadata)
    output_bits: Scalar | None = eqx.field(metadata=BITS.metadata)
    form: Literal["arrays", "couplings"] = eqx.field(static=True)
    compensate_drift: bool = eqx.field(static=True, default=False)
    term_role: ClassVar[Role] = "weights"
    per_chip: ClassVar[bool] = True
    tolerates_padding: ClassVar[bool] = False

    def __init__(
        self,
        bits: ArrayLike | None = None,
        programming_noise: ArrayLike = 0.0,
        read_noise: ArrayLike = 0.0,
        *,
        drift: ArrayLike = 0.0,
        drift_spread: ArrayLike = 0.0,
        age: ArrayLike = 1.0,
        stuck: ArrayLike = 0.0,
        stuck_on: ArrayLike = 0.0,
        input_bits: ArrayLike | None = None,
        output_bits: ArrayLike | None = None,
        form: str = "arrays",
        compensate_drift: bool = False,
    ):
        self.compensate_drift = bool(compensate_drift)
        self.bits, self.input_bits, self.output_bits = (
            None if value is None else BITS.check(value, name)
            for name, value in (
                ("bits", bits),
                ("input_bits", input_bits),
                ("output_bits", output_bits),
            )
        )
        self.programming_noise = NON_NEGATIVE.check(programming_noise, "programming_noise")
        self.read_noise = NON_NEGATIVE.check(read_noise, "read_noise")
        self.drift, self.age = NON_NEGATIVE.check(drift, "drift"), _AGE.check(age, "age")
        self.drift_spread = NON_NEGATIVE.check(drift_spread, "drift_spread")
        self.stuck, self.stuck_on = (
            FRACTION.check(stuck, "stuck"),
            FRACTION.check(stuck_on, "stuck_on"),
        )
        self.form = one_of(form, "form", "arrays", "couplings")

    @staticmethod
    def phase_change(
        scale: ArrayLike = 1.0,
        age: ArrayLike = 1.0,
        form: str = "arrays",
        compensate_drift: bool = True,
    ) -> "Crossbar":
        """IBM's phase-change cells, as Langenegger et al. measured them, with both noises
        multiplied by `scale`. Their mean gain is removed at every `age`, unless `compensate_drift`
        is False."""
        scale = NON_NEGATIVE.check(scale, "scale") / _MEAN_CONDUCTANCE
        noises = scale * _PROGRAMMING_SPREAD, scale * _READ_SPREAD
        drift = {"drift": _DRIFT, "drift_spread": _DRIFT_SPREAD, "age": age}
        return Crossbar(None, *noises, **drift, form=form, compensate_drift=compensate_drift)

    def program(
        self, ideal: Operand, key: PRNGKeyArray, spare_diagonal: bool = False
    ) -> "CellArray":
        """One array of one chip. Oscillators need no cells to couple them to themselves."""
        weights = ideal.matrix.map(lambda plane: plane.astype(float))
        planes, targets = jnp.stack(jax.tree.leaves(weights)), stored(weights, self.bits)
        rms, keys = jnp.sqrt(jnp.mean(planes**2)), jax.random.split(key)
        misses, exponents = jax.tree.leaves(quick_normals(keys[0], 0, planes.shape))
        cells = jnp.stack(jax.tree.leaves(targets)) + self.programming_noise * rms * misses
        log_decay = self.drift * jnp.log(self.age)
        deviation = log_decay * self.drift_spread
        # The decay is log-normal, with a mean of exp(deviation² / 2 − log_decay).
        offset = deviation * deviation / 2 if self.compensate_drift else log_decay
        cells *= jnp.exp(-offset - deviation * exponents)
        lots = jax.random.uniform(keys[1], planes.shape, minval=-1)
        off = _with_gradient_of(abs(lots) < self.stuck, self.stuck)
        on = _with_gradient_of(1 - abs(lots) < self.stuck_on, self.stuck_on)
        cells = (1 - on) * (1 - off) * cells + on * jnp.sign(lots) * peak(targets)
        if spare_diagonal:
            cells = jnp.where(jnp.eye(planes.shape[1], dtype=bool), planes, cells)
        held = ideal.holding(Planar(*cells))
        return CellArray(held, self.read_noise * rms, self.input_bits, self.output_bits)


def _with_gradient_of(chosen: Array, share: Scalar) -> Array:
    """Each cell counts with its chance of being chosen."""
    return chosen + (share - lax.stop_gradient(share))


class CellArray(AbstractOperand):
    """Attributes:
    read_noise: the spread of each cell at each read. The cells on one line add up to one normal
        number, so a product draws only one for each output.
    """

    cells: Operand
    read_noise: Scalar
    input_bits: Scalar | None
    output_bits: Scalar | None

    def score(self, vector: Planar, key: PRNGKeyArray) -> Planar:
        return self._read(self.cells.score, vector, key, 0)

    def real_score(self, vector: Planar, key: PRNGKeyArray) -> Planar:
        return self._read(self.cells.real_score, vector, key, 0)

    def recombine(self, weights: Planar, key: PRNGKeyArray) -> Planar:
        return self._read(self.cells.recombine, weights, key, 1)

    def _read(self, product: Product, given: Planar, key: PRNGKeyArray, stream: int) -> Planar:
        given = converted(given, self.input_bits)
        result = product(given)
        outputs, powers = jax.tree.leaves(result), [total(x**2) for x in jax.tree.leaves(given)]
        if self.cells.matrix.im is not None:  # Each output then hears both planes of the input.
            powers = [sum(powers)] * len(outputs)
        draws = jax.tree.leaves(quick_normals(key, stream, (len(result.re),)))
        noises = (self.read_noise * jnp.sqrt(p + TINY) * draw for p, draw in zip(powers, draws))
        return converted(result + Planar(*noises), self.output_bits)
