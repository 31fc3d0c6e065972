"""A progress bar on the terminal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tqdm import tqdm


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[[float], object]]:
    """Yields a function that takes the share that is done."""
    with tqdm(
        desc=title, total=1, disable=None, leave=False, bar_format="{l_bar}{bar}| {elapsed}"
    ) as bar:
        yield lambda share: bar.update(share - bar.n)
