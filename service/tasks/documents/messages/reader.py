"""Read one user-interface message, with the syntax of its i18n library, into translation units."""

import html
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import groupby, pairwise

from attendant.service.tasks.documents.document import (
    Document,
    Item,
    TranslationUnit,
    concat,
    postprocess,
    render,
    texts_of,
)
from attendant.service.tasks.documents.messages import escapes, icu, plurals
from attendant.service.tasks.documents.messages.escapes import Escapes, map_between, typographic
from attendant.service.tasks.documents.messages.icu import Argument, Node, Pound, Verbatim
from attendant.service.tasks.documents.unit_builder import UnitBuilder
from attendant.service.tasks.translation.patterns import NUMBER, PROTECTED, likeness_of
from attendant.service.tasks.translation.spans import END, TAG, SpanKind

MAX_SENTENCES = 64
"""How many variants of one sentence the combinations of its branches may make."""
LONG_MESSAGE = 500
"""Past this many characters, that limit falls in proportion, down to `MIN_SENTENCES`."""
MIN_SENTENCES = 8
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
_STARTS_QUOTING = re.compile(rf"'(?:[{{}}#|<'{SpanKind.PLACEHOLDER}]|\Z)|[#{END}]'")
_ORDINAL_ENDING = re.compile(r"(?:st|nd|rd|th)\b")


def read_message(
    text: str, target: str, count: int | None = None, counter: str = "", keys: str = "&_"
) -> Item:
    """Read a message from a localisation file, once the file's own escapes are decoded.

    For a plural form, `count` is its sample number, and `counter` a placeholder that stands for it
    though its name does not say so. `keys` are the signs that may mark an access key.
    """
    key = escapes.find_access_key(text, keys)
    words = text if key is None else text[:key] + text[key + 1 :]
    item = _MessageReader(target, Escapes.of(text), count, counter, in_file=True).message(words)
    if key is None:
        return postprocess(item, str, text)
    restore = partial(escapes.with_access_key, sign=text[key], letter=text[key + 1])
    return postprocess(item, restore, text)


def read_plain_message(text: str, target: str) -> Document | TranslationUnit:
    """Read a request's plain text. Without branches it is a bare unit, streamed by sentence."""
    item = postprocess(_MessageReader(target, Escapes.of(text)).message(text), str, text)
    has_branches = icu.COMPLEX_ARGUMENT.search(text) or plurals.pipe_forms(text)
    if isinstance(item, str) or has_branches:
        return Document([item])
    return item


