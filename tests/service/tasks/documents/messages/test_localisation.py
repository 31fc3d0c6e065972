"""Each localisation format, read back by a parser that is not ours."""

import json
from io import BytesIO

import javaproperties
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree
from translate.storage import aresource, properties, xliff

from attendant.core.errors import InvalidRequestError
from tests.shouting import read, translated, unit_texts


def android(body):
    return f'<resources xmlns:xliff="urn:oasis:names:tc:xliff:document:1.2">{body}</resources>'


def xliff1(body, languages='source-language="en"'):
    return f'<xliff version="1.2"><file original="a" {languages}><body>{body}</body></file></xliff>'


def catalog(strings):
    whole = {"sourceLanguage": "en", "strings": strings, "version": "1.0"}
    return json.dumps(whole, indent=2, separators=(",", " : "))


def apple_values(data):
    return {u.name: u.source for u in properties.stringsutf8file(BytesIO(data)).units if u.name}


def android_values(data):
    return {u.getid(): u.target for u in aresource.AndroidResourceFile(BytesIO(data)).units}


ONE_MESSAGE = {
    "properties": ("a = go\n", lambda data: javaproperties.loads(data)["a"]),
    "strings": ('"a" = "go";\n', lambda data: apple_values(data)["a"]),
    "android": (android('<string name="a">go</string>'), lambda data: android_values(data)["a"]),
    "xliff": (
        xliff1('<trans-unit id="a"><source>go</source></trans-unit>'),
        lambda data: etree.fromstring(data).findtext(".//target"),
    ),
    "xcstrings": (
        catalog({"go": {}}),
        lambda data: json.loads(data)["strings"]["go"]["localizations"]["de"]["stringUnit"][
            "value"
        ],
    ),
    **{
        f"yaml {style}": (
            f"en:\n  a: {style}\n  b: 1\n",
            lambda data: yaml.safe_load(data)["de"]["a"],
        )
        for style in ("go", "'go'", '"go"', "|-\n    go", ">-\n    go")
    },
    "yaml flow": ("en: {a: go, b: 1}", lambda data: yaml.safe_load(data)["de"]["a"]),
}


@pytest.mark.parametrize("name", ONE_MESSAGE)
@given(st.text("ab é😀'\"\\&=:#,]@?\n", min_size=1, max_size=8), st.sampled_from(["", "no", "@"]))
def test_whatever_the_model_writes_is_read_back(name, middle, start):
    source, value_of = ONE_MESSAGE[name]
    written = f"{start}{middle.lstrip()}x"
    data = translated(source.encode(), name.split()[0], lambda _: written)
    assert value_of(data) == written


@pytest.mark.parametrize(
    ("kind", "source", "expected"),
    [
        (
            "properties",
            "# a\n! b\nc\\ d:e \\\n   f\r\ng\nh=true\n",
            "# a\n! b\nc\\ d:E F\r\ng\nh=true\n",
        ),
        ("properties", "a caf\\u00e9", "a CAF\\u00c9"),
        ("properties", "a=café", "a=CAFÉ"),
        ("properties", "# NOI18N\na=b\nc=d", "# NOI18N\na=b\nc=D"),
        ("properties", "# Do not translate the name\na=b", "# Do not translate the name\na=B"),
        (
            "properties",
            "# START NON-TRANSLATABLE\na=b\nc=d\n# END NON-TRANSLATABLE\ne=f",
            "# START NON-TRANSLATABLE\na=b\nc=d\n# END NON-TRANSLATABLE\ne=F",
        ),
        (
            "strings",
            '/* "a" */\nb = "c \\"d\\" \\U00e9"; // e',
            '/* "a" */\nb = "C \\"D\\" É"; // e',
        ),
        (
            "strings",
            '/* Do not translate */\n"a"="b";\n"c";',
            '/* Do not translate */\n"a"="b";\n"c" = "C";',
        ),
        ("strings", '"a"="b"; // DNT\n"c"="d";', '"a"="b"; // DNT\n"c"="D";'),
        (
            "yaml",
            "# a\nen:\n  b: &c d # e\n  f: *c\n  g: [h, 1]\n  i: :j\n",
            '# a\nde:\n  b: &c D # e\n  f: *c\n  g: ["H", 1]\n  i: :j\n',
        ),
        ("yaml", "a: b\r\nc: d # do not translate\r\n", "a: B\r\nc: d # do not translate\r\n"),
        (
            "yaml",
            "en:\n  a: |\n    b\n\n    c\n\n  d: e\n",
            "de:\n  a: |\n    B\n\n    C\n\n  d: E\n",
        ),
        (
            "yaml",
            "en:\n  time:\n    formats: {a: b}\n    am: am\n",
            "de:\n  time:\n    formats: {a: b}\n    am: AM\n",
        ),
    ],
)
def test_only_the_messages_change(kind, source, expected):
    assert translated(source, kind) == expected


