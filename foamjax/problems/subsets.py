"""Subset sum as vector factorization (Kymn et al., Appendix B): z(T) = ∏ z(chosen items)."""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import jax
import numpy as np
from jaxtyping import Float, PRNGKeyArray

from ..algebra.encoders import FractionalPower
from ..api.factorize import factorize
from ..api.solve import solve
from ..dynamics.presets import FOAM, SparseResonator
from ..dynamics.rules import expected_sweeps
from ..solvers.models import Model, check_model
from ..support.arrays import as_key, whole_number
from ..support.concrete import run_on_host
from ..support.console import printable
from ..support.device import check_memory, in_bytes
from ..support.hyper import one_of
from ..support.progress import progress_bar
from .sizing import choose_dim, codebook_bytes, is_sparse

MAX_ITEMS = {"blocks": 44, "paper": 24}
MAX_BITS = 256
_SPARSE_BLOCK, _LINEAR_BLOCK, _MOST_LEFT_OVER = 12, 9, 20
_BATCH = 512
_PAPER_STEPS = 400
_PASSES = (1, 1, 3, 8)
"""The steps that each pass gives to a query, as multiples of the first's."""
Block = dict[int, tuple[int, ...]]
"""Each distinct sum of a block's items, and positions of items that make it."""


@dataclass(frozen=True, eq=False, repr=False)
class Subset:
    """What `subset_sum` found.

    Attributes:
        items: the chosen items, in the order given; empty if none were found.
        positions: where they stand in the list given.
        solved: whether they sum exactly to the target. False does not mean that no subset does.
        steps: sweeps or solver steps, over all searches.
        confidence: in the paper's form, each item's lean at each step, from −1 (omit) to 1
            (include).
        target: the sum wanted.
    """

    target: int
    items: list[int]
    positions: list[int]
    solved: bool
    steps: int
    confidence: Float[np.ndarray, "steps items"] | None = None

    @printable
    def __repr__(self) -> str:
        if not self.solved:
            return (
                f"A subset that sums to {self.target} was not found in {self.steps:,} steps. "
                "There may still be one."
            )
        terms = " + ".join(str(item) if item >= 0 else f"({item})" for item in self.items)
        return f"{self.target} = {terms or 'the empty sum'}"


@run_on_host
def subset_sum(
    items: Iterable[int],
    target: int,
    *,
    nonempty: bool = False,
    form: str = "blocks",
    model: Model | None = None,
    dim: int | None = None,
    key: PRNGKeyArray | int | None = None,
    max_steps: int | None = None,
    progress: bool | None = None,
) -> Subset:
    """Finds items that sum to the target with a model's dynamics. Classical algorithms are far
    faster.

    Args:
        items: integers of either sign, which may repeat.
        target: the sum wanted.
        nonempty: rule out the empty subset, which matters for a target of 0.
        form: `"blocks"` gives each of two modules a block of up to 12 items, with their subset sums
            as its codebook, and poses a query for each subset of any items left over, up to 44 in
            all. `"paper"` gives each of up to 24 items a module of two words, runs one trial and
            records its `confidence`.
        model: by default `SparseResonator()` for blocks, and `FOAM()` for the paper's form.
        dim: D, by default chosen for the model and the items.
        key: for the encoding and the search.
        max_steps: the budget of each search.
        progress: show a progress bar. By default, long runs do so on a terminal.

    Returns:
        The items, and whether they sum to the target.

    Raises:
        ValueError: if there are too many items, or one is not an integer.

    Examples:
        >>> fj.subset_sum([3, 34, 4, 12], 15).items
        [3, 12]
    """
    if not isinstance(items, Iterable) or isinstance(items, str):
        raise ValueError(f"items must be a list of integers, not {items!r}.")
    values = [whole_number(item, "each of items", None) for item in items]
    target = whole_number(target, "target", None)
    if not values:
        raise ValueError("items is empty. Give one integer or more.")
    if max(map(abs, (*values, target))).bit_length() > MAX_BITS:
        raise ValueError(f"items and target are limited to {MAX_BITS} bits.")
    if len(values) > MAX_ITEMS[one_of(form, "form", *MAX_ITEMS)]:
        needed = in_bytes(codebook_bytes(2 * 2 ** (min(len(values), 900) / 2), 2048))
        raise ValueError(
            f"{len(values)} items are past the limit of {MAX_ITEMS[form]} for form={form!r}. "
            + (f"Two blocks of them would need {needed} of memory." if form == "blocks" else "")
        )
    if model is None:
        model = SparseResonator() if form == "blocks" else FOAM()
    check_model(model)
    dim = None if dim is None else whole_number(dim, "dim")
    max_steps = None if max_steps is None else whole_number(max_steps, "max_steps")
    task = _Task(values, target, nonempty and target == 0, model, dim, max_steps, progress)
    return task.in_blocks(as_key(key)) if form == "blocks" else task.item_by_item(as_key(key))


