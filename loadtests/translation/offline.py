"""One document over HTTP, beside CTranslate2 in process with the sentences sorted into batches."""

import json
import time
from collections.abc import Sequence
from typing import Any

import ctranslate2
from tokenizers import Tokenizer

from attendant.runtime.bundle.files import Device
from loadtests.closed_loop import drive
from loadtests.ctranslate2_peer import COMPUTE_TYPES, Batching, batchings, converted
from loadtests.report import Figures, Rounds
from loadtests.translation.contenders import SOURCE, attendant
from loadtests.translation.corpus import Pairs, bleu
from loadtests.translation.peer import PROMPT, most_tokens
from loadtests.tuning import best_of

SENTENCES, TRIAL_SENTENCES = 1000, 400


def served(pairs: Pairs, device: Device) -> Figures:
    """As one text, with an empty line after each sentence. All of Attendant's care is on."""
    options = {"source": "en", "target": "de", "beam_size": 1}
    lines = [source for source, _ in pairs]
    with attendant(device) as server:
        url = f"{server.url}/v1/translate"
        drive(url, [{"text": lines[-32:], **options}], clients=1)  # Warm up.
        run = drive(url, [{"text": "\n\n".join(lines), **options}], clients=1)
    translated = json.loads(run.answers[0])["translations"][0]["text"]
    return _figures(translated.split("\n\n"), pairs, run.seconds)


def offline(settings: Batching, pairs: Pairs, device: Device = "cpu") -> Figures:
    folder = converted(SOURCE)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    translator = ctranslate2.Translator(
        str(folder),
        device,
        compute_type=COMPUTE_TYPES[device],
        inter_threads=settings.workers,
        intra_threads=settings.threads,
        max_queued_batches=-1,
    )
    ids = tokenizer.get_vocab()

    def translate(texts: Sequence[str]) -> list[str]:
        sources = [tokenizer.encode(PROMPT + text).tokens for text in texts]
        order = sorted(range(len(sources)), key=lambda place: -len(sources[place]))
        pending: dict[int, Any] = {}
        for first in range(0, len(order), settings.batch):
            places = order[first : first + settings.batch]
            batch = [sources[place] for place in places]
            results = translator.translate_batch(
                batch, beam_size=1, max_decoding_length=most_tokens(batch), asynchronous=True
            )
            pending |= dict(zip(places, results, strict=True))
        written = (pending[place].result().hypotheses[0] for place in range(len(texts)))
        return [tokenizer.decode([ids[token] for token in tokens]) for tokens in written]

    lines = [source for source, _ in pairs]
    translate(lines[-32:])  # Warm up.
    started = time.perf_counter()
    texts = translate(lines)
    return _figures(texts, pairs, time.perf_counter() - started)


def _figures(texts: Sequence[str], pairs: Pairs, seconds: float) -> Figures:
    return {"sentences/s": len(pairs) / seconds, "BLEU": bleu(texts, pairs)}


def compare(corpus: Pairs, rounds: int, device: Device) -> Rounds:
    pairs = corpus[:SENTENCES]
    peer = best_of(
        batchings(clients=len(pairs), sizes=(8, 16, 32, 64)),
        lambda each: offline(each, pairs[:TRIAL_SENTENCES], device)["sentences/s"],
    )
    ours, theirs = [], []
    for _ in range(rounds):
        ours.append(served(pairs, device))
        theirs.append(offline(peer, pairs, device))
    return Rounds(ours, {"CTranslate2": theirs}, f"Sentences: {len(pairs)}. The peer: {peer}.")