def test_legacy_properties_come_back_in_ascii():
    assert translated("a=café".encode("cp1252"), "properties") == b"a=CAF\\u00c9"


def test_the_key_for_norwegian_is_no_boolean():
    assert yaml.safe_load(translated("en:\n  a: b\n", "yaml", target="no")) == {"no": {"a": "B"}}


def words_in_capitals(text):
    return text.replace("go", "GO").replace("file", "FILE")


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('<string name="a" translatable="false">go</string>', None),
        ('<string name="a">@string/go</string><color name="b">go</color><string name="c"/>', None),
        (
            '<string name="a">go <xliff:g id="b">go</xliff:g></string>',
            'GO <xliff:g id="b">go</xliff:g>',
        ),
        ('<string name="a">"it\'s  go"</string>', "it\\'s \\u0020GO"),
        ('<string name="a">\n go\n on\\n<b>go</b> </string>', "GO on\\n<b>GO</b>"),
        (
            '<string name="a"><![CDATA[<a href="x">go</a>]]></string>',
            '<![CDATA[<a href="x">GO</a>]]>',
        ),
        ('<string name="a">&lt;b>go&lt;/b> &amp; on</string>', "&lt;b&gt;GO&lt;/b&gt; &amp; on"),
    ],
)
def test_android_keeps_its_marks_and_escapes(source, expected):
    wanted = source if expected is None else f'<string name="a">{expected}</string>'
    assert translated(android(source), "android", words_in_capitals) == android(wanted)


def test_a_declared_entity_is_kept_and_never_expanded():
    levels = "".join(f'<!ENTITY e{n} "{f"&e{n - 1};" * 10}">' for n in range(1, 12))
    body = android('<string-array name="a"><item>go &e11;</item></string-array>')
    source = f'<!DOCTYPE resources [<!ENTITY e0 "go">{levels}]>{body}'
    assert translated(source, "android", words_in_capitals) == source.replace("go &", "GO &")


def test_xml_declares_the_encoding_that_it_is_in():
    source = '<?xml version="1.0" encoding="ISO-8859-1"?>' + android('<string name="a">é</string>')
    assert etree.fromstring(translated(source.encode("latin-1"), "android"))[0].text == "É"


ONE, MANY = "One file", "%d files"
PLURALS = {
    "android": (
        android(
            f'<plurals name="a">\n <item quantity="one">{ONE}</item>'
            f'\n <item quantity="other">{MANY}</item></plurals>'
        ),
        lambda text: {each.get("quantity"): each.text for each in etree.fromstring(text)[0]},
    ),
    "json": (
        json.dumps({"a_one": ONE, "a_other": MANY}, indent=1),
        lambda text: {key[2:]: value for key, value in json.loads(text).items()},
    ),
    "yaml": (
        yaml.dump({"en": {"a": {"one": ONE, "other": MANY}}}),
        lambda text: next(iter(yaml.safe_load(text).values()))["a"],
    ),
    "xcstrings": (
        catalog(
            {
                "a": {
                    "localizations": {
                        "en": {
                            "variations": {
                                "plural": {
                                    "one": {"stringUnit": {"value": ONE}},
                                    "other": {"stringUnit": {"value": MANY}},
                                }
                            }
                        }
                    }
                }
            }
        ),
        lambda text: {
            name: form["stringUnit"]["value"]
            for code, each in json.loads(text)["strings"]["a"]["localizations"].items()
            for name, form in each["variations"]["plural"].items()
            if code != "en"
        },
    ),
}


@pytest.mark.parametrize("kind", PLURALS)
def test_a_plural_gains_the_forms_of_the_target(kind):
    source, forms_of = PLURALS[kind]
    polish, russian = (
        forms_of(translated(source, kind, words_in_capitals, target=code)) for code in ("pl", "ru")
    )
    assert polish == {"one": "One FILE", **dict.fromkeys(("few", "many", "other"), "%d FILEs")}
    assert russian == polish | {"one": "%d FILEs"}  # 21 takes this form too.
    assert len(set(read(source, kind, target="pl").texts)) >= 3  # Each is read with its own number.


def test_a_key_that_only_ends_like_a_plural_gains_none():
    source = '{"topic_news": "a", "topic_other": "b"}'
    assert list(json.loads(translated(source, "json", target="ru"))) == [
        "topic_news",
        "topic_other",
    ]


