from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from attendant.service.errors import InvalidRequestError
from tests.shouting import passages, read, translated


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("<p>She turned <b>the lamp</b> off.</p>", ["She turned <the lamp> off."]),
        ("<P>One<P>Two <B>x</b>", ["One", "Two <x>"]),
        ("<p>The cat\n\tis asleep.<br>Hush <img src=a></p>", ["The cat_is asleep.|Hush °"]),
        ("Run <code>make <b>all</b></code> now", ["Run # now"]),
        ('<a href="/">Home</a> <a href="/a">About</a>', ["<Home> |<About>"]),
        ("<p>See <a>one</a> <a>two</a></p>", ["See <one> <two>"]),
        ("a <b>b <i>c</b> d</i>", ["a <b |c> d|"]),
        ("<a href=/docs/>Read</a> it <b/>", ["<Read> it #"]),
        ("Long ago<sup>[1]</sup>, 1<sup>st</sup>", ["Long ago°, 1<st>"]),
        ('<ul><li translate="no">Keep<li>Go</ul>', ["Go"]),
        ('<div class="a notranslate">No <p translate=yes>Yes</p> no</div>', ["Yes"]),
        ("<pre>a <b>b</b></pre><style>p { a: '<p>' }</style><svg><text>x</text></svg>", []),
        ("Hi {{ a > b }} {% if c %}and <?= $d ?> <!-- no -->", ["Hi # |and # °"]),
        ("a < b &unknown; AT&T &eacute;", ["a < b # AT&T é"]),
    ],
)
def test_the_model_gets_whole_sentences_and_no_code(source, expected):
    assert passages(source, "html") == expected


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("<p>Use &lt;b&gt;&nbsp;&copy;</p>", "<p>USE &lt;B&gt;&nbsp;&copy;</p>"),
        ("<img ALT=dog title='a \"b\"' src=x>", '<img ALT="DOG" title=\'A "B"\' src=x>'),
        ('<a href="a>b" title="x">y</a>', '<a href="a>b" title="X">Y</a>'),
        ("<html lang=en><title>hi</title>", '<html lang="de"><title>HI</title>'),
        (
            '<input type=submit value="go"><input value="x">',
            '<input type=submit value="GO"><input value="x">',
        ),
        ('<meta name=description content="a">', '<meta name=description content="A">'),
        ('<img translate="no" alt="a">b', '<img translate="no" alt="a">B'),
    ],
)
def test_only_what_people_read_changes(source, expected):
    assert translated(source, "html") == expected


def test_what_the_model_writes_stays_text():
    result = translated('<p title="a">b</p>', "html", lambda text: '"><script>&')
    assert result == '<p title="&quot;&gt;&lt;script&gt;&amp;">"&gt;&lt;script&gt;&amp;</p>'


@pytest.mark.parametrize("damage", ["<!-- a", "<script>a", '<a href="b', "<?php a"])
def test_markup_that_never_ends_is_refused_with_its_line(damage):
    with pytest.raises(InvalidRequestError, match="'sample', line 3: "):
        read(f"<p>a</p>\r\n\r\n{damage}", "html")


BITS = ["<p>", "</p>", "<b>", "</b>", "<code>", "</code>", "<li>", "<br/>", "<i translate=no>"]
BITS += ["</i>", "<img alt='a b'>", "word", " ", "\n", "&amp;", "&", "<", ">", "\ufdd0", "<!--c-->"]


@given(st.lists(st.sampled_from(BITS), max_size=25).map("".join))
def test_a_translation_that_changes_nothing_gives_the_same_bytes(source):
    with suppress(InvalidRequestError):
        assert translated(source, "html", str) == source
