"""The training data: a BPE vocabulary for both languages, tokenized pairs, and their batches."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count

import numpy as np
import torch
from numpy.typing import NDArray
from tokenizers import (
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)
from torch import Tensor

SPECIAL_TOKENS = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
PAD, END, UNKNOWN = range(3)
START = PAD
"""The decoder's start token."""

ENCODED_AT_ONCE = 10_000

Rows = NDArray[np.intp]
SentencePair = tuple[str, str]


def learn_vocabulary(texts: Iterable[str], size: int) -> Tokenizer:
    """Train a BPE tokenizer. It keeps every character, even if those alone exceed `size`."""
    names = list(SPECIAL_TOKENS.values())
    tokenizer = Tokenizer(models.BPE(unk_token=names[UNKNOWN]))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.NFC(), normalizers.Replace(Regex(r"\s+"), " "), normalizers.Strip()]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Metaspace(), pre_tokenizers.Punctuation()]
    )
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(
        ["$A", names[END]], special_tokens=[(names[END], END)]
    )
    trainer = trainers.BpeTrainer(vocab_size=size, special_tokens=names, show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer


def fingerprint(pairs: Sequence[SentencePair]) -> str:
    digest = hashlib.sha256()
    for source, target in pairs:
        digest.update(f"{source}\0{target}\0".encode())
    return digest.hexdigest()


class Sentences:
    """One side of a corpus, tokenized into one flat array. Each sentence has its end token."""

    def __init__(self, tokenizer: Tokenizer, texts: Sequence[str]) -> None:
        tokenizer.encode_special_tokens = True  # A `</s>` in the text is text.
        tokens = []
        lengths: list[int] = []
        for first in range(0, len(texts), ENCODED_AT_ONCE):
            encodings = tokenizer.encode_batch_fast(texts[first : first + ENCODED_AT_ONCE])
            tokens.append(np.fromiter(chain.from_iterable(e.ids for e in encodings), np.int32))
            lengths += map(len, encodings)
        self._tokens, self.lengths = np.concatenate(tokens), np.array(lengths)
        self._starts = self.lengths.cumsum() - self.lengths

    def padded(self, rows: Rows) -> Tensor:
        positions = np.arange(self.lengths[rows].max())
        tokens = self._tokens.take(self._starts[rows, None] + positions, mode="clip")
        return torch.from_numpy(np.where(positions < self.lengths[rows, None], tokens, PAD)).long()


@dataclass(frozen=True)
class Corpus:
    sources: Sentences
    targets: Sentences

    @classmethod
    def of(cls, tokenizer: Tokenizer, pairs: Sequence[SentencePair]) -> "Corpus":
        return cls(*(Sentences(tokenizer, side) for side in zip(*pairs, strict=True)))

    @cached_property
    def lengths(self) -> NDArray[np.int_]:
        """The length of each pair's longer side."""
        return np.asarray(np.maximum(self.sources.lengths, self.targets.lengths))

    def batches(self, rows: Rows, tokens: int, seed: int) -> Iterator[Rows]:
        """Yield shuffled batches without end. Pairs are bucketed by length, to save padding."""
        for epoch in count():
            chance = np.random.default_rng([seed, epoch])
            batches = by_length(chance.permutation(rows), self.lengths, tokens)
            yield from (batches[index] for index in chance.permutation(len(batches)))


def by_length(rows: Rows, lengths: NDArray[np.int_], tokens: int) -> list[Rows]:
    """Batches that have at most `tokens` once padded, or else a single row."""
    rows = rows[np.argsort(-lengths[rows], kind="stable")]
    batches, start = [], 0
    while start < len(rows):
        batches.append(rows[start : start + max(tokens // lengths[rows[start]], 1)])
        start += len(batches[-1])
    return batches
