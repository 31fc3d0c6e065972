"""Have a server classify labelled texts, and score it."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from attendant.core.errors import InvalidRequestError, quote, quote_all
from attendant.service.evaluation.parallel_text import read_text
from attendant.service.evaluation.remote import model_card, post_all

TEXTS_PER_REQUEST = 32
_HEADER = re.compile(r'^(?:.*([\t,;]))?[" ]*label[" ]*(?:([\t,;]).*)?\r?$', re.I | re.M)
_NOT_TEXTS = ("label", "id", "idx", "index", "")


@dataclass(frozen=True)
class Example:
    """One row of a test set: a text or a pair of texts, and the right label."""

    texts: tuple[str, ...]
    label: str


@dataclass(frozen=True)
class Accuracy:
    model: str
    examples: int
    accuracy: float
    macro_f1: float


def read_examples(file: Path, encoding: str | None = None) -> list[Example]:
    """Read a table with a `label` column and one or two of text. Lines above it are skipped."""
    text = read_text(file, encoding)
    header = next((found for found in _HEADER.finditer(text) if found[1] or found[2]), None)
    if header is None:
        raise InvalidRequestError(f"{file} needs a header with the column 'label', and one of text")
    delimiter, title_lines = header[1] or header[2], text.count("\n", 0, header.start())
    # GLUE's files are split at tabs alone, and hold stray quotes. A spreadsheet quotes whole cells.
    is_bare = delimiter == "\t" and re.search(r'(?m)(^|\t)"(?!([^"]|"")*+"(\t|\r?$))', text)
    csv.field_size_limit(max(len(text), csv.field_size_limit()))
    rows = csv.reader(
        re.findall(r".*\n|.+", text[header.start() :]),
        delimiter=delimiter,
        quoting=csv.QUOTE_NONE if is_bare else csv.QUOTE_MINIMAL,
    )
    try:
        names = [name.strip().lower() for name in next(rows)]
        places = [place for place, name in enumerate(names) if name not in _NOT_TEXTS]
        if not 1 <= len(places) <= 2:
            raise csv.Error(f"beside the label, one or two columns; it has {quote_all(names)}")
        examples = []
        for row in filter(lambda row: "".join(row).strip(), rows):
            if len(row) != len(names):
                raise csv.Error(f"{len(names)} cells, as the header has; it has {len(row)}")
            texts = tuple(row[place].strip() for place in places)
            examples.append(Example(texts, row[names.index("label")].strip()))
    except csv.Error as error:
        line = title_lines + rows.line_num
        raise InvalidRequestError(f"{file}, line {line}: expected {error}") from None
    if not examples:
        raise InvalidRequestError(f"{file} has a header, and no rows")
    return examples


def measure(url: str, examples: Sequence[Example], model: str | None) -> Accuracy:
    card = model_card(url, model, "classification")
    right = [_meant(example.label, card.labels) for example in examples]
    found = post_all(
        url,
        "/v1/classify",
        [dict(zip(("text", "text_pair"), each.texts, strict=False)) for each in examples],
        unit="rows",
        per_request=TEXTS_PER_REQUEST,
        body=lambda part: {"model": card.id, "input": part, "top_k": 1},
        read=lambda answer: [best["label"] for (best,) in answer["results"]],
        too_long="shorten that row",
    )
    hits = [ours for ours, theirs in zip(found, right, strict=True) if ours == theirs]
    f1 = (2 * hits.count(c) / (found.count(c) + right.count(c)) for c in {*found, *right})
    return Accuracy(card.id, len(right), len(hits) / len(right), fmean(f1))


def _meant(label: str, labels: Sequence[str]) -> str:
    """The model's label that a file's label names, in any letter case or by its number."""
    known = {str(number): name for number, name in enumerate(labels)}
    known |= {name.casefold(): name for name in labels}
    if label.casefold() not in known:
        raise InvalidRequestError(
            f"the label {quote(label)} is none of the model's, {quote_all(labels)}, nor its number"
        )
    return known[label.casefold()]
