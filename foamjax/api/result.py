"""What `factorize` gives back."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from ..solvers.status import Status
from ..support.arrays import AnyArray, is_traced
from ..support.console import printable, text_table
from ..support.named import Name
from ..support.staging import to_host

_STATUS_STRINGS = np.array(list(Status), str)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """What `factorize` found: a pytree of arrays with the queries' batch shape.

    They are NumPy's after an untraced call. Strings and labels cannot be traced, so `status`,
    `method`, `model` and `labels` are read outside `jit`, from the result that it returns.

    Attributes:
        indices: the best codeword found for each factor, or −1 for an unusable query.
        status_code: the `code` of each query's `Status`.
        steps: those of the method that answered: a network's iterations or solver steps, over all
            its restarts; rounds of `MeetInTheMiddle`; or 1 for `Exhaustive`.
        t: the simulated time of those steps, or NaN for a method without dynamics. A resonator's
            iteration takes one unit.
        similarity: |cosine| between the query and the rebound answer.
        margin: of what the best competitor leaves unexplained, the fraction that the answer
            explains. It is 1 for an exact answer, and 0 for a tie or if nothing was found.
        method_code: the index in `method_names` of the method that answered, or −1.
        top_indices: with `top_k`, the best answers in order. Rows of −1 follow if there are too
            few.
        top_similarity: their similarities.
        method_names: those of the methods that the model may use.
        model_name: that of the model.
        names: the factors' names, or positions.
        vocabularies: each codebook's labels, if it has any.
    """

    indices: Int[AnyArray, "*batch factors"]
    status_code: Int[AnyArray, "*batch"]
    steps: Int[AnyArray, "*batch"]
    t: Float[AnyArray, "*batch"]
    similarity: Float[AnyArray, "*batch"]
    margin: Float[AnyArray, "*batch"]
    method_code: Int[AnyArray, "*batch"]
    method_names: tuple[str, ...] = eqx.field(static=True)
    model_name: str = eqx.field(static=True)
    names: tuple[Name, ...] = eqx.field(static=True)
    vocabularies: tuple[tuple[Any, ...] | None, ...] = eqx.field(static=True)
    top_indices: Int[AnyArray, "*batch k factors"] | None = None
    top_similarity: Float[AnyArray, "*batch k"] | None = None

    @property
    def solved(self) -> Bool[AnyArray, "*batch"]:
        """Whether each answer was verified against its query."""
        is_solved = self.status_code == Status.SOLVED.code
        return is_solved.__array_namespace__().asarray(is_solved)

    @cached_property
    def status(self) -> Shaped[np.ndarray, "*batch"]:
        """A `Status` string for each query."""
        return np.asarray(_STATUS_STRINGS[_read_on_host(self.status_code, "status")])

    @cached_property
    def method(self) -> Shaped[np.ndarray, "*batch"]:
        """The name of the method that answered each query, or "" for an unusable one."""
        names = np.array([*self.method_names, ""])
        return np.asarray(names[_read_on_host(self.method_code, "method")])

    @property
    def model(self) -> str:
        """The names of the methods that answered, joined by " + "."""
        codes = _read_on_host(self.method_code, "model")
        names = (name for code, name in enumerate(self.method_names) if np.any(codes == code))
        return " + ".join(names) or self.model_name

    @cached_property
    def labels(self) -> Shaped[np.ndarray, "*batch factors"]:
        """Each answer's labels: indices where a codebook has none, and None for no answer."""
        return label_indices(_read_on_host(self.indices, "labels"), self.vocabularies)

    @cached_property
    def top_labels(self) -> Shaped[np.ndarray, "*batch k factors"] | None:
        """The labels of `top_indices`."""
        if self.top_indices is None:
            return None
        return label_indices(_read_on_host(self.top_indices, "top_labels"), self.vocabularies)

    def table(self, rows: int | None = None) -> str:
        """A line for each query, or for the first `rows`, and under it any runners-up."""
        result, lines = to_host(self), []
        indices = _read_on_host(self.indices, "table")
        labels = label_indices(indices.reshape(-1, len(self.names))[:rows], self.vocabularies)
        for number, (index, answer) in enumerate(zip(np.ndindex(indices.shape[:-1]), labels)):
            figures = (f"{column[index]:.3f}" for column in (result.similarity, result.margin))
            rest = (column[index] for column in (result.steps, self.method, self.status))
            lines.append((number, *answer, *figures, *rest))
            if result.top_indices is not None and result.top_similarity is not None:
                ranked = np.asarray(result.top_indices[index]), result.top_similarity[index]
                lines += [
                    ("", *label_indices(other, self.vocabularies), f"{similarity:.3f}")
                    for other, similarity in zip(*ranked)
                    if other[0] >= 0 and (other != indices[index]).any()
                ]
        outcomes = ("similarity", "margin", "steps", "method", "status")
        return text_table(lines, ["query", *factor_headers(self.names), *outcomes])

    def summary(self) -> str:
        """One line: how many queries are solved, and what became of the rest."""
        is_solved = self.status == Status.SOLVED
        statuses, counts = np.unique(self.status[~is_solved], return_counts=True)
        rest = "".join(f"; {count} {status}" for status, count in zip(statuses, counts))
        return f"{self.model}: {is_solved.sum()} of {is_solved.size} solved{rest}"

    @printable
    def __repr__(self) -> str:
        if is_traced(self) or not eqx.is_array(self.indices):
            return f"Result(indices={self.indices!r}, status_code={self.status_code!r}, ...)"
        more = f"\n… and {self.status.size - 8} more" if self.status.size > 8 else ""
        return f"{self.summary()}\n{self.table(8)}{more}"


def _read_on_host(array: AnyArray, attribute: str) -> np.ndarray:
    if is_traced(array):
        raise ValueError(
            f"Result.{attribute} cannot be traced, since it holds Python objects. Return the "
            "Result from the traced function and read it outside, or use solved or status_code."
        )
    return np.asarray(array)


def label_indices(
    indices: Int[np.ndarray, "*batch factors"], vocabularies: Sequence[tuple[Any, ...] | None]
) -> Shaped[np.ndarray, "*batch factors"]:
    labels = indices.astype(object)
    for factor, vocabulary in enumerate(vocabularies):
        if vocabulary is not None:
            column = np.s_[..., factor : factor + 1]
            labels[column] = np.fromiter(vocabulary, object)[indices[column]]
    labels[indices < 0] = None
    return labels


def factor_headers(names: Sequence[Name]) -> list[str]:
    return [name if isinstance(name, str) else f"factor {name}" for name in names]
