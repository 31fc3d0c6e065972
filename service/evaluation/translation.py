"""Have a server translate a test set, and score the result with sacrebleu."""

import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF

from attendant.core.languages import language_of
from attendant.service.evaluation.remote import post_all

LINES_PER_REQUEST = 32


@dataclass(frozen=True)
class TranslatedLine:
    text: str
    warnings: tuple[str, ...]
    """The codes of its warnings."""


@dataclass(frozen=True)
class TranslationScores:
    sentences: int
    bleu: float
    chrf: float
    bleu_signature: str
    chrf_signature: str


def translate_all(
    url: str,
    sources: Sequence[str],
    *,
    target: str,
    source: str = "auto",
    model: str | None = None,
    beam_size: int | None = None,
) -> list[TranslatedLine]:
    """Translate lines without sentence splitting, so that scores compare with other engines'."""
    options = {"target": target, "source": source, "model": model, "beam_size": beam_size}
    return post_all(
        url,
        "/v1/translate",
        sources,
        unit="lines",
        per_request=LINES_PER_REQUEST,
        body=lambda lines: {"text": lines, "split_sentences": False, **options},
        read=lambda answer: [
            TranslatedLine(each["text"], tuple(warning["code"] for warning in each["warnings"]))
            for each in answer["translations"]
        ],
    )


def score(translated: Sequence[str], references: Sequence[str], target: str) -> TranslationScores:
    bleu, chrf = _bleu(target), CHRF()
    ours, theirs = _composed(translated), _composed(references)
    return TranslationScores(
        sentences=len(ours),
        bleu=bleu.corpus_score(ours, [theirs]).score,
        chrf=chrf.corpus_score(ours, [theirs]).score,
        bleu_signature=str(bleu.get_signature()),
        chrf_signature=str(chrf.get_signature()),
    )


def bleu_of(target: str) -> Callable[[Sequence[str], Sequence[str]], float]:
    """`score`'s BLEU alone, as a function of translations and their references."""
    bleu = _bleu(target, force=True)
    return lambda ours, theirs: bleu.corpus_score(_composed(ours), [_composed(theirs)]).score


def _bleu(target: str, *, force: bool = False) -> BLEU:
    """The metric for a language. `force` silences the warning about text that looks tokenized."""
    # sacrebleu's tokenisers for Japanese and Korean need MeCab, so those are scored by character.
    tokenizer = {"zh": "zh", "ja": "char", "ko": "char"}.get(language_of(target))
    return BLEU(tokenize=tokenizer, force=force)


def _composed(lines: Sequence[str]) -> list[str]:
    """Normalize to NFC: macOS may save "ü" as two code points, which no model's output matches."""
    return [unicodedata.normalize("NFC", line) for line in lines]
