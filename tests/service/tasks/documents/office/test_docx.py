import re
from io import BytesIO
from zipfile import ZIP_DEFLATED, ZipFile

import docx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from attendant.core.errors import InvalidRequestError, TooLargeError
from attendant.service.tasks.translation.spans import TAG
from tests.shouting import read, translated, unit_texts

MAIN = "word/document.xml"


def saved(document):
    document.save(stream := BytesIO())
    return stream.getvalue()


def with_paragraph(xml):
    document = docx.Document()
    document.element.body.insert(0, parse_xml(f"<w:p {nsdecls('w')}>{xml}</w:p>"))
    return saved(document)


def run(text, style=""):
    return f'<w:r><w:rPr>{style}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def field(kind):
    return f'<w:r><w:fldChar w:fldCharType="{kind}"/></w:r>'


def changed(data, name, change):
    with ZipFile(BytesIO(data)) as old, ZipFile(stream := BytesIO(), "w", ZIP_DEFLATED) as new:
        for member in old.namelist():
            new.writestr(member, change(old.read(member)) if member == name else old.read(member))
    return stream.getvalue()


def test_styles_tables_and_headers_survive():
    document = docx.Document()
    document.add_heading("a title")
    paragraph = document.add_paragraph("she turned ", "List Bullet")
    paragraph.add_run("the <lamp>").bold = True
    paragraph.add_run(" off\tnow")
    document.add_table(1, 1).cell(0, 0).text = "a cell"
    document.sections[0].header.paragraphs[0].text = "above"
    result = docx.Document(BytesIO(translated(saved(document), "docx")))
    assert [(p.text, p.style.name) for p in result.paragraphs] == [
        ("A TITLE", "Heading 1"),
        ("SHE TURNED THE <LAMP> OFF\tNOW", "List Bullet"),
    ]
    assert [run.text for run in result.paragraphs[1].runs if run.bold] == ["THE <LAMP>"]
    assert result.tables[0].cell(0, 0).text == "A CELL"
    assert result.sections[0].header.paragraphs[0].text == "ABOVE"


PAGE = "<w:r><w:instrText>PAGE</w:instrText></w:r>"
BOX = f"<w:r><w:pict><w:txbxContent><w:p>{run('boxed')}</w:p></w:txbxContent></w:pict></w:r>"


@pytest.mark.parametrize(
    ("xml", "expected"),
    [
        (run("on") + "<w:proofErr/>" + run("e word", '<w:lang w:val="en"/>'), ["one word"]),
        (run("see the ") + f"<w:hyperlink>{run('a', '<w:b/>')}</w:hyperlink>", ["see the <<a>>"]),
        (
            run("p ") + field("begin") + PAGE + field("separate") + run("3") + field("end"),
            ["p <3>"],
        ),
        (run("a") + '<w:r><w:footnoteReference w:id="1"/></w:r>' + run(" b"), ["a° b"]),
        (run("use ") + run("ls", '<w:rStyle w:val="VerbatimChar"/>'), ["use #"]),
        ("<w:del><w:r><w:delText>a</w:delText></w:r></w:del>" + run("b"), ["°b"]),
        (f"<w:sdt><w:sdtPr/><w:sdtContent>{run('a')}</w:sdtContent></w:sdt>", ["<a>"]),
        (run("a") + run("1", '<w:vertAlign w:val="superscript"/>'), ["a°"]),
        (run("a") + BOX, ["a°", "boxed"]),
    ],
)
def test_a_paragraph_is_one_unit_and_keeps_what_it_holds(xml, expected):
    def elements(data):
        names = re.findall(r"<(w:\w+)", ZipFile(BytesIO(data)).read(MAIN).decode())
        return set(names) - {"w:proofErr", "w:lang", "w:rPr"}

    source = with_paragraph(xml)
    result = translated(source, "docx")
    assert unit_texts(source, "docx") == expected
    assert unit_texts(result, "docx") == [text.upper() for text in expected]
    assert elements(result) == elements(source)


def test_styles_follow_their_words_to_other_places():
    def swapped(text):
        first, second, third, fourth = (found[0] for found in TAG.finditer(text))
        return f"{third}i{fourth} and {first}b{second}"

    source = with_paragraph(run("b", "<w:b/>") + run(" and ") + run("i", "<w:i/>"))
    runs = docx.Document(BytesIO(translated(source, "docx", swapped))).paragraphs[0].runs
    expected = [("i", None, True), (" and ", None, None), ("b", True, None)]
    assert [(each.text, each.bold, each.italic) for each in runs] == expected


