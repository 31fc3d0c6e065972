"""The sentences of a marked text, each in the form that the model reads."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from attendant.service.tasks.translation.forms import Form, form_of
from attendant.service.tasks.translation.frames import BARE, Frame
from attendant.service.tasks.translation.marks import Marked
from attendant.service.tasks.translation.plan import Planner, Sentence, has_words, too_long
from attendant.service.tasks.translation.segments import Span, halves, trimmed
from attendant.service.tasks.translation.tags import Kind
from attendant.service.tasks.translation.unreadable import SOFT_HYPHEN

_ALIGNED = (Kind.OPEN, Kind.CLOSE, Kind.VOID)


@dataclass(frozen=True, slots=True)
class Unit:
    marked: Marked
    form: Form
    sentence: Sentence
    """Its span is that of `marked` in the whole text."""
    attempt: int = 0
    """Which stand-ins it has."""
    frame: Frame = BARE


def units(planner: Planner, text: Marked, index: int, *, split: bool) -> Iterator[Unit]:
    view = text.view()
    for sentence in planner.split(view) if split else planner.whole(view, index):
        marked = text[text.widened(sentence.span)]
        if not marked.marks and SOFT_HYPHEN not in marked.text:
            yield Unit(marked, Form(marked.text), sentence)
            continue
        unit = unit_of(planner, text, sentence.span, is_fragment=sentence.is_fragment)
        if split:
            yield from _fitted(planner, text, view, unit)
        elif fits(planner, unit):
            yield unit
        else:
            size, most = len(unit.sentence.prompt.source), planner.manifest.shape.max_source_tokens
            raise too_long(index, f"{size:,} tokens", most)


def unit_of(
    planner: Planner,
    text: Marked,
    span: Span,
    attempt: int = 0,
    frame: Frame = BARE,
    *,
    is_fragment: bool = False,
) -> Unit:
    span = text.widened(span)
    marked = text[span]
    form = form_of(marked, attempt)
    sentence = planner.exactly(frame.around(form.text))
    has_tags = any(anchor.mark.kind in _ALIGNED for anchor in form.anchors)
    aligned = has_tags or frame != BARE or sentence.prompt.aligned
    prompt = replace(sentence.prompt, aligned=aligned)
    sentence = replace(sentence, span=span, prompt=prompt, is_fragment=is_fragment)
    return Unit(marked, form, sentence, attempt, frame)


def fits(planner: Planner, unit: Unit) -> bool:
    return len(unit.sentence.prompt.source) <= planner.manifest.shape.max_source_tokens


def _fitted(planner: Planner, text: Marked, view: str, unit: Unit) -> Iterator[Unit]:
    """Stand-ins are longer than the marks by which the sentence was measured."""
    if fits(planner, unit):
        yield unit
        return
    start, stop = trimmed(view, unit.sentence.span)
    middle = (stop - start) // 2
    for first, last in halves(view[start:stop]) or [(0, middle), (middle, stop - start)]:
        span = trimmed(view, (start + first, start + last))
        if middle and has_words(view[slice(*span)]):
            yield from _fitted(planner, text, view, unit_of(planner, text, span, is_fragment=True))
