"""The device's ways of proposing objects, and which of them a problem can afford."""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from ..algebra.layout import Precision, choose_precision
from ..algebra.planar import Planar
from ..solvers.codebooks import PreparedCodebooks
from ..solvers.shape import ProblemShape
from ..support.device import profile
from ..support.named import Named
from ..verification.fit import Candidate
from ..verification.verifier import Coherences, ProblemInstance, Verifier
from .channel import Channel
from .dictionary import Dictionary
from .objects import Indices, Knowledge
from .passing import Belief, Terms, pass_messages
from .prior import GUESSES, Guess
from .saturation import Saturation

_QUICK_SCAN, _LONGEST_SCAN = 4e9, 5e11
"""The work of scoring every product: under the first, a search would be no quicker; the second
takes a few seconds."""
_PASSING_WORK, _FEWEST_ROUNDS, _MOST_ROUNDS = 4e11, 20, 400
_MOST_PASSED = 2**22
"""Message passing holds some twenty numbers for each product."""
_QUICK_SEARCH = 2e10
"""The work for each object of a first, short search."""
_ELEMENTS_PER_CANDIDATE, _FEWEST_CANDIDATES, _MOST_CANDIDATES = 8, 64, 256
_POLISHED_AT_ONCE = 8
_GLANCED_ELEMENTS, _LEAST_STRIDE, _GLANCED_CANDIDATES = 512, 4, 32
"""A few objects stand out on this many real elements, which are read one in so many, or fewer."""
_WORTH_A_GLANCE = 5e10
"""The work of scanning a whole batch once, above which a glance repays its compiling."""


@dataclass(frozen=True)
class Plan:
    """Attributes:
    searches: the budget of each search to try in turn, where None is the model's own.
    scans: whether every product is scored, after those.
    rounds: the most of message passing, or 0 for none.
    stride: before a scan, a glance scores every product on one element in this many; 0 for none.
    """

    searches: tuple[int | None, ...]
    scans: bool
    rounds: int
    stride: int = 0

    @staticmethod
    def of(
        shape: ProblemShape,
        sums: int,
        is_product: bool,
        complete: bool | None,
        max_steps: int | None,
    ) -> "Plan":
        """`complete` says whether the user's model tries everything, and is None for no model."""
        if not is_product or complete is False:
            return Plan((max_steps,), False, 0)
        device, scan = profile(), shape.scan_work
        iteration = shape.iteration_work
        longest = max_steps * iteration if max_steps else _LONGEST_SCAN * device.allowance
        quick = scan <= _QUICK_SCAN * device.allowance
        scans = bool(complete or quick or scan <= longest) and shape.combination_count < 2**31
        rounds = min(int(_PASSING_WORK * device.allowance / (2 * scan)), _MOST_ROUNDS)
        if not scans or rounds < _FEWEST_ROUNDS or shape.combination_count > _MOST_PASSED:
            rounds = 0
        if scans and (quick or complete):
            stride = shape.real_dim // _GLANCED_ELEMENTS
            glances = stride >= _LEAST_STRIDE and sums * scan > _WORTH_A_GLANCE * device.speed
            return Plan((), True, rounds, stride if glances else 0)
        if max_steps or complete:
            return Plan((max_steps,), scans, rounds)
        short = math.ceil(min(scan / 4, _QUICK_SEARCH * device.allowance) / iteration)
        return Plan((short,) if scans else (short, None), scans, rounds)


def _in_groups(function: Callable[[Any], Any], rows: Sequence[Any], width: int) -> list[Any]:
    """A batched function of each row. All batches have one size, so that it compiles once."""
    results = []
    for first in range(0, len(rows), width):
        group = rows[first : first + width]
        padded = [*group, *[group[0]] * (width - len(group))]
        output = jax.device_get(function(jax.tree.map(lambda *each: np.stack(each), *padded)))
        results += [jax.tree.map(lambda x, n=n: x[n], output) for n in range(len(group))]
    return results


def _planar(vector: np.ndarray) -> Planar:
    """At unit RMS, in the device's precision."""
    dtype, vector = jax.dtypes.canonicalize_dtype(float), vector / (np.abs(vector).max() or 1)
    vector = vector / (np.sqrt(np.mean(abs(vector) ** 2)) or 1)
    planes: Any = (np.real(vector), np.imag(vector)) if np.iscomplexobj(vector) else (vector,)
    return Planar(*(plane.astype(dtype) for plane in planes))


