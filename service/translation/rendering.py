"""Turn what the model wrote into a sentence with its atoms and marks back in place."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from attendant.service.engine.request import Hypothesis
from attendant.service.translation.alignment import Attention, align
from attendant.service.translation.forms import Atom
from attendant.service.translation.guard import Fault, fault_of
from attendant.service.translation.placement import Edit, NoRoomError, place
from attendant.service.translation.plan import Planner
from attendant.service.translation.tags import RESERVED
from attendant.service.translation.units import Unit

_NO_WORDS = re.compile(f"[\t-\r\x1c-\x1e\x85\u2028\u2029{RESERVED}]")
"""A model that writes bytes can write these, which would change the layout."""
_JOINT = re.compile(r"[^\W\d] ")
_ENDING = re.compile(r"[a-z]{1,2}\b")


@dataclass(frozen=True, slots=True)
class Draft:
    unit: Unit
    hypothesis: Hypothesis
    text: str
    """Empty if it cannot be used at all."""
    fault: Fault | None
    lost: Sequence[int] = ()
    """Which of the atoms the model left out or repeated."""


def render(planner: Planner, unit: Unit, hypothesis: Hypothesis) -> Draft:
    written = _NO_WORDS.sub(" ", planner.tokenizer.decode(hypothesis.tokens))
    translated, form = written.strip(), unit.form
    source = unit.sentence.prompt.source[planner.own_tokens :]
    fault = fault_of(source, hypothesis, translated, planner.manifest.unknown_token)
    if not translated or not (form.atoms or form.anchors):
        return Draft(unit, hypothesis, translated, fault)

    located = form.locate(translated)
    atoms = [atom for atom in located if atom is not None]
    by_position = [atom.span for atom in atoms if atom.mark.is_ordered]
    if len(atoms) < len(located) or by_position != sorted(by_position):
        lost = [index for index, atom in enumerate(located) if atom is None]
        return Draft(unit, hypothesis, "", "marks", lost)
    translated, atoms = _set_apart(translated, atoms)
    edits: list[Edit] = [(atom.span, atom.mark.written) for atom in atoms]
    if form.anchors:
        attention = _attention(planner, unit, hypothesis, len(written) - len(written.lstrip()))
        try:
            edits += place(form, translated, align(form, translated, atoms, attention))
        except NoRoomError:
            return Draft(unit, hypothesis, "", "marks")
    return Draft(unit, hypothesis, _edited(translated, edits), fault)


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
                translated = f"{translated[:stop]} {translated[stop + 1 :]}"
        apart.append(replace(atom, mark=mark, span=(start, stop)))
    return translated, apart


def _attention(planner: Planner, unit: Unit, hypothesis: Hypothesis, skip: int) -> Attention | None:
    if not hypothesis.attention:
        return None
    source, weights = planner.token_spans(unit.form.text), np.stack(hypothesis.attention)
    if len(source) != len(unit.sentence.prompt.source):
        return None
    ends = [max(end - skip, 0) for end in planner.tokenizer.ends(hypothesis.tokens)]
    target = list(zip([0, *ends], ends, strict=False))
    on_reading, on_writing = np.roll(weights[:, 0], -1, axis=0), weights[:, 1]
    return Attention((2 * on_reading + on_writing)[:, : len(source)] ** 2, source, target)


def _edited(text: str, edits: Sequence[Edit]) -> str:
    parts, done = list[str](), 0
    for (start, stop), written in sorted(edits, key=lambda edit: edit[0]):
        parts += text[done:start], written
        done = stop
    return "".join([*parts, text[done:]])
