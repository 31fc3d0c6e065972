import re
from xml.etree.ElementTree import fromstring

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from attendant.core.errors import InvalidRequestError
from attendant.service.tasks.documents.document import render
from attendant.service.tasks.documents.markup.elements import MarkupLanguage
from attendant.service.tasks.documents.markup.html import read_html
from tests.shouting import read, shout, translated, unit_texts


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
        ("<pre>a <b>b</b></pre><style>p { a: '<p>' }</style>", []),
        ("a <svg><style>b{}</style><text>c</text><text>d</text></svg> e", ["a ° e", "c", "d"]),
        ("<svg translate=no aria-label=a><text>b</text></svg>", []),
        ("a<sup>[citation needed]</sup> b", ["a° b", "[citation needed]|"]),
        ("Hi {{ a > b }} {% if c %}and <?= $d ?> <!-- no -->", ["Hi # |and # °"]),
        ("a < b &unknown; AT&T &eacute;", ["a < b # AT&T é"]),
    ],
)
def test_the_model_gets_whole_sentences_and_no_code(source, expected):
    assert unit_texts(source, "html") == expected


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
        (
            "<svg aria-label='a'><title>b</title></svg>",
            "<svg aria-label='A'><title>B</title></svg>",
        ),
        ('<textarea placeholder="a"></textarea>', '<textarea placeholder="A"></textarea>'),
        ('<optgroup label="a"><th abbr="b">', '<optgroup label="A"><th abbr="B">'),
        ('<img alt="by <?= $a ?> now">', '<img alt="BY <?= $a ?> NOW">'),
        ('<img translate="no" alt="a">b', '<img translate="no" alt="a">B'),
    ],
)
def test_only_what_people_read_changes(source, expected):
    assert translated(source, "html") == expected


def test_what_the_model_writes_stays_text():
    result = translated('<p title="a">b</p>', "html", lambda text: '"><script>&')
    assert result == '<p title="&quot;&gt;&lt;script&gt;&amp;">"&gt;&lt;script&gt;&amp;</p>'


@pytest.mark.parametrize(
    "damage", ["<!-- a", "<!DOCTYPE a [<!ENTITY b 'c'>", "<script>a", '<a href="b', "<?php a"]
)
def test_markup_that_never_ends_is_refused_with_its_line(damage):
    with pytest.raises(InvalidRequestError, match="'sample', line 3: "):
        read(f"<p>a</p>\r\n\r\n{damage}", "html")


def in_xml(source, translate=shout):
    document = read_html(source, "de", MarkupLanguage(is_xml=True))
    return "".join(render(document.items, map(translate, document.texts)))


@pytest.mark.parametrize(
    "doctype",
    [
        "<!DOCTYPE a [<!ELEMENT a (#PCDATA)>]>",
        """<!DOCTYPE a SYSTEM "a[1].dtd" [\n<!-- it's ]> --><?pi ]> ?>\n<!ENTITY b "]>">\n] >""",
        '<!DOCTYPE a PUBLIC "-//a//b" "c.dtd">',
    ],
)
def test_a_doctype_is_kept_whole(doctype):
    assert in_xml(f"{doctype}<a>go</a>") == f"{doctype}<a>GO</a>"


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("<![CDATA[a < b & c]]>", "<![CDATA[A < B & C]]>"),
        ("<![CDATA[<p class=a>b &amp; c</p>]]>", "<![CDATA[<p class=a>B &amp; C</p>]]>"),
        ("a &amp; <![CDATA[b]]> c", "A &amp; <![CDATA[B]]> C"),
        ("a <![CDATA[b & c]]>", "A <![CDATA[B & C]]>"),
        ("<b translate='no'><![CDATA[a]]></b>", "<b translate='no'><![CDATA[a]]></b>"),
    ],
)
def test_the_text_in_cdata_is_translated(source, expected):
    assert in_xml(f"<a>{source}</a>") == f"<a>{expected}</a>"


def test_what_the_model_writes_stays_inside_cdata():
    assert fromstring(in_xml("<a><![CDATA[b]]></a>", lambda _: "c ]]> <d> &")).text == "c ]]> <d> &"


@pytest.mark.parametrize(
    ("source", "words"),
    [
        ("<textarea>Write to us</textarea>", "Write to us"),
        ('<!DOCTYPE a [<!ENTITY b "All rights reserved">]>', "All rights reserved"),
        ("<textarea translate=no>Write to us</textarea><pre>Run it now.</pre>", None),
    ],
)
def test_text_that_is_left_is_reported(source, words):
    warnings = read(f"{source}<p>go</p>", "html").warnings
    assert [(n.code, words in n.message) for n in warnings] == [("not_translated", True)] * bool(
        words
    )


BITS = ["<p>", "</p>", "<b>", "</b>", "<code>", "</code>", "<li>", "<br/>", "<i translate=no>"]
BITS += ["</i>", "<img alt='a b'>", "word", " ", "\n", "&amp;", "&", "<", ">", "\ufdd0", "<!--c-->"]


MARKUP = st.lists(st.sampled_from(BITS), max_size=25).map("".join)
UNFINISHED_TAG = re.compile(r"<word[^>]*\Z")
"""The only damage that these bits can make."""


@given(MARKUP.filter(lambda source: not UNFINISHED_TAG.search(source)))
def test_a_translation_that_changes_nothing_gives_the_same_bytes(source):
    assert translated(source, "html", str) == source
    assert translated(f"<h1>go</h1>{source}", "html").startswith("<h1>GO</h1>")


@given(MARKUP)
@example("")
def test_any_page_that_ends_inside_a_tag_is_refused(source):
    with pytest.raises(InvalidRequestError, match="has no >"):
        read(f"{source}<word", "html")
