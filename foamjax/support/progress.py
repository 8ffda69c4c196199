"""Progress bars, drawn by the host between compiled calls."""

from typing import Any

from tqdm.auto import tqdm


def progress_bar(show: bool | None, **options: Any) -> tqdm:
    """A bar that by default appears only on a terminal, and after two seconds."""
    hidden = None if show is None else not show
    return tqdm(disable=hidden, delay=0 if show else 2, leave=False, **options)