@dataclass
class _Task:
    items: list[int]
    target: int
    nonempty: bool
    model: Model
    dim: int | None
    max_steps: int | None
    progress: bool | None

    def _checked(self, positions: Iterable[int], steps: int) -> Subset:
        places = sorted(positions)
        chosen = [self.items[place] for place in places]
        if sum(chosen) == self.target and (chosen or not self.nonempty):
            return Subset(self.target, chosen, places, True, steps)
        return Subset(self.target, [], [], False, steps)

    def _encoder(self, key: PRNGKeyArray, words: int, dim: int) -> FractionalPower:
        what = f"Searching {len(self.items)} items at dimension {dim:.3g}"
        check_memory(codebook_bytes(words, dim), what, "Use fewer items, or the default model.")
        return FractionalPower(key, dim)

    def item_by_item(self, key: PRNGKeyArray) -> Subset:
        count, (encoder_key, key) = len(self.items), jax.random.split(key)
        dim = self.dim or choose_dim(self.model, [2] * count, 2 * count)
        encoder = self._encoder(encoder_key, 2 * count, dim)
        books = encoder([[0, item] for item in self.items])
        solution = solve(
            self.model,
            encoder(self.target),
            books,
            key,
            self.max_steps or _PAPER_STEPS,
            record="overlaps",
        )
        omit, include = np.stack(list(solution.recording), 1).transpose(2, 0, 1)
        confidence = (include - omit) / (include + omit + 1e-12)
        readouts = (np.flatnonzero(row > 0).tolist() for row in confidence[::-1])
        answers = [self._checked(readout, int(solution.steps)) for readout in readouts]
        return replace(next((a for a in answers if a.solved), answers[0]), confidence=confidence)

    def in_blocks(self, key: PRNGKeyArray) -> Subset:
        steps = 0
        for number, (blocks, rest, dim, budget) in enumerate(self._searches()):
            encoder_key, search_key = jax.random.split(jax.random.fold_in(key, number))
            encoder = self._encoder(encoder_key, sum(map(len, blocks)), dim)
            books = [encoder.codebook(list(block)) for block in blocks]
            options = {
                "model": self.model,
                "max_steps": self.max_steps or budget,
                "progress": False,
            }
            totals = list(rest)
            with progress_bar(self.progress, total=len(totals), unit="query") as bar:
                for first in range(0, len(totals), _BATCH):
                    batch = totals[first : first + _BATCH]
                    queries = encoder([self.target - total for total in batch])
                    result = factorize(queries, books, key=search_key, **options)
                    steps += int(result.steps.sum())
                    for total, sums in zip(batch, result.labels):
                        chosen = sum((block[s] for block, s in zip(blocks, sums)), rest[total])
                        if (answer := self._checked(chosen, steps)).solved:
                            return answer
                    bar.update(len(batch))
        return Subset(self.target, [], [], False, steps)

    def _searches(self) -> Iterator[tuple[list[Block], Block, int, int]]:
        """Two blocks for the network to search, and the sums of the items left over, each of which
        poses a query; then D and a budget. The cheapest searches come first."""
        count = len(self.items)
        length = min(-(-count // 2), _SPARSE_BLOCK if is_sparse(self.model) else _LINEAR_BLOCK)
        first, second, left_over = (
            range(count)[part] for part in np.s_[:length, length : 2 * length, 2 * length :]
        )
        if len(left_over) > _MOST_LEFT_OVER:
            most = 2 * length + _MOST_LEFT_OVER
            raise ValueError(
                f"{self.model.name} is limited to {most} items. Use the default model."
            )
        blocks, rest = (
            [self._block(first), self._block(second)],
            self._block(left_over, self.nonempty),
        )
        # A remainder near the middle of the blocks' sums is the likeliest to be one of them.
        middle = self.target - sum(self.items[: 2 * length]) // 2
        rest = dict(sorted(rest.items(), key=lambda entry: abs(entry[0] - middle)))
        cases = [(blocks, rest)]
        if self.nonempty:
            cases += [
                ([self._block(part, nonempty=True), other], self._block(()))
                for part, other in zip((first, second), reversed(blocks))
            ]
        cases = [(blocks, rest) for blocks, rest in cases if rest and all(blocks)]
        sizes = [len(block) for block in blocks]
        if len(rest) > 8 and sum(map(abs, self.items)) < 2**24 * math.gcd(*self.items):
            # Small items give a query so many answers that they blend, and need longer to part.
            yield blocks, dict(itertools.islice(rest.items(), 8)), self.dim or 512, 512
        dim = self.dim or choose_dim(self.model, sizes, sum(sizes), len(rest))
        least = 8 if len(rest) > 8 and is_sparse(self.model) else 128
        for effort in (1,) if self.max_steps else _PASSES:
            budget = effort * max(least, int(expected_sweeps(sizes, 2 * dim)))
            yield from ((*case, dim, budget) for case in cases)

    def _block(self, positions: Sequence[int], nonempty: bool = False) -> Block:
        subsets: list[tuple[int, tuple[int, ...]]] = [(0, ())]
        for place in positions:
            subsets += [(total + self.items[place], (*chosen, place)) for total, chosen in subsets]
        return dict(reversed(subsets[nonempty:]))
