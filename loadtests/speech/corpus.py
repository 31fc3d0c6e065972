"""Recordings with their transcripts, in LibriSpeech's layout, and the word error rate."""

import argparse
import io
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import cycle
from pathlib import Path
from typing import Any

import av
import numpy as np

from attendant.runtime.spectrogram import Samples
from attendant.service.config.schema import Limits
from attendant.service.tasks.media.audio import read_audio

SOURCE = "openai/whisper-base"
RATE = 16_000


@dataclass(frozen=True)
class Recording:
    samples: Samples
    text: str

    @property
    def seconds(self) -> float:
        return len(self.samples) / RATE

    def flac(self) -> bytes:
        with av.open(file := io.BytesIO(), "w", "flac") as container:
            stream = container.add_stream("flac", RATE, layout="mono")
            frame = av.AudioFrame.from_ndarray(self.samples[None], "s16", "mono")
            frame.rate = RATE
            container.mux([*stream.encode(frame), *stream.encode(None)])
        return file.getvalue()


def add_corpus_option(parser: argparse.ArgumentParser) -> None:
    about = "a folder of FLAC files, with lines of 'NAME TEXT' in *.trans.txt beside them"
    parser.add_argument("corpus", type=Path, help=about)


def read_corpus(folder: Path) -> list[Recording]:
    recordings = []
    for listing in sorted(folder.rglob("*.trans.txt")):
        for line in listing.read_text(encoding="utf-8").splitlines():
            name, _, text = line.partition(" ")
            with listing.with_name(f"{name}.flac").open("rb") as file:
                recordings.append(Recording(np.hstack([*read_audio(file, RATE, Limits())]), text))
    return recordings or sys.exit(f"{folder} has no *.trans.txt")


def joined(recordings: Sequence[Recording], seconds: float) -> Recording:
    """Whole recordings one after another, over and over, until they are so long."""
    parts = []
    for recording in cycle(recordings):
        parts.append(recording)
        if (seconds := seconds - recording.seconds) <= 0:
            break
    return Recording(np.hstack([p.samples for p in parts]), " ".join(p.text for p in parts))


def word_error_rate(texts: Iterable[str], recordings: Iterable[Recording]) -> float:
    """In percent, after Whisper's own normalization of English."""
    pairs = [
        (_words(text), _words(each.text)) for text, each in zip(texts, recordings, strict=True)
    ]
    return 100 * sum(edit_distance(*pair) for pair in pairs) / sum(len(own) for _, own in pairs)


def edit_distance(found: Sequence[str], expected: Sequence[str]) -> int:
    wanted, steps = np.array(expected), np.arange(len(expected) + 1)
    costs = steps
    for word in found:
        costs = np.r_[costs[0] + 1, np.minimum(costs[1:] + 1, costs[:-1] + (wanted != word))]
        costs = np.minimum.accumulate(costs - steps) + steps
    return int(costs[-1])


def _words(text: str) -> list[str]:
    return list(_tokenizer().normalize(text).split())


@cache
def _tokenizer() -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(SOURCE)
