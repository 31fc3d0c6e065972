"""Read test sets: a text file, or two whose lines are translations of each other."""

import gzip
import zlib
from pathlib import Path

from attendant.core.errors import InvalidRequestError
from attendant.core.text import decode_local


def read_parallel_text(
    first: Path, second: Path, encoding: str | None = None
) -> tuple[list[str], list[str]]:
    """The lines of both, without those that are empty in both."""
    left, right = (_lines(read_text(file, encoding)) for file in (first, second))
    if len(left) != len(right):  # An editor may have added empty lines at the end of one.
        left, right = map(_without_empty_end, (left, right))
    if len(left) != len(right):
        raise InvalidRequestError(
            f"{first} has {len(left):,} lines and {second} has {len(right):,}; "
            "each line needs its translation on the same line of the other file"
        )
    pairs = [pair for pair in zip(left, right, strict=True) if any(pair)]
    return [one for one, _ in pairs], [other for _, other in pairs]


def read_text(file: Path, encoding: str | None = None) -> str:
    """A file's text, which may be gzipped. Raises if it is empty or cannot be read."""
    try:
        data = file.read_bytes()
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (OSError, EOFError, zlib.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InvalidRequestError(f"cannot read {file}: {cause}") from None
    text = decode_local(data, str(file), InvalidRequestError, encoding)
    if not text or text.isspace():
        raise InvalidRequestError(f"{file} is empty")
    return text


def read_lines(file: Path, encoding: str | None = None) -> list[str]:
    return _without_empty_end(_lines(read_text(file, encoding)))


def _lines(text: str) -> list[str]:
    # Not `splitlines`, and a lone CR only in a file without LF: corpora hold U+2028 and stray CRs
    # inside sentences, and splitting there would shift every line after.
    end = "\n" if "\n" in text.rstrip() or "\r" not in text.rstrip() else "\r"
    return [line.strip() for line in text.removesuffix(end).split(end)]


def _without_empty_end(lines: list[str]) -> list[str]:
    return lines[: next(count for count in range(len(lines), 0, -1) if lines[count - 1])]
