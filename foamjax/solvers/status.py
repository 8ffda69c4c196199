"""How the search for a query ended."""

from enum import StrEnum


class Status(StrEnum):
    """How a query ended. Each member equals its string."""

    SOLVED = "solved"
    """The answer passed verification."""
    UNVERIFIED = "best match, unverified"
    """Far better than noise would fit, but another combination may fit as well, or the true one
    may be missing. `margin` ranks these."""
    NOT_FOUND = "not found"
    """Nothing significant was found. There may still be an answer: raise `max_steps`."""
    DIVERGED = "diverged"
    """The model's state stopped being finite: shorten its steps, or check its terms."""
    NON_FINITE_QUERY = "non-finite query"
    ZERO_QUERY = "all-zero query"

    @property
    def code(self) -> int:
        """Its integer in `Result.status_code`, which can be traced."""
        return _CODES[self]


_CODES = {status: code for code, status in enumerate(Status)}
