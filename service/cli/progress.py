"""A progress bar on the terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], object]]:
    """Show a bar on the terminal. Yields a function to call with the progress, from 0 to 1."""
    with tqdm(
        desc=title, total=1, disable=None, leave=False, bar_format="{l_bar}{bar}| {elapsed}"
    ) as bar:
        yield lambda share: bar.update(share - bar.n)
