"""A program's message, as in a po or JSON file: words, with the syntax of its i18n library."""

import html
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby, pairwise

from attendant.service.tasks.documents import icu
from attendant.service.tasks.documents.access_keys import access_key, with_access_key
from attendant.service.tasks.documents.branches import with_whole_sentences
from attendant.service.tasks.documents.document import (
    Document,
    Item,
    Part,
    finished,
    joined,
    texts_of,
    written,
)
from attendant.service.tasks.documents.escapes import Escapes, typographic
from attendant.service.tasks.documents.icu import Argument, Node, Pound, Verbatim
from attendant.service.tasks.documents.passage import Passage
from attendant.service.tasks.documents.pipes import forms_between_pipes
from attendant.service.tasks.documents.plurals import counting_placeholder, plural_forms, with_forms
from attendant.service.tasks.translation.placeholders import NUMBER, PROTECTED, likeness_of
from attendant.service.tasks.translation.tags import END, TAG, Kind

MOST_SENTENCES = 64
"""That the combinations of its branches may make of one sentence."""
LONG_MESSAGE = 500
"""Characters. A longer message may make fewer in proportion, down to `FEWEST_SENTENCES`."""
FEWEST_SENTENCES = 8

_SYNTAX = re.compile(r"[\\|{]|''|%\d\$|string/")
_ENTITY = r"(?P<entity>&(?:amp|nbsp|quot|apos|#39);)"
_MARKUP = re.compile(
    rf"{_ENTITY}|(?P<code><(?P<element>code|kbd|tt|pre)>[^<]{{0,500}}</(?P=element)>"
    r"|(?<!%)\$[1-9]\b(?![.,]\d))"
    r"|(?P<wall></?(?:br|p|li|ul|ol|div|h[1-6]|hr) ?/?>| \| )"
    r"|<(?P<end>/?)(?!su[pb]>|xliff:g)(?P<name>[A-Za-z0-9][\w:-]{0,40})"
    r"(?: [^<>=]{1,40}=[^<>]{1,500})?(?<!/)>"
)
_DOUBLED = re.compile(r"\w''\w|''\{|\}''|''\w[^{]{0,200}\{\d|\{\d[^']{0,200}''\w")
_LONE_APOSTROPHE = re.compile(r"\w'\w")
_STARTS_QUOTING = re.compile(rf"'(?:[{{}}#|<'{Kind.ATOM}]|\Z)|[#{END}]'")
_ORDINAL_ENDING = re.compile(r"(?:st|nd|rd|th)\b")


def message(
    text: str, target: str, count: int | None = None, counter: str = "", keys: str = "&_"
) -> Item:
    """One from a file. `count` is a number that its placeholders for counts may stand for.

    `counter` is one more such placeholder, and `keys` are the signs that may mark an access key.
    """
    key = access_key(text, keys)
    words = text if key is None else text[:key] + text[key + 1 :]
    item = _Reader(target, Escapes.of(text), count, counter, in_file=True).message(words)
    if key is None:
        return finished(item, str, text)
    return finished(item, partial(with_access_key, sign=text[key], letter=text[key + 1]), text)


def may_have_syntax(text: str) -> bool:
    """A cheap test, which spares most plain texts from `read_text`."""
    return _SYNTAX.search(text) is not None


def read_text(text: str, target: str) -> Document | Part:
    """A plain text. Without branches it is one passage, which can be written a piece at a time."""
    item = finished(_Reader(target, Escapes.of(text)).message(text), str, text)
    has_branches = icu.CHOOSES.search(text) or forms_between_pipes(text)
    if isinstance(item, str) or has_branches:
        return Document([item])
    return item


