import numpy as np
import pytest
import regex
from hypothesis import given
from hypothesis import strategies as st

from attendant.core.warnings import Warnings
from attendant.runtime.encoder_tokenizer import EncoderTokenizer
from attendant.service.tasks.encoders.postprocess import best_answer, find_entities
from attendant.service.tasks.encoders.preprocess import Preprocessor
from attendant.service.tasks.encoders.request import EncoderRequest

BITS = [
    "Anna",
    "e\u0301",
    "é",
    "Łódź",
    "👨‍👩‍👧",
    "🇳🇴",
    "👍🏽",
    "東京",
    " ",
    "  ",
    "\n",
    ",",
    "ﬁ",
    "½",
    "İ",
]
TOKENIZERS = ["classifier", "filler", "tagger"]
"""WordPiece, byte-level BPE and SentencePiece."""


def tagged(encoders, name, text, tags, labels):
    """The entities that result if each token gets the tag of its last character."""
    (tokens,) = EncoderTokenizer(encoders.bundle(name).folder).read([text])
    chosen = [labels.index(tags[max(end - 1, 0)]) for _, end in tokens.offsets]
    found = find_entities(text, tokens, 9 * np.eye(len(labels), dtype="f")[chosen], labels)
    return [(each.label, each.text, each.start) for each in found]


@pytest.mark.parametrize("name", TOKENIZERS)
def test_offsets_count_code_points_past_accents_and_emoji(encoders, name):
    parts = [
        ("👨‍👩‍👧 ", "O"),
        ("Zoe\u0308", "B-PER"),
        (" Ré", "I-PER"),
        (", 🇳🇴 (", "O"),
        ("Café", "B-LOC"),
    ]
    text = "".join(part for part, _ in parts) + ")"
    tags = [tag for part, tag in parts for _ in part] + ["O"]
    assert tagged(encoders, name, text, tags, ["O", "B-PER", "I-PER", "B-LOC"]) == [
        ("PER", "Zoe\u0308 Ré", 6),
        ("LOC", "Café", text.index("Café")),
    ]


@pytest.mark.parametrize("name", TOKENIZERS)
def test_a_soft_hyphen_does_not_split_a_word(encoders, name):
    found = tagged(encoders, name, "Gel\xadsen b", ["B-X"] * 9, ["B-X"])
    assert [text for _, text, _ in found] == ["Gel\xadsen", "b"]


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ("B-X I-X B-X O", ["a b", "c"]),
        ("I-X I-X I-Y I-X", ["a b", "c", "d"]),
        ("S-X B-X E-X I-X", ["a", "b c", "d"]),
        ("X X O X", ["a b", "d"]),
        ("LOC LOC U-LOC O", ["a b", "c"]),
    ],
)
def test_each_scheme_of_tags_is_read(encoders, tags, expected):
    by_character = [tag for tag in tags.split() for _ in range(2)]
    found = tagged(encoders, "classifier", "a b c d", by_character, sorted(set(by_character)))
    assert [text for _, text, _ in found] == expected


@pytest.mark.parametrize("name", TOKENIZERS)
@given(st.lists(st.sampled_from(BITS), min_size=1, max_size=8).map("".join))
def test_no_span_cuts_a_character_or_overlaps_another(encoders, name, text):
    edges = {0, *(character.end() for character in regex.finditer(r"\X", text))}
    done = 0
    for _, found, start in tagged(encoders, name, text, ["B-X"] * len(text), ["B-X"]):
        assert done <= start
        assert {start, done := start + len(found)} <= edges


@given(st.integers(1, 400), st.integers(1, 32))
def test_windows_fit_overlap_and_cover_the_context(encoders, words, asked):
    bundle = encoders.bundle("reader")
    request = EncoderRequest(task="answer", inputs=[("is " * asked, "cat " * words)], deadline=0)
    (text,) = Preprocessor(bundle.folder, bundle.manifest).read(request, Warnings())
    windows = [window.passage for window in text.windows]
    assert all(len(window) <= 64 and (window.sides == 0).sum() == asked for window in windows)
    starts = [set(window.offsets[window.sides == 1, 0] // 4) for window in windows]
    assert set().union(*starts) == set(range(words))
    assert all(len(a & b) >= 14 and b - a for a, b in zip(starts, starts[1:], strict=False))  # noqa: RUF007


def test_an_answer_is_empty_where_the_model_finds_none_likelier(encoders):
    context = "anna lives in oslo"
    (window,) = EncoderTokenizer(encoders.bundle("reader").folder).read([("cat", context)])
    logits = np.zeros((len(window), 2), "f")
    logits[-2] = 3
    found_sum, found = best_answer(context, window, logits)
    logits[0] = 4
    none_sum, none = best_answer(context, window, logits)
    assert (found.text, none.text, none.start, none.end) == ("oslo", "", 0, 0)
    assert none_sum < found_sum
