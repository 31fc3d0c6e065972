"""Turn what the model wrote into a sentence with its atoms and marks back in place."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from attendant.runtime.engine.request import Hypothesis
from attendant.service.tasks.translation.alignment import Attention, Weights, align
from attendant.service.tasks.translation.facts import Comparison, compare
from attendant.service.tasks.translation.forms import Atom
from attendant.service.tasks.translation.placement import Edit, NoRoomError, place
from attendant.service.tasks.translation.plan import Planner
from attendant.service.tasks.translation.segments import Span
from attendant.service.tasks.translation.spacing import keep_spaces
from attendant.service.tasks.translation.tags import RESERVED
from attendant.service.tasks.translation.units import Unit

_NO_WORDS = re.compile(f"[\t-\r\x1c-\x1e\x85\u2028\u2029{RESERVED}]")
"""A model that writes bytes can write these, which would change the layout."""
_QUOTE = re.compile('["“”„«»]')
_CLOSING = {'"': '"', "“": "”", "„": "“", "«": "\xa0»"}
_JOINT = re.compile(r"[^\W\d] ")
_ENDING = re.compile(r"[a-z]{1,2}\b")


@dataclass(frozen=True)
class Draft:
    """One hypothesis for a sentence, before the quality checks have seen it."""

    planner: Planner
    unit: Unit
    hypothesis: Hypothesis
    output: str
    """What the model wrote, with its stand-ins and without its frame."""
    start: int
    """Where that begins in the text of the hypothesis."""
    text: str = ""
    """The translation. Empty if its marks cannot be put back."""
    lost: Sequence[int] = ()
    """Which of the atoms the model left out or repeated."""
    facts: Comparison = field(default_factory=Comparison)

    @property
    def score(self) -> float:
        """The mean log-probability of its tokens."""
        return self.hypothesis.totals[-1] / len(self.hypothesis.totals)

    @cached_property
    def source_spans(self) -> list[Span]:
        """Where in the masked source each of the prompt's tokens lies, if anywhere."""
        text, frame = self.unit.form.text, self.unit.frame
        spans = np.array(self.planner.token_spans(frame.around(text))) - len(frame.before)
        return [(start, stop) for start, stop in spans.clip(0, len(text)).tolist()]

    @cached_property
    def target_spans(self) -> list[Span]:
        """Where in `output` each token of the hypothesis lies."""
        ends = self.planner.tokenizer.ends(self.hypothesis.tokens)
        return list(pairwise([0, *(max(end - self.start, 0) for end in ends)]))

    @cached_property
    def attention(self) -> Weights | None:
        """[2, target tokens, source tokens]: as each token was read back, and as it was chosen."""
        size = len(self.unit.sentence.prompt.source)
        if not self.hypothesis.attention or len(self.source_spans) != size:
            return None
        weights = np.stack(self.hypothesis.attention)[..., :size]
        return np.stack([np.roll(weights[:, 0], -1, axis=0), weights[:, 1]])


def render(planner: Planner, unit: Unit, hypothesis: Hypothesis) -> Draft:
    written, form = _NO_WORDS.sub(" ", planner.tokenizer.decode(hypothesis.tokens)), unit.form
    translated, start = unit.frame.inside(written, form.text)
    translated = keep_spaces(form.text, _with_closing_quote(form.text, translated))
    facts = compare(form.text, translated, *planner.conventions) if planner.checks else Comparison()
    draft = Draft(planner, unit, hypothesis, translated, start, facts=facts)
    if not translated or not (form.atoms or form.anchors):
        return replace(draft, text=_edited(translated, facts.edits))

    located = form.locate(translated)
    atoms = [atom for atom in located if atom is not None]
    by_position = [atom.span for atom in atoms if atom.mark.is_ordered]
    if len(atoms) < len(located) or by_position != sorted(by_position):
        return replace(draft, lost=[index for index, atom in enumerate(located) if atom is None])
    translated, atoms = _set_apart(translated, atoms)
    edits: list[Edit] = [(atom.span, atom.mark.written) for atom in atoms]
    edits += (edit for edit in facts.edits if not any(_overlap(edit[0], a.span) for a in atoms))
    if form.anchors:
        try:
            edits += place(form, translated, align(form, translated, atoms, _attention(draft)))
        except NoRoomError:
            return draft
    return replace(draft, text=_edited(translated, edits))


def _with_closing_quote(source: str, translated: str) -> str:
    """A model that ends at the full stop leaves out the quotation mark after it."""
    ours, theirs = _QUOTE.findall(source), _QUOTE.findall(translated)
    if not ours or len(ours) % 2 or not source.endswith(ours[-1]) or not len(theirs) % 2:
        return translated
    if translated.endswith(theirs[-1]):
        return translated
    return translated + _CLOSING.get(theirs[-1], "")


def _set_apart(translated: str, atoms: list[Atom]) -> tuple[str, list[Atom]]:
    """An ending or a hyphen that a stand-in gained would become part of an address or a name.

    The space that was put beside it for the model is taken out again.
    """
    starts, stops = ({atom.span[side] for atom in atoms} for side in (0, 1))
    apart = []
    for atom in atoms:
        (start, stop), mark = atom.span, atom.mark
        is_open = mark.written[-1:].isalnum() or mark.written.endswith(("/", "_", "="))
        follows_word = _JOINT.match(translated, max(start - 2, 0), start) and start - 1 not in stops
        if atom.touches[0] and follows_word:
            start -= 1
        if atom.touches[1] and translated[stop : stop + 1] == " " and stop + 1 not in starts:
            stop += translated[stop + 1 : stop + 2].isalpha()
        elif is_open and not mark.is_term and not mark.written.isalpha():
            ending = _ENDING.match(translated, stop)
            if ending and stop not in starts:
                stop = ending.end()
            elif translated[stop : stop + 1].isascii() and translated[stop : stop + 1].isalnum():
                mark = replace(mark, written=f"{mark.written} ")
            if translated[stop : stop + 1] == "-" and not mark.written.startswith("%"):
                if translated[stop + 1 : stop + 2].isalnum():
                    translated = f"{translated[:stop]} {translated[stop + 1 :]}"
                else:
                    stop += 1
        apart.append(replace(atom, mark=mark, span=(start, stop)))
    return translated, apart


def _attention(draft: Draft) -> Attention | None:
    if draft.attention is None:
        return None
    on_reading, on_writing = draft.attention
    return Attention((2 * on_reading + on_writing) ** 2, draft.source_spans, draft.target_spans)


def _overlap(one: Span, other: Span) -> bool:
    return one[0] < other[1] and other[0] < one[1]


def _edited(text: str, edits: Sequence[Edit]) -> str:
    parts, done = list[str](), 0
    for (start, stop), written in sorted(edits, key=lambda edit: edit[0]):
        parts += text[done:start], written
        done = stop
    return "".join([*parts, text[done:]])
