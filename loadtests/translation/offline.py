"""One document over HTTP, beside CTranslate2 in process with the sentences sorted into batches."""

import argparse
import json
import time
from collections.abc import Sequence
from typing import Any

import ctranslate2
from tokenizers import Tokenizer

from attendant.service.evaluation.translation import score
from loadtests.closed_loop import drive
from loadtests.ctranslate2_peer import Batching, batchings, converted
from loadtests.report import Figures, table
from loadtests.translation.compare import Pairs, add_corpus_options, read_corpus
from loadtests.translation.contenders import SOURCE, attendant
from loadtests.translation.peer import PROMPT
from loadtests.tuning import best_of

TRIAL_SENTENCES = 256


def served(pairs: Pairs, beam_size: int) -> Figures:
    """As one text, with an empty line after each sentence. All of Attendant's care is on."""
    options = {"source": "en", "target": "de", "beam_size": beam_size}
    lines = [source for source, _ in pairs]
    with attendant() as server:
        url = f"{server.url}/v1/translate"
        drive(url, [{"text": lines[-32:], **options}], clients=1)  # Warm up.
        run = drive(url, [{"text": "\n\n".join(lines), **options}], clients=1)
    translated = json.loads(run.answers[0])["translations"][0]["text"]
    return _figures(translated.split("\n\n"), pairs, run.seconds)


def offline(settings: Batching, pairs: Pairs, beam_size: int) -> Figures:
    folder = converted(SOURCE)
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    translator = ctranslate2.Translator(
        str(folder),
        compute_type="int8",
        inter_threads=settings.workers,
        intra_threads=settings.threads,
    )
    ids, started = tokenizer.get_vocab(), time.perf_counter()
    sources = sorted(
        enumerate(tokenizer.encode(PROMPT + source).tokens for source, _ in pairs),
        key=lambda each: -len(each[1]),
    )
    pending: dict[int, Any] = {}
    for first in range(0, len(sources), settings.batch):
        places, batch = zip(*sources[first : first + settings.batch], strict=True)
        # As Attendant does, so that a sentence that loops costs both the same.
        results = translator.translate_batch(
            batch,
            beam_size=beam_size,
            max_decoding_length=3 * len(batch[0]) + 10,
            asynchronous=True,
        )
        pending |= dict(zip(places, results, strict=True))
    written = (pending[place].result().hypotheses[0] for place in range(len(pairs)))
    texts = [tokenizer.decode([ids[token] for token in tokens]) for tokens in written]
    return _figures(texts, pairs, time.perf_counter() - started)


def _figures(texts: Sequence[str], pairs: Pairs, seconds: float) -> Figures:
    references = [reference for _, reference in pairs]
    return {"sentences/s": len(pairs) / seconds, "BLEU": score(texts, references, "de").bleu}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_corpus_options(parser)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--sentences", type=int, default=1000)
    parser.add_argument("--beam-size", type=int, default=1)
    args = parser.parse_args()
    pairs, beam_size = read_corpus(args)[: args.sentences], args.beam_size
    peer = best_of(
        batchings(clients=len(pairs)),
        lambda each: offline(each, pairs[:TRIAL_SENTENCES], beam_size)["sentences/s"],
    )
    ours, theirs = [], []
    for _ in range(args.rounds):
        ours.append(served(pairs, beam_size))
        theirs.append(offline(peer, pairs, beam_size))
    print(f"The peer: {peer}.\n\n{table(ours, {'CTranslate2': theirs})}")


if __name__ == "__main__":
    main()