@dataclass(frozen=True)
class _Reader:
    """Makes the items of one message. A copy with other fields reads each of its branches."""

    target: str
    escapes: Escapes
    count: int | None = None
    counter: str = ""
    """A placeholder that stands for `count`, beside those whose names say so."""
    in_file: bool = False
    is_parsed: bool = False
    """Whether it is in MessageFormat, so that braces and apostrophes are syntax."""
    doubles_apostrophes: bool = False
    quotes_placeholders: bool = False
    """Whether its source has `'{name}'`, and so no apostrophe there is syntax."""
    parent: Argument | None = None
    in_choice: bool = False
    counts: Mapping[str, int] = field(default_factory=dict)
    """What each argument stands for in this branch."""

    def message(self, text: str) -> Item:
        chooses = icu.CHOOSES.search(text) is not None
        is_doubled = "''" in text and (
            chooses or bool(_DOUBLED.search(text) and not _LONE_APOSTROPHE.search(text))
        )
        if not chooses and (forms := forms_between_pipes(text)):
            items: list[Item] = []
            counter = counting_placeholder(forms[-2].text, forms[-1].text)
            for form in forms:
                reader = replace(self, count=form.count, counter=counter)
                items += form.before, reader._form(form.text, is_doubled)
            return joined(items)
        return self._form(text, is_doubled)

    def _form(self, text: str, is_doubled: bool) -> Item:
        nodes = icu.parse(text) if is_doubled or icu.CHOOSES.search(text) else None
        if nodes is None:
            return replace(self, quotes_placeholders="'{" in text)._passage([text])
        most = max(MOST_SENTENCES * LONG_MESSAGE // max(len(text), LONG_MESSAGE), FEWEST_SENTENCES)
        nodes = with_whole_sentences(with_forms(nodes, self.target), most)
        return replace(self, is_parsed=True, doubles_apostrophes=is_doubled)._sentences(nodes)

    def _sentences(self, nodes: Sequence[Node]) -> Item:
        items: list[Item] = []
        for is_whole, group in groupby(nodes, lambda n: isinstance(n, Argument) and n.is_sentence):
            run = list(group)
            if is_whole:
                items += (self._argument(node) for node in run if isinstance(node, Argument))
            else:
                items.append(self._ordinal(run) or self._passage(run))
        return items[0] if len(items) == 1 else joined(items)

    def _argument(self, argument: Argument) -> Item:
        inside = replace(
            self, parent=argument, in_choice=self.in_choice or argument.type == "choice"
        )
        items = []
        for branch in argument.branches:
            count = {} if branch.count is None else {argument.name: branch.count}
            items.append(replace(inside, counts={**self.counts, **count})._sentences(branch.nodes))
        texts = [text for item in items for text in texts_of(item)]

        def write(translations: Sequence[str]) -> str:
            return icu.with_branches(argument, written(items, translations))

        return Part(texts, write) if texts else write(())

    def _ordinal(self, nodes: Sequence[Node]) -> Item | None:
        """`#th` is read as "37th", for the model to write the target's ending.

        In case it spells that number out, the sentence is translated with a bare `#` too.
        """
        ordinals = (
            (at, node, after)
            for at, (node, after) in enumerate(pairwise(nodes))
            if isinstance(node, Pound) and node.name in self.counts
            if isinstance(after, str) and _ORDINAL_ENDING.match(after)
        )
        if (ordinal := next(ordinals, None)) is None:
            return None
        at, node, after = ordinal
        number, pound = self.counts[node.name] - node.offset, self._pound(node)
        numbered = self._passage(icu.merged([*nodes[:at], str(number), *nodes[at + 1 :]]))
        bare = self._passage([*nodes[: at + 1], after[2:], *nodes[at + 2 :]])
        # "premier" is right where no other number takes its form.
        may_be_spelt = plural_forms(self.target, ordinal=True).get("one") == [number]

        def write(translations: Sequence[str]) -> str:
            best, other = written([numbered, bare], translations)
            best, found = re.subn(rf"(?<![\w{{]){number}(?![\d}}])", pound, best)
            return best if found == 1 or (may_be_spelt and not found) else other

        return Part([*texts_of(numbered), *texts_of(bare)], write)

    def _passage(self, nodes: Sequence[Node]) -> Item:
        passage, sources = Passage(loose=Kind.ATOM), [self._source(node) for node in nodes]
        if self.count is not None:
            passage.mark(Kind.WALL, "", str(self.count))
        for node, source in zip(nodes, sources, strict=True):
            if isinstance(node, str):
                self._add_text(passage, node)
            else:
                passage.mark(Kind.ATOM, source, self._likeness(node))
        item, wordless = passage.item(), joined(sources)
        if isinstance(item, str) or len(item.texts) == len(texts_of(wordless)):
            return wordless
        return Part(item.texts, lambda new: item.write([self._escaped(new[0]), *new[1:]]))

    def _source(self, node: Node) -> Item:
        """The node as it is written here, where it is not translated."""
        if isinstance(node, str):
            return self._quoted(self._apostrophes(node)) if self.is_parsed else node
        if isinstance(node, Argument):
            return self._argument(node)
        return self._pound(node) if isinstance(node, Pound) else node.written

    def _pound(self, pound: Pound) -> str:
        parent = self.parent
        is_own = parent and parent.is_plural and Pound(parent.name, parent.offset) == pound
        return "#" if is_own else f"{{{pound.name}, number}}"

    def _likeness(self, node: Node) -> str:
        if isinstance(node, Pound):
            count = self.counts.get(node.name)
            return NUMBER if count is None else str(max(count - node.offset, 0))
        if isinstance(node, Argument):
            return ""
        source = node.written if isinstance(node, Verbatim) else node
        if source == self.counter:
            return str(self.count)
        name = icu.NAME.match(source)
        return str(self.counts[name[1]]) if name and name[1] in self.counts else likeness_of(source)

    def _add_text(self, passage: Passage, text: str) -> None:
        """A count is a mark of its own, to look like the number that selects its branch."""
        done = 0
        for found in PROTECTED.finditer(text) if self.counts or self.counter else ():
            name = icu.NAME.match(found[0])
            if found[0] == self.counter or (name and name[1] in self.counts):
                self._add_markup(passage, text[done : found.start()])
                passage.mark(Kind.ATOM, found[0], self._likeness(found[0]))
                done = found.end()
        self._add_markup(passage, text[done:])

    def _add_markup(self, passage: Passage, text: str) -> None:
        """MessageFormat's tags stay in the text, as its quoting holds inside them too."""
        done = 0
        for found in _MARKUP.finditer(text) if self.in_file else ():
            if self.is_parsed and not found["entity"]:
                continue
            self.escapes.read(passage, text[done : found.start()])
            done = found.end()
            if found["entity"]:
                passage.words(html.unescape(found[0]), found[0])
            elif not found["name"]:
                passage.mark(Kind.ATOM if found["code"] else Kind.WALL, found[0])
            elif found["end"]:
                passage.close(found["name"], found[0])
            else:
                passage.open(found["name"], found[0])
        self.escapes.read(passage, text[done:])

    def _escaped(self, tagged: str) -> str:
        """A translated passage, with its words spelt as the message's syntax asks."""
        parts, done, tagged = list[str](), 0, self._apostrophes(tagged)
        for found in TAG.finditer(tagged):
            parts += self._quoted(self.escapes.write(tagged[done : found.start()])), found[0]
            done = found.end()
        return "".join(parts) + self._quoted(self.escapes.write(tagged[done:]))

    def _apostrophes(self, tagged: str) -> str:
        """In MessageFormat, the one in `d'{name}` would begin a quotation."""
        if self.escapes.spellings.get("'", "").startswith("\\"):
            return tagged
        if self.doubles_apostrophes and not self.in_choice:
            return tagged.replace("'", "''")
        is_syntax = _STARTS_QUOTING.search(tagged) if self.is_parsed else "'{" in tagged
        is_syntax = is_syntax and not self.quotes_placeholders
        return typographic(tagged) if self.in_choice or is_syntax else tagged

    def _quoted(self, words: str) -> str:
        if not self.is_parsed:
            return words
        return icu.quoted(words, in_plural=self.parent is not None and self.parent.is_plural)
