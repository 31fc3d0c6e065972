"""Warnings: what a user should know about a translation that still came back."""

from collections.abc import Iterator

from attendant.models.errors import shorten
from attendant.models.notices import Notice
from attendant.service.engine.request import Hypothesis
from attendant.service.translation.plan import Sentence


def notices(
    sentence: Sentence, source: str, best: Hypothesis, translated: str, unknown_token: int | None
) -> Iterator[Notice]:
    quoted = repr(shorten(source))
    if sentence.is_fragment:
        yield Notice(
            "long_sentence_split", "a very long sentence was cut up, and its parts translated apart"
        )
    if not translated:
        yield Notice("not_translated", f"the model gave nothing for {quoted}, so it is left as is")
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