@dataclass(frozen=True)
class _MessageReader:
    """Makes the items of one message. Each branch is read by a copy with that branch's state."""

    target: str
    escapes: Escapes
    count: int | None = None
    counter: str = ""
    """A placeholder that stands for `count`, besides those with names such as `{count}`."""
    in_file: bool = False
    is_icu: bool = False
    """Whether the message is in MessageFormat, where braces and apostrophes are syntax."""
    doubles_apostrophes: bool = False
    quotes_placeholders: bool = False
    """Whether the source has `'{name}'`, which shows that apostrophes are plain text in it."""
    parent: Argument | None = None
    in_choice: bool = False
    counts: Mapping[str, int] = field(default_factory=dict)
    """The sample number of each enclosing argument, by name."""

    def message(self, text: str) -> Item:
        chooses = icu.COMPLEX_ARGUMENT.search(text) is not None
        is_doubled = "''" in text and (
            chooses or bool(_DOUBLED.search(text) and not _LONE_APOSTROPHE.search(text))
        )
        if not chooses and (forms := plurals.pipe_forms(text)):
            items: list[Item] = []
            counter = plurals.counting_placeholder(forms[-2].text, forms[-1].text)
            for form in forms:
                reader = replace(self, count=form.count, counter=counter)
                items += form.before, reader._form(form.text, is_doubled)
            return concat(items)
        return self._form(text, is_doubled)

    def _form(self, text: str, is_doubled: bool) -> Item:
        nodes = icu.parse(text) if is_doubled or icu.COMPLEX_ARGUMENT.search(text) else None
        if nodes is None:
            return replace(self, quotes_placeholders="'{" in text)._unit([text])
        limit = max(MAX_SENTENCES * LONG_MESSAGE // max(len(text), LONG_MESSAGE), MIN_SENTENCES)
        nodes = icu.expand_to_sentences(plurals.with_target_forms(nodes, self.target), limit)
        return replace(self, is_icu=True, doubles_apostrophes=is_doubled)._sentences(nodes)

    def _sentences(self, nodes: Sequence[Node]) -> Item:
        items: list[Item] = []
        for is_whole, group in groupby(nodes, lambda n: isinstance(n, Argument) and n.is_sentence):
            run = list(group)
            if is_whole:
                items += (self._argument(node) for node in run if isinstance(node, Argument))
            else:
                items.append(self._ordinal(run) or self._unit(run))
        return items[0] if len(items) == 1 else concat(items)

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
            return icu.format_argument(argument, render(items, translations))

        return TranslationUnit(texts, write) if texts else write(())

    def _ordinal(self, nodes: Sequence[Node]) -> Item | None:
        """Make the unit for a sentence with `#th`, or return None if it has none.

        The model reads "37th", so that it writes the target's ending. In case it spells the number
        out, the sentence is also translated with a bare `#`.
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
        numbered = self._unit(icu.merge_text([*nodes[:at], str(number), *nodes[at + 1 :]]))
        bare = self._unit([*nodes[: at + 1], after[2:], *nodes[at + 2 :]])
        # "premier" is right where no other number takes its form.
        may_be_spelt = plurals.plural_forms(self.target, ordinal=True).get("one") == [number]

        def write(translations: Sequence[str]) -> str:
            best, other = render([numbered, bare], translations)
            best, found = re.subn(rf"(?<![\w{{]){number}(?![\d}}])", pound, best)
            return best if found == 1 or (may_be_spelt and not found) else other

        return TranslationUnit([*texts_of(numbered), *texts_of(bare)], write)

    def _unit(self, nodes: Sequence[Node]) -> Item:
        builder, sources = (
            UnitBuilder(unpaired=SpanKind.PLACEHOLDER),
            [self._source(node) for node in nodes],
        )
        if self.count is not None:
            builder.add_tag(SpanKind.BOUNDARY, "", str(self.count))
        for node, source in zip(nodes, sources, strict=True):
            if isinstance(node, str):
                self._add_text(builder, node)
            else:
                builder.add_tag(SpanKind.PLACEHOLDER, source, self._hint(node))
        item, wordless = builder.build(), concat(sources)
        if isinstance(item, str) or len(item.texts) == len(texts_of(wordless)):
            return wordless
        return TranslationUnit(
            item.texts, lambda new: item.write([self._escaped(new[0]), *new[1:]])
        )

    def _source(self, node: Node) -> Item:
        """Write a node as it appears in this branch when it is not translated."""
        if isinstance(node, str):
            return self._quoted(self._apostrophes(node)) if self.is_icu else node
        if isinstance(node, Argument):
            return self._argument(node)
        return self._pound(node) if isinstance(node, Pound) else node.written

    def _pound(self, pound: Pound) -> str:
        parent = self.parent
        is_own = parent and parent.is_plural and Pound(parent.name, parent.offset) == pound
        return "#" if is_own else f"{{{pound.name}, number}}"

    def _hint(self, node: Node) -> str:
        """Return the number that the model sees in place of a placeholder, or "" for none."""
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

    def _add_text(self, builder: UnitBuilder, text: str) -> None:
        """Add text to a unit. A count becomes a tag that shows its branch's sample number."""
        done = 0
        for found in PROTECTED.finditer(text) if self.counts or self.counter else ():
            name = icu.NAME.match(found[0])
            if found[0] == self.counter or (name and name[1] in self.counts):
                self._add_markup(builder, text[done : found.start()])
                builder.add_tag(SpanKind.PLACEHOLDER, found[0], self._hint(found[0]))
                done = found.end()
        self._add_markup(builder, text[done:])

    def _add_markup(self, builder: UnitBuilder, text: str) -> None:
        """Add text with its entities and HTML tags. In MessageFormat, tags stay in the text."""
        done = 0
        for found in _MARKUP.finditer(text) if self.in_file else ():
            if self.is_icu and not found["entity"]:
                continue
            self.escapes.read(builder, text[done : found.start()])
            done = found.end()
            if found["entity"]:
                builder.add_text(html.unescape(found[0]), found[0])
            elif not found["name"]:
                builder.add_tag(
                    SpanKind.PLACEHOLDER if found["code"] else SpanKind.BOUNDARY, found[0]
                )
            elif found["end"]:
                builder.close_tag(found["name"], found[0])
            else:
                builder.open_tag(found["name"], found[0])
        self.escapes.read(builder, text[done:])

    def _escaped(self, tagged: str) -> str:
        """Escape and quote a translation as the message's syntax requires, except in its tags."""
        tagged = self._apostrophes(tagged)
        return map_between(TAG, tagged, lambda words: self._quoted(self.escapes.write(words)))

    def _apostrophes(self, tagged: str) -> str:
        """Double or curl the apostrophes that would be syntax, as in `d'{name}`."""
        if self.escapes.spellings.get("'", "").startswith("\\"):
            return tagged
        if self.doubles_apostrophes and not self.in_choice:
            return tagged.replace("'", "''")
        is_syntax = _STARTS_QUOTING.search(tagged) if self.is_icu else "'{" in tagged
        is_syntax = is_syntax and not self.quotes_placeholders
        return typographic(tagged) if self.in_choice or is_syntax else tagged

    def _quoted(self, words: str) -> str:
        if not self.is_icu:
            return words
        return icu.quoted(words, in_plural=self.parent is not None and self.parent.is_plural)
