"""Codebooks: the candidates for one factor, and the set of them that makes a problem."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jaxtyping import ArrayLike, PRNGKeyArray

from ..support.arrays import (
    AnyArray,
    as_array,
    as_key,
    as_vectors,
    host_view,
    is_traced,
    rescale_wide,
    whole_number,
)
from ..support.concrete import require_concrete, run_on_host
from ..support.device import check_memory
from ..support.named import Name, Named
from ..support.promotion import use_standard_promotion
from .formats import from_bits, from_block_code, from_hrr, from_modular, from_phases
from .operations import standardize
from .planar import Planar


def _check_rows(words: np.ndarray, name: str) -> None:
    suspects = np.arange(len(words))
    if words.dtype.char in "fdFD":  # One quick pass clears nearly every row.
        with np.errstate(all="ignore"):
            power = np.real(np.vecdot(words, words))
        suspects = np.flatnonzero(~((power > 0) & (power < np.inf)))
    for fault, rows in (
        ("is not finite (NaN or inf)", ~np.isfinite(words[suspects]).all(1)),
        ("is all zero", ~(words[suspects] != 0).any(1)),
    ):
        if rows.any():
            raise ValueError(f"{name}: codeword {suspects[rows][0]} {fault}. Fix or remove it.")


def _checked_words(value: Any, name: str) -> AnyArray:
    if isinstance(value, Mapping):
        raise ValueError(
            f"{name} must be an [m, D] array, not a mapping. For labelled words, pass "
            "Codebook(list(words.values()), labels=words)."
        )
    words = as_vectors(value, name)
    if words.ndim != 2:
        raise ValueError(
            f"{name} must have shape [m, D], a codeword in each row, not {words.shape}. "
            "Pass the codebooks as a list, with one such array per factor."
        )
    if words.size == 0:
        raise ValueError(f"{name} is empty, with shape {words.shape}. Give it a codeword or more.")
    if not is_traced(words):
        _check_rows(np.asarray(words), name)
    return words


@use_standard_promotion
class Codebook(eqx.Module):
    """The candidates for one factor.

    Args:
        vectors: `[m, D]`, a codeword in each row. Complex means phasors, real means real vectors
            bound elementwise (±1 as a rule). Neither needs unit modulus.
        labels: a label for each codeword, reported in `Result.labels`.
        templates: `[m, D]` vectors to score against, where they differ from the codewords that are
            recombined: whitened templates, or a noisy device's copy.
        name: what error messages call this codebook.

    Raises:
        ValueError: if the vectors are not a finite `[m, D]` array, or the labels do not match them.

    Examples:
        >>> colours = fj.Codebook.random(0, 3, 64, labels=["red", "green", "blue"])
        >>> colours["green"].shape
        (64,)
    """

    vectors: AnyArray
    templates: AnyArray | None
    labels: tuple[Any, ...] | None = eqx.field(static=True)

    def __init__(
        self,
        vectors: ArrayLike,
        labels: Iterable[Any] | None = None,
        *,
        templates: ArrayLike | None = None,
        name: str = "codebook",
    ):
        self.vectors = _checked_words(vectors, name)
        self.templates = None if templates is None else _checked_words(templates, "templates")
        require_concrete("Codebook", labels=labels)
        if isinstance(labels, np.ndarray | jax.Array):
            labels = [tuple(each) if labels.ndim > 1 else each for each in labels.tolist()]
        self.labels = None if labels is None else tuple(labels)
        if self.labels is not None and len(self.labels) != self.size:
            hint = " The vectors look transposed." * (len(self.labels) == self.dim)
            raise ValueError(
                f"labels has {len(self.labels)} entries; give {self.size}, one a row.{hint}"
            )
        if self.templates is not None and self.templates.shape != self.vectors.shape:
            raise ValueError(f"templates must have the codewords' shape, {self.vectors.shape}.")

    @classmethod
    def random(
        cls,
        key: PRNGKeyArray | int,
        size: int,
        dim: int,
        kind: str | int = "phasor",
        labels: Iterable[Any] | None = None,
    ) -> "Codebook":
        """Independent random codewords.

        Args:
            key: a JAX key or an integer seed. Give each codebook its own, or they share words.
            size: m, the number of words.
            dim: D, the length of each.
            kind: `"phasor"`, `"bipolar"`, `"gaussian"`, or a number of phase states Q.
            labels: one for each word.
        """
        key, shape = as_key(key), (whole_number(size, "size"), whole_number(dim, "dim"))
        kind = check_kind(kind)
        # Untraced, the intermediate arrays are not fused.
        element_bytes = 8 if is_traced(key) else 12 if kind in ("bipolar", "gaussian") else 30
        check_memory(element_bytes * math.prod(shape), f"A codebook of shape {shape}")
        if kind == "bipolar":
            return cls(jax.random.rademacher(key, shape, float), labels)
        if kind == "gaussian":
            return cls(jax.random.normal(key, shape), labels)
        turns = jax.random.uniform(key, shape)
        if isinstance(kind, int):
            turns = (turns * kind // 1) / kind
        return cls.from_phases(math.tau * turns, labels)

    @classmethod
    def from_phases(cls, phases: ArrayLike, labels: Iterable[Any] | None = None) -> "Codebook":
        """Phasors from `[m, D]` angles in radians, with any `labels` for the rows."""
        return cls(from_phases(phases), labels)

    @classmethod
    def from_bits(
        cls,
        bits: ArrayLike,
        labels: Iterable[Any] | None = None,
        *,
        packed: bool = False,
        length: int | None = None,
    ) -> "Codebook":
        """From `[m, D]` bits bound by XOR, which may be `packed`. Convert queries with
        `from_bits`."""
        return cls(from_bits(bits, packed=packed, length=length), labels)

    @classmethod
    def from_hrr(cls, vectors: ArrayLike, labels: Iterable[Any] | None = None) -> "Codebook":
        """From vectors bound by circular convolution. Convert queries with `from_hrr`."""
        return cls(from_hrr(vectors), labels)

    @classmethod
    def from_block_code(
        cls, vectors: ArrayLike, block_length: int, labels: Iterable[Any] | None = None
    ) -> "Codebook":
        """From `[m, D]` sparse block codes, with one active element in each `block_length`. Convert
        queries with `from_block_code`."""
        return cls(from_block_code(vectors, block_length), labels)

    @classmethod
    def from_modular(
        cls, indices: ArrayLike, modulus: int, labels: Iterable[Any] | None = None
    ) -> "Codebook":
        """From `[m, D]` indices below `modulus`, bound by adding modulo that. Convert queries with
        `from_modular`."""
        return cls(from_modular(indices, modulus), labels)

    @run_on_host
    def whitened(self, strength: float = 1.0) -> "Codebook":
        """The same words, scored against templates that stress how they differ from each other.

        Args:
            strength: for words U Σ Vᵀ of one length, the templates are U Σ^(1 − `strength`) Vᵀ.
                At 1 they are orthogonal, and most sensitive to any misfit.
        """
        if not 0 <= strength <= 1:
            raise ValueError(f"strength must be from 0 to 1, not {strength!r}.")
        words = np.asarray(standardize(Planar.of(rescale_wide(self.vectors))).array())
        left, values, right = np.linalg.svd(words, full_matrices=False)
        # A direction that only rounding fills must not be raised with the rest.
        gains = np.where(values > 1e-4 * values[0], values ** (1 - strength), 0)
        return Codebook(self.vectors, self.labels, templates=(left * gains) @ right)

    @property
    def size(self) -> int:
        """m, the number of words."""
        return self.vectors.shape[0]

    @property
    def dim(self) -> int:
        """D, the length of a word."""
        return self.vectors.shape[1]

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: Any) -> AnyArray:
        """Codewords by position, or by string labels. For other labels, use `word`."""
        if isinstance(index, str | float):
            return self.word(index)
        if isinstance(index, list) and any(isinstance(each, str) for each in index):
            index = [self._place(label) for label in index]
        if is_traced(index):
            return jax.numpy.asarray(self.vectors)[index]
        index = np.asarray(index) if isinstance(index, list) else index
        try:  # JAX would give the last word for any position past the end.
            np.broadcast_to(0, self.vectors.shape)[index]
        except IndexError as error:
            hint = "" if self.labels is None else " To look a label up, use .word(label)."
            raise IndexError(f"Bad position in a codebook: {error}.{hint}") from None
        return self.vectors[index]

    def word(self, label: Any) -> AnyArray:
        """The codeword with this label, which may be a number."""
        require_concrete("Codebook.word", label=label)
        return self.vectors[self._place(label)]

    def _place(self, label: Any) -> int:
        if label not in self:
            raise ValueError(f"No codeword has the label {label!r}. See `.labels`.")
        return (self.labels or ()).index(label)

    def __contains__(self, label: Any) -> bool:
        return label in (self.labels or ())

    def __iter__(self) -> Any:
        return iter(self.vectors)


def check_kind(kind: Any) -> str | int:
    if not isinstance(kind, str):
        return whole_number(kind, "kind, as a number of states,", 2)
    if kind.isdecimal():
        return check_kind(int(kind))
    if kind.lower() not in ("phasor", "bipolar", "gaussian"):
        raise ValueError(
            f"kind must be 'phasor', 'bipolar', 'gaussian' or a number of states, not {kind!r}."
        )
    return kind.lower()


type CodebooksLike = Sequence[Any] | Mapping[Any, Any] | Named | AnyArray


class CodebookSet(eqx.Module):
    """A problem's codebooks without their labels, a shared one being held once."""

    distinct: tuple[tuple[AnyArray, AnyArray | None], ...]
    names: tuple[Name, ...] = eqx.field(static=True)
    source: tuple[int, ...] = eqx.field(static=True)

    @staticmethod
    def of(codebooks: Named[Codebook], convert: Any = lambda array: array) -> "CodebookSet":
        """Equal codebooks are one, however they were passed and whatever their labels."""
        unique: list[Codebook] = []
        source = []
        for book in codebooks:
            twins = (place for place, other in enumerate(unique) if _same_words(book, other))
            source.append(next(twins, len(unique)))
            unique += [book] * (source[-1] == len(unique))
        pairs = tuple((book.vectors, book.templates) for book in unique)
        distinct = jax.tree.map(lambda words: convert(real_if_possible(words)), pairs)
        return CodebookSet(distinct, codebooks.names, tuple(source))

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(self.distinct[book][0].shape[-2] for book in self.source)

    @property
    def dims(self) -> tuple[int, ...]:
        return tuple(self.distinct[book][0].shape[-1] for book in self.source)

    @property
    def has_templates(self) -> bool:
        return any(templates is not None for _, templates in self.distinct)


