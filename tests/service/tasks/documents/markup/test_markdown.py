import html
import re
import tomllib

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from attendant.core.errors import InvalidRequestError
from tests.shouting import read, translated, unit_texts


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("A **b *c*** `d` [e](f) <http://g.h>", ["A <b <c>> # <e> #"]),
        ("> one\n> two  \n> three", ["one~two|three"]),
        ("---\ntitle: a\n---\n# b #\n\n    code\n\n```\ncode\n```", ["a", "b"]),
        ("a\n: b\n  c\nd\n: e\n\nf\ng\n\n~ h", ["a", "b~c", "d", "e", "f~g", "h"]),
        ("a\nb\n:   c\n\n    d", ["a", "b", "c", "d"]),
        ('=== "a"\n    - b\n    - c\n=== "d"\n\n    e\n\n        code', list("abcde")),
        ('- a\n\n    ===+ "b"\n\n        ??? tip\n            c', list("abc")),
        ('=== "Go"\n    ```go\n    code\n\n    more\n    ```', []),
        (":::tip a\nb\n:::\n:::note[c]\n/// note | d\n///", list("abcd")),
        ("::: package.module\n    options:\n      show: true", []),
        ("[00:01] a\n[00:02] b\n\nAnn: c\nBob: d", ["[00:01] a|[00:02] b", "Ann: c|Bob: d"]),
        ("we went to\nRome: a city", ["we went to~Rome: a city"]),
        ("see [[Page|the page]]", ["see <the page>"]),
        ("import duties from China", ["import duties from China"]),
        ("*[HTML]: a", ["| a"]),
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
    assert unit_texts(source, "markdown") == expected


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


@pytest.mark.parametrize("written", ["1. Mai", "- a", "# a", "> a", ": a", "a *b* [c](d) <e> `f`"])
def test_what_the_model_writes_stays_text(written):
    result = translated("May", "markdown", lambda text: written)
    (inline,) = (token for token in MarkdownIt().parse(result) if token.type == "inline")
    assert (inline.level, [child.content for child in inline.children]) == (1, [written])


def test_a_block_that_cannot_be_rewritten_is_warned_of():
    source = "> <div>\n> a\n> </div>"
    assert translated(source, "markdown") == source
    assert read(source, "markdown").warnings[0].message == "lines 1 to 3 are left as they are"


MDX = """import Chart from './chart.js';
import {
  Tabs,
  Tab as Item,
} from "@theme/Tabs"
export function Box({ children }) {
  const text = "it's }";

  return <div>{children}</div>;
}

# «sales in» {year + 1}

{/* a comment

over lines */}

<Tabs groupId="os" onChange={(a) => a > 1 && go("b")}
      {...props}>
    <Item value="one" label="«first»">
        «see» <Link to={`/a/${b}`}>«the page»</Link> «and» <Code>ls</Code>.

        - «an item»
    </Item>
    <Item value="two">«short»</Item>
</Tabs>

<div style={{ color: "red" }} title={name}>*«inside»*</div>

<>
  «a fragment»
</>

<Chart translate="no" title="kept" />

{items.map((item) => (
  <li key={item}>{item}</li>
))}

```js
import words from "code";
```
"""


