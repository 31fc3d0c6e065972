"""Tokenizes an encoder request's texts, and truncates or windows those that are too long."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from attendant.core.errors import LISTED_NAMES, ContextLengthError, InvalidRequestError, shorten
from attendant.core.warnings import Warnings
from attendant.runtime.bundle.encoder import EncoderBundle, EncoderManifest, Texts
from attendant.runtime.encoder_tokenizer import (
    SPECIAL,
    EncoderTokenizer,
    IdOrigins,
    Text,
    TokenizedText,
)
from attendant.service.tasks.encoders.request import EncoderRequest
from attendant.service.tasks.encoders.windows import Window, adjacent_windows, overlapping_windows

MASK = re.compile(r"\[mask\]|<mask>", re.IGNORECASE)
MAX_MASKS = 64
"""Each mask needs logits for the whole vocabulary."""
ANSWER_WINDOW_TOKENS = 384
"""The length on which question-answering models are trained."""
ENTITY_WINDOW_TOKENS = 256
"""Taggers are trained on sentences, and miss names in windows of 512 tokens."""
SHORTEN = "shorten it, or set truncate to true"
SEND_TEXT = "send text instead: in LangChain, OpenAIEmbeddings(check_embedding_ctx_length=False)"
WINDOW_MERGING = {
    "embedding": "whose vectors were averaged",
    "rerank": "of which the best gave the score",
    "entities": "which overlap",
}
"""The tasks that run a long text in windows, with the words for their warning. Classification
is not among them, since no rule for merging labels suits every classifier."""


@dataclass(frozen=True)
class WindowedText:
    """One input's tokens, and the windows of them that the model runs on. A short text has one."""

    whole: TokenizedText
    windows: Sequence[Window]

    @classmethod
    def single(cls, tokens: TokenizedText) -> "WindowedText":
        return cls(tokens, [Window(tokens, len(tokens))])