def _same_words(first: Codebook, second: Codebook) -> bool:
    def equal(a: Any, b: Any) -> bool:
        if a is b or a is None or b is None or a.shape != b.shape or is_traced((a, b)):
            return a is b
        a, b = np.asarray(a), np.asarray(b)
        return np.array_equal(a[-1], b[-1]) and np.array_equal(a, b)  # One row settles most cases.

    return equal(first.vectors, second.vectors) and equal(first.templates, second.templates)


def real_if_possible(words: AnyArray) -> AnyArray:
    """Real codewords in a complex array are treated as the real ones that they are."""
    if is_traced(words) or not np.iscomplexobj(words):
        return words
    concrete: Any = np.asarray(words)
    parts = (concrete[-1:], concrete)  # One row settles nearly every case.
    is_real = all(np.all(abs(part.imag) <= 1e-6 * abs(part.real)) for part in parts)
    return concrete.real if is_real else words


def as_codebooks(codebooks: CodebooksLike) -> Named[Codebook]:
    """Checks a sequence, mapping or `[R, m, D]` array of codebooks."""
    if hasattr(codebooks, "shape"):
        codebooks = host_view(as_array(codebooks, "codebooks"))
    if isinstance(codebooks, Codebook) or getattr(codebooks, "ndim", 3) != 3:
        raise ValueError(
            "codebooks must hold one codebook per factor: a list, a mapping or an [R, m, D] "
            "array, after the query. To use one for two factors, pass [codebook, codebook]."
        )
    if not isinstance(codebooks, Iterable) or isinstance(codebooks, str):
        raise ValueError(f"codebooks must be a list or mapping of arrays, not {codebooks!r}.")
    entries = list(
        codebooks.items() if isinstance(codebooks, Mapping | Named) else enumerate(codebooks)
    )
    if not entries:
        raise ValueError("codebooks is empty. Give one codebook per factor.")
    checked: dict[int, Codebook] = {}
    for name, value in entries:
        if id(value) not in checked:
            label = f"codebooks[{name!r}]"
            checked[id(value)] = (
                value if isinstance(value, Codebook) else Codebook(value, name=label)
            )
    return Named.of({name: checked[id(value)] for name, value in entries})


