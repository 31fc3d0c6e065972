"""The word error rate in each precision, on short clips and on all of them as one long file."""

import argparse

from attendant.service.serve.network import free_ports
from loadtests.server import ATTENDANT, running
from loadtests.speech.compare import CLIENTS, texts_of, transcribe
from loadtests.speech.corpus import SOURCE, add_corpus_option, joined, read_corpus, word_error_rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_corpus_option(parser)
    parser.add_argument("--model", default=SOURCE)
    parser.add_argument("--precision", action="append", help="default: fp32 and int8")
    parser.add_argument("--beam-size", action="append", help="default: 1")
    args = parser.parse_args()
    clips = read_corpus(args.corpus)
    whole = [joined(clips, sum(each.seconds for each in clips) - 0.01)]
    print("| Precision | Beams | Clips | One file |\n| --- | --- | --- | --- |")
    for precision in args.precision or ["fp32", "int8"]:
        command = [ATTENDANT, "serve", "--model", args.model, "--precision", precision]
        with running(command, free_ports(1)[0]) as server:
            for beams in args.beam_size or ["1"]:
                rates = [
                    word_error_rate(
                        texts_of(transcribe(server, each, CLIENTS, beam_size=beams)), each
                    )
                    for each in (clips, whole)
                ]
                print(f"| {precision} | {beams} | {rates[0]:.2f} | {rates[1]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