@dataclass(frozen=True)
class Sources:
    """Attributes:
    get_factorizer: gives the `Factorizer` for a budget of steps.
    width: how many queries go to the device at a time.
    """

    codebooks: PreparedCodebooks
    plan: Plan
    knowledge: Knowledge
    get_factorizer: Callable[[int | None], Any]
    width: int

    @property
    def coherences(self) -> Coherences:
        return self.codebooks.get_coherences()

    @property
    def is_independent(self) -> bool:
        return all(each.is_independent for each in self.coherences)

    @property
    def dictionary(self) -> Dictionary:
        """It only proposes objects, so it can have the quickest precision."""
        return self.codebooks.get_cached(
            "dictionary", lambda: self._dictionary(choose_precision(None))
        )

    def _dictionary(self, precision: Precision, stride: int = 1) -> Dictionary:
        (part,) = self.codebooks.verifier.codes
        books = tuple(part.codebooks[place] for place in np.argsort(part.members))
        unit_modulus = all(bool(words.unit_modulus) for words in books)
        return Dictionary.of(books, unit_modulus, precision, stride)

    def search(self, budget: int | None, residuals: Sequence[np.ndarray]) -> list[Indices]:
        """The best product that turns up for each, however weak: the joint fit decides."""
        factorizer = self.get_factorizer(budget)
        # Rows of zeros cost nothing, and keep the batch's shape.
        batch = np.zeros((self.width, len(residuals[0])), residuals[0].dtype)
        batch[: len(residuals)] = residuals
        query = self.codebooks.composition.explanations[0].query
        found = factorizer({query: batch}, progress=False).indices[: len(residuals)]
        return [row[None][row.min(keepdims=True) >= 0] for row in found]

    def scan(self, residuals: Sequence[np.ndarray], count: int | None = None) -> list[Indices]:
        """The best of all the products for each, in order."""
        usual = len(residuals[0]) // _ELEMENTS_PER_CANDIDATE
        count = count or int(np.clip(usual, _FEWEST_CANDIDATES, _MOST_CANDIDATES))
        return self._best_in(self.dictionary, residuals, count)

    def glance(self, residuals: Sequence[np.ndarray]) -> list[Indices]:
        """Likewise, from a sample of the elements."""
        stride, precision = self.plan.stride, choose_precision(None)
        sampled = self.codebooks.get_cached("sampled", lambda: self._dictionary(precision, stride))
        return self._best_in(sampled, [each[::stride] for each in residuals], _GLANCED_CANDIDATES)

    def _best_in(
        self, dictionary: Dictionary, residuals: Sequence[np.ndarray], count: int
    ) -> list[Indices]:
        scan = functools.partial(_strongest, dictionary, min(count, math.prod(dictionary.shape)))
        found = _in_groups(scan, list(map(_planar, residuals)), self._abreast)
        return [dictionary.indices(numbers) for numbers in found]

    @property
    def _abreast(self) -> int:
        """One query's matrix products fill a CPU."""
        room = profile().breadth * _MOST_PASSED // math.prod(self.codebooks.sizes)
        return 1 if profile().is_cpu else max(1, min(self.width, room // 4))

    def believe(
        self, guess: Guess, queries: Sequence[tuple[np.ndarray, Saturation]]
    ) -> list[Belief]:
        """The outcome of message passing on each. All must have saturated in one way."""
        dictionary, known = self.dictionary, self.knowledge
        dtype: Any = jax.dtypes.canonicalize_dtype(float).type
        terms = Terms(
            self.codebooks.get_cached("allowed", lambda: self._dictionary("full").without_twins()),  # type: ignore
            np.array(GUESSES[guess], dtype),  # type: ignore
            dtype(known.objects or 0),
            np.int32(self.plan.rounds),  # type: ignore
            known.one_per,
            min(max(dictionary.dim, known.objects or 0), math.prod(dictionary.shape)),
        )
        channels = [
            Channel(_planar(query), dtype(how.peak), dtype(how.level), how.limit)
            for query, how in queries
        ]
        run = functools.partial(pass_messages, dictionary, terms)
        return _in_groups(run, channels, self._abreast)

    def polish(self, vectors: Sequence[np.ndarray], indices: Indices) -> list[Candidate]:
        """Each object, improved by swapping words and then graded, as the answer to its vector."""
        rows = list(zip(map(_planar, vectors), indices.astype(np.int32)))
        run = functools.partial(_polish, self.codebooks.verifier, self.coherences)
        return _in_groups(run, rows, _POLISHED_AT_ONCE)


@functools.partial(jax.jit, static_argnums=1)
def _strongest(dictionary: Dictionary, count: int, vectors: Planar) -> Array:
    return jax.vmap(lambda vector: dictionary.strongest(vector, count)[1])(vectors)


@jax.jit
def _polish(verifier: Verifier, coherences: Coherences, rows: tuple[Planar, Array]) -> Candidate:
    def one(vector: Planar, indices: Array) -> Candidate:
        instance = ProblemInstance(Named((verifier.codes[0].query,), (vector,)), {})
        return verifier.verify(coherences, instance, indices, polish=True)

    return jax.vmap(one)(*rows)
