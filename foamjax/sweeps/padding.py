"""Trading arithmetic for compile time: sizes padded to a round one share its program."""

from dataclasses import dataclass

_SPARE_WORK = 4e10
"""The multiplications that padding may add to a point on a CPU: about half of a compilation."""
_UNNOTICED_WORK = 5e9
_MOST_WASTE = 10
"""Past unnoticed work, padding adds at most this many times a point's own."""
_SMALL_ROWS, _SMALL_ELEMENTS = 512, 2**19
"""Only a codebook within both is padded to more than twice its size."""
_PREPARING = 1000
"""Drawing and packing an element costs about as much as this many multiplications."""


@dataclass(frozen=True)
class Padding:
    """Costs are multiplications for one real column of one codebook.

    Attributes:
        dim: D.
        uses: how many vectors pass through each codebook.
        columns: how many such columns the whole point has, over the device's speed in CPUs.
        may_be_dense: whether the modules can run on D×D weights, whose steps cost the same for
            any number of rows.
    """

    dim: int
    uses: float
    columns: float
    may_be_dense: bool

    def rows(self, size: int) -> int:
        """The roundest size that is cheap to reach."""
        own = self._cost(size) * self.columns
        spare = min(max(_MOST_WASTE * own, _UNNOTICED_WORK), _SPARE_WORK)
        affordable = (own + spare) / self.columns
        cap = max(2 * size, min(_SMALL_ROWS, _SMALL_ELEMENTS // self.dim))
        rounded = (-(-size // 2**power) * 2**power for power in range(12, -1, -1))
        return next(rows for rows in rounded if rows <= cap and self._cost(rows) <= affordable)

    def is_dense(self, rows: int) -> bool:
        return self.may_be_dense and self.dim * (self.uses + rows) < 2 * rows * self.uses

    def _cost(self, rows: int) -> float:
        products = self.dim * (self.uses + rows) if self.is_dense(rows) else 2 * rows * self.uses
        return products + _PREPARING * rows
