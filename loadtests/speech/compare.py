"""whisper-base beside faster-whisper: short clips from 8 clients, and one file of ten minutes.

Only one server is up at a time, and they alternate.
"""

import argparse
import json
import random
from collections.abc import Sequence
from contextlib import AbstractContextManager

from attendant.service.serve.network import free_ports
from loadtests.closed_loop import Run, drive
from loadtests.ctranslate2_peer import Batching, batchings
from loadtests.report import Figures, Rounds
from loadtests.server import ATTENDANT, Server, running
from loadtests.speech.corpus import (
    SOURCE,
    Recording,
    add_corpus_option,
    joined,
    read_corpus,
    word_error_rate,
)
from loadtests.tuning import best_of

CLIENTS = 8
LONG_S = 600
TRIAL_SHARE = 0.4
BATCH_SIZES = (1, 2, 4, 8)


def transcribe(server: Server, recordings: Sequence[Recording], clients: int, **fields: str) -> Run:
    bodies = [{"file": each.flac(), **fields} for each in recordings]
    return drive(f"{server.url}/v1/audio/transcriptions", bodies, clients)


def texts_of(run: Run) -> list[str]:
    return [json.loads(answer)["text"] for answer in run.answers]


def measure(
    server: AbstractContextManager[Server],
    recordings: Sequence[Recording],
    warm_up: Sequence[Recording],
) -> Figures:
    with server as started:
        transcribe(started, warm_up, CLIENTS, language="en")
        run = transcribe(started, recordings, CLIENTS, language="en")
    return {
        "audio s/s": sum(each.seconds for each in recordings) / run.seconds,
        **{f"p{percentile} ms": run.latency_ms(percentile) for percentile in (50, 95)},
        "WER, %": word_error_rate(texts_of(run), recordings),
    }


def compare(
    name: str,
    recordings: Sequence[Recording],
    trial: Sequence[Recording],
    rounds: int,
    warm_up: Sequence[Recording],
) -> None:
    def peer(batching: Batching) -> AbstractContextManager[Server]:
        return running(batching.command("loadtests.speech.peer", SOURCE), free_ports(1)[0])

    best = best_of(
        batchings(2 * CLIENTS, BATCH_SIZES),
        lambda each: measure(peer(each), trial, warm_up)["audio s/s"],
    )
    ours, theirs = [], []
    for _ in range(rounds):
        server = running([ATTENDANT, "serve", "--model", SOURCE], free_ports(1)[0])
        ours.append(measure(server, recordings, warm_up))
        theirs.append(measure(peer(best), recordings, warm_up))
    Rounds(ours, {"faster-whisper": theirs}, f"faster-whisper: {best}.").report(name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_corpus_option(parser)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--clips", type=int, default=64)
    args = parser.parse_args()
    corpus = read_corpus(args.corpus)
    clips = random.Random(0).sample(corpus, min(args.clips, len(corpus)))
    compare(
        "speech-clips", clips, clips[: round(TRIAL_SHARE * len(clips))], args.rounds, clips[-2:]
    )
    long, trial = ([joined(corpus, LONG_S * share)] for share in (1, TRIAL_SHARE))
    compare("speech-long", long, trial, args.rounds, clips[-2:])


if __name__ == "__main__":
    main()
