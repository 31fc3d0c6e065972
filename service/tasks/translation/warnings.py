"""Warnings: what a user should know about a translation that still came back."""

from collections.abc import Iterator

from attendant.core.errors import shorten
from attendant.core.language_pairs import name_of
from attendant.core.warnings import ResultWarning
from attendant.service.tasks.translation.checks import Fault, Verdict

_FAILURES = {
    Fault.LOST_NEGATION: "lost the negation of",
    Fault.CHANGED_FACT: "changed a number, a currency or a unit of",
    Fault.LOST_MARK: "lost a placeholder, a number or a tag of",
    Fault.COPIED: "only copied",
    Fault.INVENTED: "wrote something else in place of",
    Fault.EMPTY: "gave nothing for",
}


def about(verdict: Verdict, unknown_token: int | None) -> list[ResultWarning]:
    sentence = verdict.draft.unit.sentence
    is_sound = verdict.fault == Fault.NONE and not sentence.is_fragment
    if is_sound and not (sentence.unknown or sentence.altered):
        return []
    return list(_warnings(verdict, unknown_token))


def in_parts(source: str) -> ResultWarning:
    return ResultWarning(
        "translated_in_parts",
        f"no translation of all of {shorten(source)!r} was sound, so it was translated in parts",
    )


def unreadable_text(source: str) -> ResultWarning:
    return ResultWarning(
        "not_translated", f"the model cannot read {shorten(source)!r}, so it is left as is"
    )


def not_translated(source: str, fault: Fault) -> ResultWarning:
    return ResultWarning(
        "not_translated", f"the model {_FAILURES[fault]} {shorten(source)!r}, so it is left as is"
    )


def other_language(source: str, language: str) -> ResultWarning:
    return ResultWarning(
        "not_translated",
        f"{shorten(source)!r} seems to be in {name_of(language)}, so it is left as is",
    )


def _warnings(verdict: Verdict, unknown_token: int | None) -> Iterator[ResultWarning]:
    unit, best = verdict.draft.unit, verdict.draft.hypothesis
    sentence, quoted = unit.sentence, repr(shorten(unit.marked.plain()))
    subject = f"the translation of {quoted}"
    if sentence.is_fragment:
        yield ResultWarning(
            "long_sentence_split", "a very long sentence was cut up, and its parts translated apart"
        )
    if sentence.unknown:
        lacking = shorten(" ".join(dict.fromkeys(sentence.unknown)))
        yield ResultWarning(
            "unknown_characters",
            f"the model cannot read {lacking} in {quoted}, so the translation lacks them",
        )
    elif unknown_token in best.tokens:
        yield ResultWarning(
            "unknown_characters", f"{subject} lacks a character that the model cannot write"
        )
    if sentence.altered:
        yield ResultWarning(
            "altered_characters",
            f"the model reads {shorten(' '.join(sentence.altered))} in {quoted} as plain digits "
            "or as nothing, which may change the meaning",
        )
    if not best.ended:
        yield ResultWarning(
            "length_limit", f"{subject} was stopped at {len(best.tokens)} tokens, unfinished"
        )
    elif verdict.fault == Fault.LOOP:
        yield ResultWarning("repetition", f"{subject} repeats itself")
    elif verdict.fault == Fault.TOO_SHORT:
        yield ResultWarning(
            "possibly_incomplete", f"{subject} is so short that it may leave some out"
        )
    elif verdict.fault == Fault.OMITTED_WORD:
        yield ResultWarning("possibly_incomplete", f"{subject} may lack {shorten(verdict.words)!r}")
    elif verdict.fault == Fault.PARTLY_COPIED:
        yield ResultWarning(
            "partly_translated", f"{subject} has {shorten(verdict.words)!r} as it was"
        )
