import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.shouting import passages, read, translated


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("A **b *c*** `d` [e](f) <http://g.h>", ["A <b <c>> # <e> #"]),
        ("> one\n> two  \n> three", ["one~two|three"]),
        ("---\ntitle: a\n---\n# b #\n\n    code\n\n```\ncode\n```", ["b"]),
        ("- [x] a[^1] $x^2$ :smile:\n\n[^1]: b", ["| a° # °", "| b"]),
        ("---\nlast updated: a\n---\nb", ["b"]),
        ('!!! note "a b"\n    c\n\n    d\n\ne\n\n    code', ["a b", "c", "d", "e"]),
        ("[^1]: a\n\n    b", ["| a", "b"]),
        ("costs $5 or $6", ["costs $5 or $6"]),
        ("Press <kbd>a *b*</kbd>, <b>c</b>", ["Press #, <c>"]),
        ('<div translate="no">\n\nKeep\n\n</div>\n\nGo', ["Go"]),
        ("see https://a.org/_b_/c", ["see https://a.org/_b_/c"]),
    ],
)
def test_the_model_gets_whole_sentences_and_no_code(source, expected):
    assert passages(source, "markdown") == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('[a](u "t") ![b *c*](u)', '[A](u "T") ![B *C*](u)'),
        ("[a] and [a][]\n\n[a]: u", "[A][a] AND [A][a]\n\n[a]: u"),
        ("1. a\r\n   b\r\n\r\n\t* c\r\n", "1. A\r\n   B\r\n\r\n\t* C\r\n"),
        ("| a | a \\| `b` |\n|-|-|\n|c||", "| A | A \\| `b` |\n|-|-|\n|C||"),
        ("a \\* b * c &amp; d", "A \\* B * C &amp; D"),
        ("> a `b\n> c` d\n\ne\n===", "> A `b\n> c` D\n\nE\n==="),
        (
            "<p align=center>\n  <img alt=a>\n  b\n</p>",
            '<p align=center>\n  <img alt="A">\n  B\n</p>',
        ),
    ],
)
def test_only_the_words_change(source, expected):
    assert translated(source, "markdown") == expected


@pytest.mark.parametrize("written", ["1. Mai", "- a", "# a", "> a", "a *b* [c](d) <e> `f`"])
def test_what_the_model_writes_stays_text(written):
    result = translated("May", "markdown", lambda text: written)
    (inline,) = (token for token in MarkdownIt().parse(result) if token.type == "inline")
    assert (inline.level, [child.content for child in inline.children]) == (1, [written])


def test_a_block_that_cannot_be_rewritten_is_warned_of():
    source = "> <div>\n> a\n> </div>"
    assert translated(source, "markdown") == source
    assert read(source, "markdown").notices[0].message == "lines 1 to 3 are left as they are"


BITS = ["word", " ", "\n", "\n\n", "\r\n", "\t", "> ", "- ", "1. ", "# ", "*", "**", "_", "~~", "`"]
BITS += [
    "[",
    "]",
    "](u)",
    "![",
    "\\",
    "|",
    "\n|-|-|\n",
    "<b>",
    "</b>",
    "&lt;",
    "<a@b.c>",
    "\x0c",
    "\xa0",
]


@settings(max_examples=600)
@given(st.lists(st.sampled_from(BITS), max_size=20).map("".join))
def test_the_structure_survives(source):
    def shape(text):
        tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(text)
        return [(t.type, [c.type for c in t.children or () if c.type != "text"]) for t in tokens]

    assert translated(source, "markdown", str) == source
    assert shape(translated(source, "markdown")) == shape(source)