class Preprocessor:
    """Turns a request's texts or token ids into windows that fit the model's context."""

    def __init__(self, folder: Path, manifest: EncoderManifest, *, as_text: bool = False) -> None:
        assert isinstance(manifest.inputs, Texts)
        # These tasks return offsets into the text, so `<s>` has to stay three plain characters.
        as_text = as_text or manifest.task in ("entities", "answer")
        # Nor may a document end its turn in a chat template, and answer for the model.
        as_text = as_text or manifest.inputs.pair_template is not None
        self.tokenizer = EncoderTokenizer(folder, as_text=as_text)
        self._config, embedding = manifest.inputs, manifest.embedding
        self._prompt = embedding.prompt if embedding else ""
        self._pools_prompt = embedding is None or embedding.pools_prompt
        mask = manifest.inputs.mask_token
        self._mask = None if mask is None else self.tokenizer.pieces([mask])[0]

    def read(
        self, request: EncoderRequest, warnings: Warnings, *, hold_gil: bool = False
    ) -> list[WindowedText]:
        if ids := [raw for raw in request.inputs if isinstance(raw, list)]:
            tokenized = [self._from_ids(each, request) for each in ids]
            return self._fit_to_context(tokenized, request, "", warnings)
        prompt = self._prompt if request.prompt is None else request.prompt
        texts = [self._prepare(t, prompt) for t in request.inputs if isinstance(t, str | tuple)]
        tokenized = self.tokenizer.read(texts, hold_gil=hold_gil)
        if prompt and not self._pools_prompt:
            count = len(self.tokenizer.read([prompt])[0]) - bool(self.tokenizer.special_tokens[1])
            tokenized = [replace(tokens, unpooled=count) for tokens in tokenized]
        if request.max_document_tokens:
            tokenized = _cut_documents(tokenized, request.max_document_tokens, request, warnings)
        if request.task == "answer":
            windowed = [self._answer_windows(tokenized[0], request, warnings)]
        else:
            windowed = self._fit_to_context(tokenized, request, prompt, warnings)
        if request.max_windows:
            windowed = _first_windows(windowed, request.max_windows, request, warnings)
        if request.task == "fill-mask":
            self._check_masks(windowed[0].whole)
        self._warn_of_unknown(texts, windowed, request, warnings)
        return windowed

    def tokenize_whole(self, text: Text) -> TokenizedText:
        """Tokenize a text that has to fit the context without windows or truncation."""
        (tokens,) = self.tokenizer.read([self._prepare(text, self._prompt)])
        if len(tokens) > self._config.max_tokens:
            raise ContextLengthError("input", len(tokens), self._config.max_tokens)
        return tokens

    def _prepare(self, text: Text, prompt: str) -> Text:
        """Prepend the prompt, and turn `[MASK]` or `<mask>` into this model's mask token."""
        if template := self._config.pair_template:
            if isinstance(text, str):
                raise InvalidRequestError(
                    "the model reads a query and a document; send a pair", param="input"
                )
            return template.filled(*text)
        if not isinstance(text, str):
            return text
        mask = self._mask
        return prompt + (MASK.sub(lambda _: mask, text) if mask else text)

    def _from_ids(self, ids: list[int], request: EncoderRequest) -> TokenizedText:
        """Require this model's special tokens, since another tokenizer's ids are in range too."""
        before, after = self.tokenizer.special_tokens
        if not (before or after):
            raise InvalidRequestError(
                "token ids cannot be told to be this model's own, since it puts no special token "
                f"around a text; {SEND_TEXT}",
                param=request.field,
            )
        inner = ids[len(before) : len(ids) - len(after)]
        if ids != before + inner + after or not 0 <= min(ids) <= max(ids) < self._config.vocabulary:
            form = ", ".join(map(str, [*before, "...", *after]))
            raise InvalidRequestError(
                f"the token ids are not this model's own, which have the form [{form}] and are "
                f"from 0 to {self._config.vocabulary - 1:,}; {SEND_TEXT}",
                param=request.field,
            )
        if request.prompt:
            raise InvalidRequestError(
                "a prompt cannot be put before token ids; send text instead", param=request.field
            )
        origins = IdOrigins(len(before), len(inner), len(after))
        return TokenizedText(np.array(ids, np.int32), np.zeros(len(ids), np.int32), origins)

    def _fit_to_context(
        self, texts: list[TokenizedText], request: EncoderRequest, prompt: str, warnings: Warnings
    ) -> list[WindowedText]:
        limit = self._config.max_tokens
        if request.task == "entities" and not request.truncate:
            limit = min(limit, ENTITY_WINDOW_TOKENS)
        if not all(texts):
            empty = _input_name(request, list(map(len, texts)).index(0))
            raise InvalidRequestError(f"{empty} holds no token", param=empty)
        windowed = list(map(WindowedText.single, texts))
        long = [index for index, tokens in enumerate(texts) if len(tokens) > limit]
        if not long:
            return windowed
        names = _listed([_input_name(request, index) for index in long])
        if request.truncate:
            warnings.add("truncated", f"cut to {limit} tokens: {names}")
        elif request.task in WINDOW_MERGING:
            merging = WINDOW_MERGING[request.task]
            warnings.add("windowed", f"read in windows of up to {limit} tokens, {merging}: {names}")
        else:
            name = _input_name(request, long[0])
            raise ContextLengthError(name, len(texts[long[0]]), limit, SHORTEN)
        for index in long:
            tokens = texts[index]
            windowed[index] = (
                WindowedText.single(tokens.truncated(limit))
                if request.truncate
                else WindowedText(tokens, self._windows(tokens, request, prompt, limit))
            )
        return windowed

    def _windows(
        self, whole: TokenizedText, request: EncoderRequest, prompt: str, size: int
    ) -> list[Window]:
        """Split a long text into windows, each of which repeats the prompt or the query."""
        is_content = whole.sides == (1 if request.task == "rerank" else 0)
        if prompt:
            is_content &= whole.offsets[:, 1] > len(prompt)
        content, repeated = np.flatnonzero(is_content), np.flatnonzero(~is_content)
        if (count := int((whole.sides[repeated] != SPECIAL).sum())) > size // 2:
            remedy = f"only so many fit beside a long text: {SHORTEN}"
            name = "query" if request.task == "rerank" else "prompt"
            raise ContextLengthError(name, count, size // 2, remedy)
        if request.task == "embedding":
            return adjacent_windows(whole, content, size)
        return overlapping_windows(whole, content, repeated, size)

    def _check_masks(self, tokens: TokenizedText) -> None:
        if not 0 < (count := int((tokens.ids == self._config.mask_token).sum())) <= MAX_MASKS:
            raise InvalidRequestError(
                f"input should hold 1 to {MAX_MASKS} of {self._mask} within the model's "
                f"{self._config.max_tokens} tokens, and holds {count}",
                param="input",
            )

    def _answer_windows(
        self, pair: TokenizedText, request: EncoderRequest, warnings: Warnings
    ) -> WindowedText:
        size, sides = min(self._config.max_tokens, ANSWER_WINDOW_TOKENS), pair.sides
        question, context = np.flatnonzero(sides == 0), np.flatnonzero(sides == 1)
        for name, positions in (("question", question), ("context", context)):
            if not len(positions):
                raise InvalidRequestError(f"{name} holds no word", param=name)
        if len(question) > (limit := size // 2):
            if not request.truncate:
                raise ContextLengthError("question", len(question), limit, SHORTEN)
            warnings.add("truncated", f"cut to {limit} tokens: question")
        repeated = np.setdiff1d(np.flatnonzero(sides != 1), question[limit:])
        return WindowedText(pair, overlapping_windows(pair, context, repeated, size))

    def _warn_of_unknown(
        self,
        texts: Sequence[Text],
        windowed: Sequence[WindowedText],
        request: EncoderRequest,
        warnings: Warnings,
    ) -> None:
        """Warn of `<unk>` tokens: texts that differ only in unknown words get the same result."""
        if (unknown := self.tokenizer.unknown_token) is None:
            return
        affected = [index for index, each in enumerate(windowed) if unknown in each.whole.ids]
        if not affected:
            return
        text, tokens = texts[affected[0]], windowed[affected[0]].whole
        position = int((tokens.ids == unknown).argmax())
        start, end = tokens.offsets[position]
        word = (text[tokens.sides[position]] if isinstance(text, tuple) else text)[start:end]
        warnings.add(
            "unknown_characters",
            f"the model cannot read some words, such as {shorten(word)!r}: "
            + _listed([_input_name(request, index) for index in affected]),
        )


def _cut_documents(
    pairs: list[TokenizedText], most: int, request: EncoderRequest, warnings: Warnings
) -> list[TokenizedText]:
    kept = [np.flatnonzero((p.sides != 1) | ((p.sides == 1).cumsum() <= most)) for p in pairs]
    cut = [_input_name(request, i) for i, pair in enumerate(pairs) if len(kept[i]) < len(pair)]
    if cut:
        warnings.add("truncated", f"cut to {most} tokens: {_listed(cut)}")
    return [pair.take(positions) for pair, positions in zip(pairs, kept, strict=True)]


def _first_windows(
    texts: list[WindowedText], most: int, request: EncoderRequest, warnings: Warnings
) -> list[WindowedText]:
    if cut := [_input_name(request, i) for i, text in enumerate(texts) if len(text.windows) > most]:
        warnings.add("truncated", f"cut after window {most}: {_listed(cut)}")
    return [replace(text, windows=text.windows[:most]) for text in texts]


def _input_name(request: EncoderRequest, index: int) -> str:
    return f"{request.field}[{index}]" if len(request.inputs) > 1 else request.field


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - LISTED_NAMES:,} more" * (len(names) > LISTED_NAMES)
    return ", ".join(names[:LISTED_NAMES]) + more


def load_preprocessor(bundle: EncoderBundle) -> Preprocessor:
    return Preprocessor(bundle.folder, bundle.manifest)