def test_xliff_gets_targets_for_review_and_keeps_what_is_done_or_forbidden():
    source = xliff1(
        '<trans-unit id="a"><source>go <g id="1">go</g> <ph id="2">go</ph></source></trans-unit>'
        '<trans-unit id="b"><source>go</source><target>los</target></trans-unit>'
        '<trans-unit id="c"><source>go</source><target state="new">go</target></trans-unit>'
        '<group translate="no"><trans-unit id="d"><source>go</source></trans-unit></group>'
        '<trans-unit id="e"><source>go <mrk mtype="protected">go</mrk></source>'
        "<target/></trans-unit>"
    ).replace("<xliff", '<xliff xmlns="urn:oasis:names:tc:xliff:document:1.2"')
    file = xliff.xlifffile.parsestring(translated(source.encode(), "xliff", words_in_capitals))
    assert [(unit.target, unit.isreview()) for unit in file.units] == [
        ("GO GO go", True),
        ("los", False),
        ("GO", True),
        (None, False),
        ("GO go", True),
    ]
    assert file.gettargetlanguage() == "de"


def test_xliff_2_gets_a_target_in_each_segment():
    codes = '<pc id="1">go</pc> <ph id="2"/> <sc id="3"/>go<ec startRef="3"/>'
    segment = f"<segment>\n <source>{codes}</source></segment>"
    file = f'<file id="f"><unit id="u">{segment * 2}</unit></file>'
    source = f'<xliff version="2.0" srcLang="en">{file}</xliff>'
    filled = f"</source>\n <target>{codes.replace('go', 'GO')}</target>"
    expected = source.replace("</source>", filled).replace('"en"', '"en" trgLang="de"')
    expected = expected.replace("<segment>", '<segment state="translated">')
    assert translated(source, "xliff", words_in_capitals) == expected
    assert unit_texts(source, "xliff")[0].count("<go>") == 2
    assert translated(expected, "xliff") == expected


def test_symfonys_xliff_is_translated_from_its_targets():
    unit = '<trans-unit id="a"><source>a.b</source><target>go</target></trans-unit>'
    source = xliff1(unit, 'source-language="en" target-language="en"')
    assert etree.fromstring(translated(source, "xliff")).findtext(".//target") == "GO"
    with pytest.raises(InvalidRequestError, match="translations into 'fr', not de"):
        read(source.replace('target-language="en"', 'target-language="fr"'), "xliff")


def test_a_catalog_gains_the_target_and_keeps_all_else():
    done = {"localizations": {"de": {"stringUnit": {"state": "translated", "value": "los"}}}}
    strings = {"go %@": {"comment": "go"}, "go on": {"shouldTranslate": False}, "go!": done}
    unit = {"stringUnit": {"state": "needs_review", "value": "GO %@"}}
    expected = strings | {"go %@": {"comment": "go", "localizations": {"de": unit}}}
    assert translated(catalog(strings), "xcstrings", words_in_capitals) == catalog(expected)


@pytest.mark.parametrize(
    ("kind", "source", "fault"),
    [
        ("android", "<manifest/>", "not a file of Android's resources"),
        ("android", "<resources>\n<string></resources>", "line 2, column 11: mismatched tag"),
        ("android", "<resources>" + "<a>" * 200, "nested too deeply"),
        ("xliff", "", "no element found"),
        ("strings", '"a" = "b";\n"c" = "d"\n', "line 2"),
        ("properties", "a=b\nc=\\ud800", "line 2: a string holds half"),
        ("yaml", "a: b\n c: d: e", "line 2"),
        ("yaml", "[" * 5000, "nested too deeply"),
        ("xcstrings", '{"strings": []}', "string catalog"),
    ],
    ids=lambda value: value[:20],
)
def test_damage_is_refused_with_its_place(kind, source, fault):
    with pytest.raises(InvalidRequestError, match=fault):
        read(source, kind)


def test_one_variety_is_never_written_into_another():
    other = {"localizations": {"pt-PT": {"stringUnit": {"state": "translated", "value": "a"}}}}
    written = json.loads(translated(catalog({"go": other}), "xcstrings", target="pt-BR"))
    assert list(written["strings"]["go"]["localizations"]) == ["pt-BR", "pt-PT"]
    po = 'msgid ""\nmsgstr "Language: zh_CN\\n"\n\nmsgid "a"\nmsgstr "b"\n'
    with pytest.raises(InvalidRequestError, match="translations into zh_CN"):
        read(po, "po", target="zh-Hant")
