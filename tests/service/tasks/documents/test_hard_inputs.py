"""Documents whose structure is easy to lose, through the real t5-small. No wording is asserted."""

import base64
import re
from io import BytesIO
from xml.etree.ElementTree import fromstring

import docx
import pytest
import srt
import webvtt
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls


def translate(t5, text, target="de", format="text"):
    body = {"text": text, "source": "en", "target": target, "format": format}
    (translation,) = t5.post("/v1/translate", json=body).raise_for_status().json()["translations"]
    return translation["text"]


def upload(t5, name, data, target="de"):
    fields = {"source": "en", "target": target, "output": "json"}
    response = t5.post("/v1/translate/file", files={"file": (name, data)}, data=fields)
    return response.raise_for_status().json()


def translate_file(t5, name, data, target="de"):
    result = base64.b64decode(upload(t5, name, data, target)["content_base64"])
    return result.decode() if isinstance(data, str) else result


def translate_xml(t5, xml):
    body = {"text": [xml], "source_lang": "EN", "target_lang": "DE", "tag_handling": "xml"}
    return t5.post("/v2/translate", json=body).raise_for_status().json()["translations"][0]["text"]


def translate_cue(t5, cue):
    text = translate_file(t5, "film.srt", f"1\n00:00:01,000 --> 00:00:04,000\n{cue}\n")
    (subtitle,) = srt.parse(text)
    return subtitle.content.strip()


def translate_paragraph(t5, xml):
    document = docx.Document()
    document.element.body.insert(0, parse_xml(f"<w:p {nsdecls('w')}>{xml}</w:p>"))
    document.save(stream := BytesIO())
    return docx.Document(BytesIO(translate_file(t5, "a.docx", stream.getvalue()))).paragraphs[0]


def run(text, style=""):
    return f'<w:r><w:rPr>{style}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


@pytest.mark.parametrize(
    "prefixes",
    [
        ("[00:01:00.000 --> 00:01:04.000]  ", "[00:01:04.000 --> 00:01:08.000]  "),
        ("[00:01] ", "[00:05] "),
        ("00:01:02 Bill: ", "00:01:09 Rose: "),
        ("[00:12.00]", "[00:17.20]"),
        ("2024-03-01 12:00:00 INFO app.main: ", "2024-03-01 12:00:01 WARN app.main: "),
    ],
)
@pytest.mark.parametrize(
    "second", ["Today we talk about the history of the city", "and thank you for your letters."]
)
@pytest.mark.parametrize("format", ["text", "markdown"])
def test_each_line_of_a_transcript_starts_with_its_time(t5, prefixes, second, format):
    words = ("Good morning and welcome to the show", second)
    text = "\n".join(map(str.__add__, prefixes, words))
    lines = translate(t5, text, "fr", format).split("\n")
    for line, prefix, source in zip(lines, prefixes, words, strict=True):
        assert line.startswith(prefix)
        assert re.fullmatch(r"\D{10,}", line.removeprefix(prefix))
        assert source not in line


def test_each_speaker_keeps_their_words(t5):
    cue = (
        '<font color="red">We must call the doctor right away</font>\n'
        '<font color="white">He is fine</font>'
    )
    pattern = '<font color="red">(.+)</font>\n<font color="white">(.+)</font>'
    first, second = re.fullmatch(pattern, translate_cue(t5, cue)).groups()
    assert "Arzt" in first
    assert re.search(r"\b(er|ihm)\b", second, re.I)


def test_a_sentence_in_italics_keeps_them_on_each_line(t5):
    cue = translate_cue(t5, "<i>We must call the doctor</i>\n<i>before the night comes.</i>")
    assert re.fullmatch(r"<i>[^<\n]+</i>\n<i>[^<\n]+</i>", cue)


def test_the_sentence_after_no_is_not_lost(t5):
    assert re.search("nein.*wart", translate_cue(t5, "No, no, no, no. Wait..."), re.I)


def test_the_header_of_a_vtt_file_names_the_target(t5):
    source = "WEBVTT\nKind: captions\nLanguage: en\n\n00:01.000 --> 00:02.000\nThe door is open.\n"
    result = translate_file(t5, "film.vtt", source)
    assert result.startswith("WEBVTT\nKind: captions\nLanguage: de\n\n")
    assert "Tür" in webvtt.from_string(result)[0].text


def test_a_doctype_with_declarations_is_unchanged(t5):
    doctype = "<!DOCTYPE note [<!ELEMENT note (#PCDATA)>]>"
    result = translate_xml(t5, f"{doctype}<note>The door is open.</note>")
    assert result.startswith(f"{doctype}<note>")
    assert "Tür" in fromstring(result).text


