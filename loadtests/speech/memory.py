"""The peak memory of a new server while it transcribes a minute, and an hour."""

import argparse
import time
from concurrent.futures import ThreadPoolExecutor

from attendant.service.serve.network import free_ports
from loadtests.server import ATTENDANT, running
from loadtests.speech.compare import transcribe
from loadtests.speech.corpus import SOURCE, add_corpus_option, joined, read_corpus

SAMPLE_S = 0.1


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_corpus_option(parser)
    corpus = read_corpus(parser.parse_args().corpus)
    for minutes in (1, 60):
        command = [ATTENDANT, "serve", "--model", SOURCE]
        with running(command, free_ports(1)[0]) as server, ThreadPoolExecutor(1) as client:
            idle = peak = server.memory_mb()
            work = client.submit(transcribe, server, [joined(corpus, 60 * minutes)], 1)
            while not work.done():
                peak = max(peak, server.memory_mb())
                time.sleep(SAMPLE_S)
            seconds = work.result().seconds
        print(f"{minutes} min: {idle:,.0f} MB idle, {peak:,.0f} MB at most, in {seconds:.0f} s")


if __name__ == "__main__":
    main()
