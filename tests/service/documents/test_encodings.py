import pytest

from attendant.service.errors import InvalidRequestError, TooLargeError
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
    notices = read(text.encode(encoding), "text", **options).notices
    assert [notice.code for notice in notices] == ["assumed_encoding"] * is_assumed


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


def test_so_is_a_file_of_little_but_markup():
    with pytest.raises(TooLargeError, match="lines and markup"):
        read("|a" * 20, "markdown", characters=100)
