"""Warnings: what a user should know about a translation that still came back."""

from collections.abc import Iterator

from attendant.models.errors import shorten
from attendant.models.notices import Notice
from attendant.service.translation.checks import Fault, Verdict
from attendant.service.translation.languages import name_of

_FAILURES = {
    Fault.LOST_NEGATION: "lost the negation of",
    Fault.CHANGED_FACT: "changed a number, a currency or a unit of",
    Fault.LOST_MARK: "lost a placeholder, a number or a tag of",
    Fault.COPIED: "only copied",
    Fault.INVENTED: "wrote something else in place of",
    Fault.EMPTY: "gave nothing for",
}


def about(verdict: Verdict, unknown_token: int | None) -> list[Notice]:
    sentence = verdict.draft.unit.sentence
    is_sound = verdict.fault == Fault.NONE and not sentence.is_fragment
    if is_sound and not (sentence.unknown or sentence.altered):
        return []
    return list(_notices(verdict, unknown_token))


def in_parts(source: str) -> Notice:
    return Notice(
        "translated_in_parts",
        f"no translation of all of {shorten(source)!r} was sound, so it was translated in parts",
    )


def unreadable_text(source: str) -> Notice:
    return Notice(
        "not_translated", f"the model cannot read {shorten(source)!r}, so it is left as is"
    )


def not_translated(source: str, fault: Fault) -> Notice:
    return Notice(
        "not_translated", f"the model {_FAILURES[fault]} {shorten(source)!r}, so it is left as is"
    )


def other_language(source: str, language: str) -> Notice:
    return Notice(
        "not_translated",
        f"{shorten(source)!r} seems to be in {name_of(language)}, so it is left as is",
    )


def _notices(verdict: Verdict, unknown_token: int | None) -> Iterator[Notice]:
    unit, best = verdict.draft.unit, verdict.draft.hypothesis
    sentence, quoted = unit.sentence, repr(shorten(unit.marked.plain()))
    subject = f"the translation of {quoted}"
    if sentence.is_fragment:
        yield Notice(
            "long_sentence_split", "a very long sentence was cut up, and its parts translated apart"
        )
    if sentence.unknown:
        lacking = shorten(" ".join(dict.fromkeys(sentence.unknown)))
        yield Notice(
            "unknown_characters",
            f"the model cannot read {lacking} in {quoted}, so the translation lacks them",
        )
    elif unknown_token in best.tokens:
        yield Notice(
            "unknown_characters", f"{subject} lacks a character that the model cannot write"
        )
    if sentence.altered:
        yield Notice(
            "altered_characters",
            f"the model reads {shorten(' '.join(sentence.altered))} in {quoted} as plain digits "
            "or as nothing, which may change the meaning",
        )
    if not best.ended:
        yield Notice(
            "length_limit", f"{subject} was stopped at {len(best.tokens)} tokens, unfinished"
        )
    elif verdict.fault == Fault.LOOP:
        yield Notice("repetition", f"{subject} repeats itself")
    elif verdict.fault == Fault.TOO_SHORT:
        yield Notice("possibly_incomplete", f"{subject} is so short that it may leave some out")
    elif verdict.fault == Fault.OMITTED_WORD:
        yield Notice("possibly_incomplete", f"{subject} may lack {shorten(verdict.words)!r}")
    elif verdict.fault == Fault.PARTLY_COPIED:
        yield Notice("partly_translated", f"{subject} has {shorten(verdict.words)!r} as it was")
