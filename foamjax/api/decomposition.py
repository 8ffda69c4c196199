"""What `decompose` gives back."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Inexact, Int, Shaped

from ..solvers.status import Status
from ..support.console import printable, text_table
from ..support.named import Name
from .result import factor_headers

_ROWS_SHOWN = 32


@dataclass(frozen=True, eq=False, repr=False)
class Decomposition:
    """The objects in one query, strongest first.

    Attributes:
        indices: each object's codewords.
        weights: least-squares weights on the products of those codewords; complex for phasors.
        residual: the norm of what they leave unexplained, relative to the query's.
        status: `"solved"` if nothing is missing: the objects explain the query exactly, perhaps
            through a sign or clip, or one as faint as the faintest would surely have been seen.
            `"not found"` if none is above chance. There are then no objects, or only best guesses
            at a count that was given.
        steps: searches, scorings of every product and rounds of message passing.
    """

    indices: Int[np.ndarray, "objects factors"]
    weights: Inexact[np.ndarray, " objects"]
    labels: Shaped[np.ndarray, "objects factors"]
    residual: float
    status: Status
    names: tuple[Name, ...]
    steps: int = 0

    @property
    def solved(self) -> bool:
        """Whether every object is verified, and none is missing."""
        return self.status == Status.SOLVED

    def __len__(self) -> int:
        return len(self.indices)

    def table(self, rows: int | None = None) -> str:
        """A line for each object, or for the first `rows`."""
        shown = zip(self.labels[:rows], self.weights)
        lines = [(*labels, f"{weight:.3g}") for labels, weight in shown]
        return text_table(lines, [*factor_headers(self.names), "weight"])

    def summary(self) -> str:
        """One line: the number of objects, the status and the residual."""
        if not len(self):
            return f"No objects: {self.status}"
        count = f"{len(self)} object{'s' * (len(self) > 1)}"
        return f"{count}, {self.status}, residual {self.residual:.2g}"

    @printable
    def __repr__(self) -> str:
        more = f"\n… and {len(self) - _ROWS_SHOWN} more" if len(self) > _ROWS_SHOWN else ""
        return f"{self.summary()}\n{self.table(_ROWS_SHOWN)}{more}" if len(self) else self.summary()