@pytest.mark.parametrize("kind", ["mdx", "markdown"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_in_mdx_only_the_words_change(kind, newline):
    parts = re.split("[«»]", MDX.replace("\n", newline))
    expected = "".join(part.upper() if index % 2 else part for index, part in enumerate(parts))
    assert translated("".join(parts), kind) == expected
    assert not read("".join(parts), kind).warnings


def test_markdown_with_components_and_no_import_is_mdx():
    source = "<Steps>\n    <Step>one</Step>\n    <Step>two</Step>\n\n    three\n</Steps>"
    assert unit_texts(source, "markdown") == ["<one>|<two>", "three"]


def test_a_brace_that_the_model_writes_is_no_expression():
    assert translated("a", "mdx", lambda text: "{b}") == "\\{b\\}"


def test_an_expression_that_never_ends_is_refused_in_mdx_only():
    source = "import A from 'a'\n\n{ b"
    with pytest.raises(InvalidRequestError, match=r"line 3: \{ has no \}"):
        read(source, "mdx")
    assert translated(source, "markdown") == source.replace("b", "B")


@pytest.mark.parametrize("written", ["Größe", "No", "a: b # c", '"a" \\ b', "- a", "12", "[a]"])
@pytest.mark.parametrize("title", ["a b", "'a b'", '"a b" # note', ">-\n  a\n  b", "a\n  b"])
def test_front_matter_gets_its_title_translated_and_stays_yaml(title, written):
    source = f"---\ntitle: {title}\nlang: en\nslug: a-b\ntags: [a, title]\n---\n"
    fields = yaml.safe_load(translated(source, "markdown", lambda _: written)[4:-4])
    assert fields == {"title": written, "lang": "de", "slug": "a-b", "tags": ["a", "title"]}


def test_front_matter_in_toml():
    source = '+++\ntitle = \'a "b"\'\nslug = "c"\n[extra]\ndescription = "d"\n+++\n'
    expected = {"title": 'A "B"', "slug": "c", "extra": {"description": "D"}}
    assert tomllib.loads(translated(source, "markdown")[4:-4]) == expected


@pytest.mark.parametrize(
    "source",
    [
        "---\nbanner: We are closed today\n---",
        "---\ntitle: 'We are closed today\n---",
        "    We are closed today.",
        "    __a__ b\n    so as you may well know, We are closed today,",
        "```{note}\nWe are closed today.\n```",
        "export const meta = { title: 'We are closed today' }",
        "<Banner items={['We are closed today']} />",
        '<Banner message="We are closed today" />',
        "import A from 'a'\n\n{closed && <p>We are closed today</p>}",
        '{{< figure caption="We are closed today" >}}',
        '[a]: /b "We are closed today"',
        "<svg>\n\n<text>We are closed today</text>\n\n</svg>",
    ],
)
def test_text_that_is_left_is_reported(source):
    (warning,) = read(f"{source}\n\ngo", "markdown").warnings
    assert warning.code == "not_translated"
    assert "We are closed today" in warning.message


def test_text_that_is_nested_too_deeply_is_reported():
    (warning,) = read("go\n\n" + "> " * 60 + "deep", "markdown").warnings
    assert warning.message == "lines 3 to 3 are left as they are"


def test_code_is_not_reported():
    source = (
        "---\nauthor: Ann Marie Lee\n---\ngo\n\n    pip install a b c\n\n```\nWe are in here.\n```"
    )
    assert unit_texts(source, "markdown") == ["go"]
    assert not read(source, "markdown").warnings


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
    assert translated(f"go\n\n{source}", "markdown").startswith("GO\n\n")


EXTENDED = [
    *BITS,
    "\n: ",
    "\n    ",
    '\n=== "a"',
    "\n!!! note",
    "\n:::tip a",
    "{",
    "}",
    "<A>",
    "</A>",
]
EXTENDED += ["<A b={c} />", "\nimport a from 'b'\n", "<svg>", "</svg>", "\\|", "\n[^1]: "]


@settings(max_examples=600)
@given(st.lists(st.sampled_from(EXTENDED), max_size=20).map("".join))
def test_with_extensions_nothing_but_the_words_changes(source):
    assert translated(source, "markdown", str) == source
    assert translated(f"# go\n\n{source}", "markdown").startswith("# GO\n\n")
    before, after = (html.unescape(text) for text in (source, translated(source, "markdown")))
    assert after.lower().replace("\\", "") == before.lower().replace("\\", "")


def test_a_link_to_a_heading_still_finds_it():
    text = "[up](#set-up), [again](#set-up-1)\n\n# Set *up*\n\n# Other\n\nset up\n\nSet up\n---\n"
    result = translated(text, "markdown", lambda words: words.replace("Set", "Bau"))
    assert result == (
        '[up](#set-up), [again](#set-up-1)\n\n# Bau *up*<a id="set-up"></a>\n\n# Other\n\n'
        'set up\n\nBau up<a id="set-up-1"></a>\n---\n'
    )
    assert translated(text, "markdown", str) == text
