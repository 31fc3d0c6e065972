"""The engine needs no more of a back end than `Backend` and `KVCache`."""

import ast
import math
from pathlib import Path

import numpy as np
import pytest

from attendant.core.metrics import EngineMetrics, Metrics
from attendant.runtime import engine
from attendant.runtime.backends.base import Prediction, Traits, WorkerBackends
from attendant.runtime.engine.admission import Admission, Capacity
from attendant.runtime.engine.core_limiter import CoreLimiter
from attendant.runtime.engine.request import Prompt, Request, SearchOptions
from attendant.runtime.engine.scheduler import Scheduler
from attendant.runtime.engine.worker import Worker

END, VOCABULARY = 0, 6


def log_probs(source, tokens):
    """A made-up model, whose every prediction depends on the whole source and all tokens."""
    seed = [*np.ravel(source).astype(int), 99, *tokens]
    return np.log(np.random.default_rng(seed).dirichlet(np.ones(VOCABULARY)))


class Lists:
    """A back end and its cache in one, with each row as a Python list."""

    threads, has_encoder, tokens = 1, True, 16

    def __init__(self):
        self.cache, self.rows = self, {}

    def step(self, plan):
        self.rows |= {row: (source, []) for row, source in plan.sources.items()}
        output = {}
        for query in plan.queries:
            self.rows[query.row][1].extend(query.tokens)
            scores = log_probs(*self.rows[query.row])
            best = np.argsort(-scores)[: query.candidates]
            output[query.row] = Prediction(best.tolist(), scores[best].tolist())
        return output

    short_context = None
    traits = Traits()

    def row_bytes(self, source_tokens, target_tokens):
        return source_tokens + target_tokens

    def copy(self, copies):
        for copy in copies:
            source, tokens = self.rows[copy.from_row]
            self.rows[copy.to_row] = (source, list(tokens))

    def free(self, rows):
        for row in rows:
            del self.rows[row]

    def restore_prefix(self, row, block_hashes):
        return 0

    def save_prefix(self, row, block_hashes):
        pass


@pytest.mark.parametrize("beam_size", [1, 3])
def test_another_back_end_decodes_ids_and_features_in_one_batch(beam_size):
    backend, metrics, outputs = Lists(), EngineMetrics(Metrics(), "test"), []
    admission = Admission(Capacity(16, 1000), 1, backend.row_bytes, [END])
    scheduler = Scheduler(0, admission, backend, metrics)
    worker = Worker(scheduler, WorkerBackends(backend, backend), CoreLimiter(1), metrics)
    sources = [[n, 2] if n % 2 else np.full((3, 4), n, np.float32) for n in range(10)]
    prompts = [Prompt(source, (1, 2), max_tokens=8) for source in sources]
    admission.add(Request(prompts, SearchOptions(beam_size), math.inf, outputs.append))
    while worker.step():
        pass

    assert sorted(output.index for output in outputs) == list(range(10))
    assert not backend.rows
    for output in outputs:
        assert len(output.hypotheses) == beam_size
        for each in output.hypotheses:
            source, tokens = sources[output.index], each.tokens
            own = [log_probs(source, [1, 2, *tokens[:at]])[t] for at, t in enumerate(tokens)]
            assert each.totals[-1] == pytest.approx(sum(own))


def test_only_the_loaders_know_a_concrete_back_end():
    knowing = {
        file.name
        for file in Path(engine.__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.ImportFrom)
        and ".backends." in node.module
        and not node.module.endswith(".base")
    }
    assert knowing == {"engine.py", "encoder_batcher.py"}