def check_labels_differ_in_words(books: Named[Codebook]) -> None:
    """Refuses codebooks that begin with the same words under other labels, as those from one seed
    do. A plain product cannot say which gave which, so half of the labels would come out wrong.
    Numbers as labels are let through: factors on one encoder are meant to share words."""
    labelled = [
        (name, book)
        for name, book in books.items()
        if book.labels and book.size > 1 and isinstance(book.labels[0], str) and not is_traced(book)
    ]
    for (name, book), (other_name, other) in itertools.combinations(labelled, 2):
        if book.labels[:2] != other.labels[:2]:  # type: ignore
            words = np.asarray(book.vectors)[:2]
            # Codebooks that each say "absent" or "present" begin with the identity, and may repeat.
            if np.any(words[0] != words[0, 0]) and np.array_equal(
                words, np.asarray(other.vectors)[:2]
            ):
                raise ValueError(
                    f"codebooks[{name!r}] and codebooks[{other_name!r}] hold the same words under "
                    "other labels, so a product cannot tell which is meant. Give each its own "
                    "seed, or permute one of them."
                )


def check_one_dimension(books: Named[Codebook], query: tuple[int, ...] = ()) -> None:
    """The codebooks of a plain product must match each other, and the query's shape."""
    dim = query[-1] if query else books.values[0].dim
    for name, book in books.items():
        if book.dim != dim:
            if book.dim in query and book.size != dim:
                remedy = "The query looks transposed: its last axis must be the dimension."
            elif book.size == dim:
                remedy = "It looks transposed: put the codewords in rows, with `.T`."
            else:
                remedy = "The query and all codewords must have the same length."
            other = f"the query has shape {query}" if query else f"the dimension is {dim}"
            raise ValueError(
                f"codebooks[{name!r}] has shape {book.vectors.shape}, but {other}. {remedy}"
            )
