"""What a chat model does by forced decoding: find invented text, and align words for tags.

An answer to a question depends on its source as much as a translation does, and the model is as
sure of it. So an output is judged the other way round, as in noisy channel decoding: asked to
translate it back, the model has to find the source likely.

The thresholds were set on SmolLM2-360M-Instruct.
"""

import asyncio
import re
from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

import numpy as np

from attendant.core.languages import canonical
from attendant.service.tasks.translation.alignment import Alignment, Weights
from attendant.service.tasks.translation.chat_model import ChatModel
from attendant.service.tasks.translation.checks import Checker, Verdict
from attendant.service.tasks.translation.detection import PRIOR, detect
from attendant.service.tasks.translation.masking import MaskedSource
from attendant.service.tasks.translation.restoration import Candidate, with_spans
from attendant.service.tasks.translation.sentences import Span
from attendant.service.tasks.translation.spans import SpanKind

LEAST_EXPLAINED = 0.2
"""A translation takes away this share of its source's surprisal, compared with an empty text."""
SURE_SCORE, LEAST_EXPLAINED_IF_SURE = -0.3, 0.1
"""Less will do if the model is sure: `Good morning` is a likely guess even for an empty text."""
LEAST_EXPLAINED_IN_RETRY = 0.4
"""Of many attempts, one would pass the usual threshold by chance."""
FOREIGN_SHARE = 0.01
"""An output is in a third language only if the detector gives the target less than this."""
MOST_GROWTH, LONG_ALLOWANCE = 2, 8
"""An output with more than this many times the expected tokens, plus these, has added to them."""
MOST_STRETCHES = 9
"""Each stretch between tags costs a forced decoding. With more, tags are placed by position."""
LEAST_LOSS = 0.05
"""The weight of every link, so that position decides where erasing changes nothing."""

_QUESTION = re.compile(r"[?？؟]\W*\Z")
_ASKS = re.compile(r"[?？؟;\u037e՞፧]|[かの]。?\W*\Z")
"""Greek asks with a semicolon, and Japanese may with a particle."""
_UNMARKED_QUESTIONS = ("th", "lo", "my", "km")
_PIECE = re.compile(r"\w+|\S")


@dataclass(frozen=True)
class ChatChecker(Checker):
    """The quality checks for one request to a chat model."""

    model: ChatModel
    _surprisals: dict[str, float] = field(default_factory=dict)
    """Of each source given an empty text, which its retries need again."""

    async def check(self, candidate: Candidate) -> Verdict:
        """Also place the tags of a candidate that may be returned."""
        verdict = await super().check(candidate)
        stretches = _stretches(candidate.segment.masked)
        if verdict.fault.is_fatal or not stretches:
            return verdict
        links = await self._alignment(candidate, stretches)
        return replace(verdict, candidate=with_spans(candidate, links))

    def _needs_decoding(self, candidate: Candidate) -> bool:
        return self.model.checks or bool(_stretches(candidate.segment.masked))

    def _is_suspect(self, candidate: Candidate) -> bool:
        return True

    async def _is_invented(self, candidate: Candidate) -> bool:
        """Whether the output answers, obeys or ignores its source."""
        if self._is_no_translation(candidate):
            return True
        source = candidate.segment.masked.text
        if source not in self._surprisals:
            self._surprisals[source] = -(await self._scores("", source, back=True)).sum()
        surprisal = -(await self._scores(candidate.output, source, back=True)).sum()
        return bool(surprisal > (1 - _least_explained(candidate)) * self._surprisals[source])

    def _is_no_translation(self, candidate: Candidate) -> bool:
        """Whether it runs on, has lost its question, or is in a third language."""
        source, output = candidate.segment.masked.text, candidate.output
        length, target = len(self.model.chat.encode(output)), canonical(self.model.target)
        expected = self.model.expected_length(candidate.segment.tokenized.ids)
        if not candidate.hypothesis.ended or length > MOST_GROWTH * expected + LONG_ALLOWANCE:
            return True
        if _QUESTION.search(source) and not (_ASKS.search(output) or target in _UNMARKED_QUESTIONS):
            return True
        # The detector is trusted only with common languages. A name is foreign on both sides.
        detected = detect(output)
        is_foreign = detected.is_none_of([target]) and detected.share_of(target) < FOREIGN_SHARE
        return target in PRIOR and is_foreign and detected.language != detect(source).language

    async def _alignment(self, candidate: Candidate, stretches: list[Span]) -> Alignment:
        """Align by erasure: a token comes from the stretch without which it is least likely."""
        source, output = candidate.segment.masked.text, candidate.output
        erased = (
            " ".join(f"{source[:start]} {source[stop:]}".split()) for start, stop in stretches
        )
        whole, *others = await asyncio.gather(
            *(self._scores(text, output, back=False) for text in (source, *erased))
        )
        count = min(map(len, (whole, *others)))
        targets = self._token_spans(output)[:count]
        middles = np.mean(targets, axis=1) / len(output)
        words, columns = [], []
        for stretch, scores in zip(stretches, others, strict=True):
            own = [piece.span() for piece in _PIECE.finditer(source, *stretch)]
            # Within a stretch, position decides.
            near = np.exp(-4 * np.abs(middles[:, None] - np.mean(own, axis=1) / len(source)))
            losses = np.maximum(whole[:count] - scores[:count], 0)[:, None] ** 2
            columns.append(
                losses * near / near.sum(1, keepdims=True) + LEAST_LOSS * near / len(own)
            )
            words += own
        return Alignment(words, targets, np.hstack(columns).astype(np.float32))

    def _token_spans(self, output: str) -> list[Span]:
        """Where in the output each of its forced tokens lies."""
        _, tokens = self.model.forced("", output, back=False)
        prefixes = accumulate(self.model.chat.vocabulary.spellings[token] for token in tokens)
        return list(pairwise([0, *(len(each.decode(errors="ignore")) for each in prefixes)]))

    async def _scores(self, text: str, translation: str, *, back: bool) -> Weights:
        """The log-probability of each token of a translation of the text."""
        prompt, tokens = self.model.forced(text, translation, back=back)
        return np.array(await self.engine.score(prompt, tokens, self.deadline), np.float32)


def _least_explained(candidate: Candidate) -> float:
    if candidate.segment.is_perturbed:
        return LEAST_EXPLAINED_IN_RETRY
    return LEAST_EXPLAINED_IF_SURE if candidate.score > SURE_SCORE else LEAST_EXPLAINED


def _stretches(masked: MaskedSource) -> list[Span]:
    """The ranges that a sentence's tag pairs cut it into. Empty for one, or for too many."""
    pairs = (SpanKind.OPEN, SpanKind.CLOSE)
    cuts = {anchor.offset for anchor in masked.anchors if anchor.protected.kind in pairs}
    spans = pairwise(sorted({0, len(masked.text), *cuts}))
    found = [span for span in spans if masked.text[slice(*span)].strip()]
    return found if 1 < len(found) <= MOST_STRETCHES else []