@pytest.mark.parametrize("content", ["The door is open.", "<p>The <b>door</b> is open.</p>"])
def test_the_text_in_cdata_is_translated(t5, content):
    result = translate_xml(t5, f"<note><![CDATA[{content}]]></note>")
    assert re.findall("<.*?>", fromstring(result).text) == re.findall("<.*?>", content)
    assert re.fullmatch(r"<note><!\[CDATA\[.*Tür.*\]\]></note>", result)


@pytest.mark.parametrize("target", ["de", "fr"])
@pytest.mark.parametrize(
    ("format", "distance"),
    [
        ("html", "10&nbsp;km"),
        ("html", "10&#8239;km"),
        ("html", "<b>10</b>&nbsp;km"),
        ("markdown", "10&nbsp;km"),
        ("markdown", "10\xa0km"),
        ("text", "10\xa0km"),
        ("text", "10\u202fkm"),
    ],
)
def test_a_non_breaking_space_still_does_not_break(t5, target, format, distance):
    result = translate(t5, f"The distance is {distance} today.", target, format)
    assert distance in result
    assert "today" not in result


def test_a_non_breaking_space_in_a_docx_still_does_not_break(t5):
    text = translate_paragraph(t5, run("The distance is 10\xa0km today.")).text
    assert "10\xa0km" in text
    assert "today" not in text


@pytest.mark.parametrize(
    "source",
    [
        "<p>It costs <del>$29</del> now.</p>",
        "<p>The price was <del>$29</del> <ins>$19</ins> for a month.</p>",
        "<p>Buy it for <del>€1,250.50</del> and save <ins>20%</ins> today.</p>",
    ],
)
def test_the_sign_of_an_amount_stays_inside_its_tag(t5, source):
    def amounts(html):
        found = re.findall("<(del|ins)>(.*?)</", html)
        return {tag: sorted(re.sub(r"[\s.,]", "", amount)) for tag, amount in found}

    result = translate(t5, source, "fr", "html")
    assert result.split()[0] != source.split()[0]
    assert amounts(result) == amounts(source)
    assert not re.search("[$€%]", re.sub("<(del|ins)>.*?</", "", result))


@pytest.mark.parametrize(
    "source",
    [
        "<p>It is late.<b> The door</b> is open.</p>",
        "<p>We open <b>the door. </b>It is late.</p>",
        "<p>It is late.<b><i> The door</i></b> is open.</p>",
    ],
)
def test_the_space_between_sentences_survives_inside_a_tag(t5, source):
    text = re.sub("<.*?>", "", translate(t5, source, "de", "html"))
    assert "Tür" in text
    assert re.fullmatch(r"\w[^.]+\w\. \w[^.]+\w\.", text)


@pytest.mark.parametrize("name", ["page.md", "page.mdx"])
def test_an_import_is_unchanged(t5, name):
    line, tag = "import Chart from './chart.js';", "<Chart year={2024} />"
    result = translate_file(t5, name, f"{line}\n\nThe door is open.\n\n{tag}\n")
    assert re.fullmatch(rf"{re.escape(line)}\n\n.*Tür.*\n\n{re.escape(tag)}\n", result)


def test_a_definition_list_is_still_one(t5):
    source = "Cache\n: A place where the server keeps recent answers."
    term, definition = translate(t5, source, format="markdown").split("\n")
    assert len(term.split()) == 1
    assert re.fullmatch(": .*Antworten.*", definition)


def test_the_body_of_a_tab_is_translated(t5):
    result = translate(t5, '=== "Tab"\n\n    The door is open.\n', format="markdown")
    assert re.fullmatch(r'=== "[^"]+"\n\n    \w.*Tür.*\n', result)


UNDERLINED = run("the settings page of your account", '<w:u w:val="single"/>')


@pytest.mark.parametrize("styled", [UNDERLINED, f"<w:hyperlink>{UNDERLINED}</w:hyperlink>"])
@pytest.mark.parametrize("end", ["", run("."), run(" and save it.")])
def test_the_space_before_a_link_stays_plain(t5, styled, end):
    paragraph = translate_paragraph(t5, run("Go to ") + styled + end)
    runs = [r for each in paragraph.iter_inner_content() for r in getattr(each, "runs", [each])]
    underlined = "".join(each.text for each in runs if each.underline)
    assert "Konto" in underlined
    assert underlined == underlined.strip()
    assert runs[0].text.endswith(" ")
    assert not runs[0].underline


def test_text_that_is_left_comes_with_a_warning(t5):
    source = "The door is open.\n\n    This line was indented by mistake.\n"
    (warning,) = upload(t5, "page.md", source)["warnings"]
    assert warning["code"] == "not_translated"
    assert "indented by mistake" in warning["message"]