@pytest.mark.parametrize(
    ("damage", "place"),
    [
        (lambda data: data[:-50], "the zip's directory"),
        (lambda data: b"\xd0\xcf\x11\xe0" + data, "password"),
        (lambda data: changed(data, MAIN, lambda xml: xml[:-9]), f"{MAIN}, line 2, column"),
        (lambda data: changed(data, MAIN, lambda xml: b"<!DOCTYPE a []><a/>"), "DOCTYPE"),
        (lambda data: data.replace(b"word/document.xml", b"word/whatever.xml"), "missing"),
    ],
)
def test_damage_is_refused_with_its_place(damage, place):
    with pytest.raises(InvalidRequestError, match=place):
        read(damage(with_paragraph(run("a"))), "docx")


def test_a_small_zip_of_a_large_file_is_refused():
    bomb = changed(with_paragraph(run("a")), "word/styles.xml", lambda xml: b" " * 10**7)
    with pytest.raises(TooLargeError, match="document_bytes"):
        read(bomb, "docx", document_bytes=10**6)


def added(data, name, content):
    with ZipFile(stream := BytesIO(data), "a") as archive:
        archive.writestr(name, content)
    return stream.getvalue()


def part(data, name):
    return ZipFile(BytesIO(data)).read(name).decode()


@pytest.mark.parametrize(
    "xml",
    [
        f'<w:r><w:drawing><wp:docPr {nsdecls("wp")} name="b" descr="a &amp; a"/></w:drawing></w:r>',
        f'<w:hyperlink w:anchor="b" w:tooltip="a &amp; a">{run("1")}</w:hyperlink>',
        '<w:r><w:pict><v:textpath xmlns:v="v" id="b" string="a &amp; a"/></w:pict></w:r>',
    ],
)
def test_descriptions_tips_and_watermarks_are_translated(xml):
    result = part(translated(with_paragraph(xml), "docx"), MAIN)
    assert '="A &amp; A"' in result
    assert '="b"' in result


def test_the_title_that_fills_a_cover_page_is_translated():
    document = docx.Document()
    document.core_properties.title, document.core_properties.author = "a & b", "ann"
    result = docx.Document(BytesIO(translated(saved(document), "docx"))).core_properties
    assert (result.title, result.author) == ("A & B", "ann")


CHART = (
    f"<c:chartSpace {nsdecls('c', 'a')}><c:rich><a:p><a:pPr/>"
    '<a:r><a:rPr b="1"/><a:t>{}</a:t></a:r><a:endParaRPr/></a:p></c:rich>'
    '<c:strCache><c:pt idx="0"><c:v>{}</c:v></c:pt></c:strCache></c:chartSpace>'
)


@pytest.mark.parametrize("name", ["word/charts/chart1.xml", "word/diagrams/data1.xml"])
def test_the_text_of_charts_and_smartart_is_translated(name):
    source = added(with_paragraph(run("a")), name, CHART.format("sales by year", "12"))
    assert part(translated(source, "docx"), name) == CHART.format("SALES BY YEAR", "12")
    assert not read(source, "docx").warnings


@pytest.mark.parametrize(
    ("name", "content", "named"),
    [
        ("word/charts/chart1.xml", CHART.format("a", "North"), "North"),
        ("word/diagrams/data1.xml", "<a", "data1.xml"),
        ("word/embeddings/Sheet1.xlsx", "", "Sheet1.xlsx"),
        ("word/afchunk.mht", "", "afchunk.mht"),
    ],
)
def test_a_part_that_is_left_is_reported(name, content, named):
    (warning,) = read(added(with_paragraph(run("a")), name, content), "docx").warnings
    assert (warning.code, named in warning.message) == ("not_translated", True)


def test_words_in_an_element_that_is_kept_whole_are_reported():
    ruby = f"<w:r><w:ruby><w:rubyBase>{run('base')}</w:rubyBase></w:ruby></w:r>"
    (warning,) = read(with_paragraph(run("a") + ruby), "docx").warnings
    assert (warning.code, "base" in warning.message) == ("not_translated", True)
