from xml.etree import ElementTree

import pytest

from attendant.core.errors import InvalidRequestError, TooLargeError
from tests.shouting import read, translated

TEXT = "café “one”\r\n\r\ntwo\ufdd0\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
def test_unicode_comes_back_as_it_was_saved(encoding):
    assert translated(TEXT.encode(encoding), "text") == TEXT.upper().encode(encoding)


@pytest.mark.parametrize(
    ("text", "encoding", "options", "is_assumed"),
    [
        ("café “one”", "cp1252", {}, True),
        ("привет", "cp1251", {"source": "ru"}, True),
        ("привет", "koi8-r", {"encoding": "koi8-r"}, False),
    ],
)
def test_an_older_encoding_becomes_utf8(text, encoding, options, is_assumed):
    assert translated(text.encode(encoding), "text", **options) == text.upper().encode()
    warnings = read(text.encode(encoding), "text", **options).warnings
    assert [warning.code for warning in warnings] == ["assumed_encoding"] * is_assumed


def test_html_keeps_the_encoding_that_it_declares():
    page = '<meta charset="iso-8859-1"><p>café'.encode("latin-1")
    assert translated(page, "html", lambda text: f"{text} ș").endswith(b"caf\xe9 &#537;")


@pytest.mark.parametrize("data", ["äöüß\nä".encode()[:-1], b"plain\n\x00\x01"])
def test_what_is_no_text_is_refused_with_its_line(data):
    with pytest.raises(InvalidRequestError, match="line 2"):
        read(data, "text")


def test_a_file_past_the_limit_is_refused_unread():
    with pytest.raises(TooLargeError, match=r"limits\.characters"):
        read("a" * 100, "text", characters=10)


def test_a_strange_encoding_is_refused_like_any_other():
    with pytest.raises(InvalidRequestError, match="not idna"):
        read(b"Hi \xe9", "text", encoding="idna")


def test_a_file_of_little_but_markup_is_refused():
    with pytest.raises(TooLargeError, match="lines and markup"):
        read("|a" * 20, "markdown", characters=100)


@pytest.mark.parametrize(
    ("declared", "saved", "written"),
    [
        ("us-ascii", "ascii", "us-ascii"),
        ("iso-8859-1", "latin-1", "iso-8859-1"),
        ("iso-8859-2", "iso-8859-2", "iso-8859-2"),
        ("iso-8859-1", "utf-8", "utf-8"),
        ("us-ascii", "cp1252", "utf-8"),
        ("utf-8", "cp1252", "utf-8"),
        ("utf-8", "utf-16", "utf-16"),
    ],
)
def test_a_translated_page_is_in_the_encoding_that_it_declares(declared, saved, written):
    page = '<?xml version="1.0" encoding="{0}"?><html><meta charset="{0}"/><p>café</p></html>'
    data = page.format(declared).encode(saved, "xmlcharrefreplace")
    result = translated(data, "html", lambda text: f"{text} “œuf” ș")
    root = ElementTree.fromstring(result)
    assert (root.findtext("p"), root.find("meta").get("charset")) == ("café “œuf” ș", written)
    assert f'encoding="{written}"' in result.decode(written)


def test_a_declaration_in_a_comment_is_none():
    page = '<!-- <meta charset="koi8-r"> --><p>café'
    assert translated(page.encode("cp1252"), "html") == page.replace("café", "CAFÉ").encode()


@pytest.mark.parametrize("word", ["Łódź".encode("iso-8859-2"), "Łódź".encode()])
def test_a_po_file_is_read_as_it_declares_and_comes_back_in_utf8(word):
    header = b'msgid ""\nmsgstr "Content-Type: text/plain; charset=ISO-8859-2\\n"\n\n'
    result = translated(header + b'msgid "in %s"\nmsgstr ""\n' % word, "po").decode()
    assert "charset=UTF-8" in result
    assert 'msgstr "IN ŁÓDŹ"' in result


@pytest.mark.parametrize("escaped", [r"caf\303\251", r"caf\351", r"\143af\xe9"])
def test_bytes_that_a_po_file_escapes(escaped):
    assert 'msgstr "CAFÉ"' in translated(f'msgid "{escaped}"\nmsgstr ""\n', "po")
