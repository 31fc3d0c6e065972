"""Warnings: what a user should know about a translation that still came back."""

from collections.abc import Iterator

from attendant.models.errors import shorten
from attendant.models.notices import Notice
from attendant.service.engine.request import Hypothesis
from attendant.service.translation.plan import Sentence
from attendant.service.translation.rendering import Draft


def for_draft(draft: Draft, unknown_token: int | None) -> Iterator[Notice]:
    sentence, best = draft.unit.sentence, draft.hypothesis
    if not (draft.fault or sentence.is_fragment or sentence.unknown or sentence.altered):
        return
    source = draft.unit.marked.plain()
    yield from notices(sentence, source, best, draft.text, unknown_token)
    about = f"the translation of {shorten(source)!r}"
    if draft.fault == "loop" and best.ended:
        yield Notice("repetition", f"{about} repeats itself")
    elif draft.fault == "dropped":
        yield Notice("possibly_incomplete", f"{about} is so short that it may leave some out")


def in_parts(source: str) -> Notice:
    return Notice(
        "translated_in_parts",
        f"the model lost or repeated some of {shorten(source)!r}, so it was translated in parts",
    )


def unreadable_text(source: str) -> Notice:
    return Notice(
        "not_translated", f"the model cannot read {shorten(source)!r}, so it is left as is"
    )


def not_translated(source: str) -> Notice:
    return Notice(
        "not_translated", f"the model gave nothing for {shorten(source)!r}, so it is left as is"
    )


def notices(
    sentence: Sentence, source: str, best: Hypothesis, translated: str, unknown_token: int | None
) -> Iterator[Notice]:
    quoted = repr(shorten(source))
    if sentence.is_fragment:
        yield Notice(
            "long_sentence_split", "a very long sentence was cut up, and its parts translated apart"
        )
    if not translated:
        yield not_translated(source)
    elif sentence.unknown:
        lacking = shorten(" ".join(dict.fromkeys(sentence.unknown)))
        yield Notice(
            "unknown_characters",
            f"the model cannot read {lacking} in {quoted}, so the translation lacks them",
        )
    elif unknown_token in best.tokens:
        yield Notice(
            "unknown_characters",
            f"the translation of {quoted} lacks a character that the model cannot write",
        )
    if translated and sentence.altered:
        yield Notice(
            "altered_characters",
            f"the model reads {shorten(' '.join(sentence.altered))} in {quoted} as plain digits "
            "or as nothing, which may change the meaning",
        )
    if not best.ended:
        yield Notice(
            "length_limit",
            f"the translation of {quoted} was stopped at {len(best.tokens)} tokens, unfinished",
        )
