"""Run over `cuda_stand_ins`: what one step of a decoder asks of CUDA. Prints it as JSON.

python -m tests.runtime.backends.paged.cuda_trace BUNDLE [SEQUENCES]
"""

import json
import sys
from dataclasses import replace
from pathlib import Path

import onnx

from attendant.runtime.bundle.files import BLOCK_COPY, PAGED_DECODER, SAMPLER
from attendant.runtime.bundle.transformer import open_bundle
from tests.decoding import Sampled, Workers
from tests.runtime.backends import cuda_stand_ins
from tests.runtime.backends.cuda_rehearsal import left_to_the_cpu


def one_step(workers, count, sequences, **sampling):
    replies = [
        Sampled(workers, [5, 6, n], 9, ignore_eos=True, **sampling) for n in range(sequences)
    ]
    while not all(len(reply.ids) > 1 for reply in replies):
        workers.step()
    before = count()
    workers.step()
    calls = count() - before
    for reply in replies:
        reply.request.closed = True
    workers.finish()
    return calls


def main(folder, sequences):
    bundle, count = replace(open_bundle(folder), device="cuda"), cuda_stand_ins.counter()
    workers = Workers(bundle, rows=sequences, cache_bytes=2**29, threads=1)
    workers.each[0].warm_up()
    report = {"captured": count(in_capture=True)}
    report["greedy"] = one_step(workers, count, sequences)
    report["sampled"] = one_step(workers, count, sequences, temperature=1, top_k=40)
    graphs = [PAGED_DECODER["cuda"], BLOCK_COPY["cuda"], SAMPLER] * bool(bundle.manifest.paged)
    report["on_cpu"] = {name: left_to_the_cpu(onnx.load(folder / name)) for name in graphs}
    print(json.dumps(report))


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 2)
