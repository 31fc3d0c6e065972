"""Run a bundle over its cache."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import chain

import numpy as np

from attendant.export.bundle import DECODER, ENCODER, Bundle, graph_file, runs_native
from attendant.export.runtime.cache import Cache
from attendant.export.runtime.native import run_native
from attendant.export.runtime.packing import packing
from attendant.export.runtime.ragged import MIN_QUERIES, run_ragged
from attendant.export.runtime.session import BoundSession, Session
from attendant.export.runtime.step import MAX_DRAFTS, Prediction, Query


class Graphs:
    """A bundle's weights, loaded. Several runners may use them at once."""

    def __init__(self, bundle: Bundle, threads: int) -> None:
        self.shape = bundle.manifest.shape
        self.threads = threads
        has_encoder = bundle.manifest.kind == "encoder-decoder"
        self.is_native = runs_native(bundle)

        def load(name: str, steady: bool) -> Session:
            return Session(graph_file(bundle, name), threads, steady=steady, device=bundle.device)

        self.encoder = load(ENCODER, steady=False) if has_encoder else None
        self.decoder = load(DECODER, steady=self.is_native or not has_encoder)


class Runner:
    """For one thread at a time. A call that raises leaves the rows' contents as they were."""

    def __init__(self, graphs: Graphs, cache: Cache) -> None:
        self.cache = cache
        self.threads = graphs.threads
        self.takes_drafts = graphs.encoder is None
        self._shape = graphs.shape
        self._encoder = (
            graphs.encoder.bind({"cache": cache.source.flat}) if graphs.encoder else None
        )
        self._decoder = graphs.decoder
        self._decoder_for = lru_cache(maxsize=2 * cache.rows)(self._bind_decoder)
        self._native = graphs.decoder.bind({}, **cache.sides()) if graphs.is_native else None

    def encode(self, sources: Mapping[int, Sequence[int]]) -> None:
        """Begin each of the given rows anew, with its source. A decoder's rows have none."""
        rows = np.array(list(sources))
        if self._encoder is None:
            self.cache.target.set_lengths(rows, np.zeros_like(rows))
            return
        lengths = np.array([len(source) for source in sources.values()])
        packed, homes = packing(lengths), self.cache.source.take_homes(rows)
        self._encoder.run(
            {
                "tokens": np.fromiter(chain.from_iterable(sources.values()), np.int32),
                "to_slots": self.cache.source.slots(
                    homes.repeat(lengths), packed["positions"].astype(np.int64)
                ),
                **packed,
            }
        )
        self.cache.source.set_lengths(rows, lengths)
        self.cache.target.set_lengths(rows, np.zeros_like(rows))

    def step(self, queries: Sequence[Query]) -> list[Prediction]:
        """Append each query's tokens to its row. Fastest with the rows in order, without gaps."""
        if self._native:
            predictions = run_native(self._native, queries, self.cache)
        else:
            predictions = self._run_portable(queries)
        rows = np.array([query.row for query in queries])
        added = [len(query.tokens) for query in queries]
        self.cache.target.set_lengths(rows, self.cache.target.lengths[rows] + added)
        return predictions

    def _run_portable(self, queries: Sequence[Query]) -> list[Prediction]:
        predictions = []
        for batch in _batches(queries, MAX_DRAFTS + 1 if self.takes_drafts else 1):
            if self.takes_drafts:
                predictions += self._decode_ragged(batch)
            elif len(batch[0].tokens) > 1:
                predictions.append(self._read_prompt(batch[0]))
            else:
                predictions += self._decode(batch)
        return predictions

    def _decode_ragged(self, batch: Sequence[Query]) -> list[Prediction]:
        rows, target = range(batch[0].row, batch[-1].row + 1), self.cache.target
        cached = target.lengths[rows.start : rows.stop]
        sizes = [len(query.tokens) + len(query.drafts) for query in batch]
        if (cached + sizes).max() > self.cache.tokens:
            raise ValueError("a row of the cache is full")
        target.mark_written(rows, cached + np.maximum(sizes, MIN_QUERIES))
        return run_ragged(self._decoder_for(rows), batch, cached)

    def _read_prompt(self, query: Query) -> Prediction:
        """In chunks no longer than the row's source, which is all that cross-attention takes."""
        size = self.cache.source.lengths[query.row]
        chunks = [
            self._decode([replace(query, tokens=query.tokens[done : done + size])], done)[0]
            for done in range(0, len(query.tokens), size)
        ]
        logits = [chunk.logits for chunk in chunks if chunk.logits is not None]
        logits = logits[-1:] if query.last_only else logits
        attention = [chunk.attention for chunk in chunks if chunk.attention is not None]
        return replace(
            chunks[-1],
            logits=np.concatenate(logits) if logits else None,
            attention=np.concatenate(attention, axis=2) if attention else None,
        )

    def _decode(self, batch: Sequence[Query], done: int = 0) -> list[Prediction]:
        """Run the graph once. `done` tokens of this step are in the rows already."""
        rows = range(batch[0].row, batch[-1].row + 1)
        tokens = np.array([query.tokens for query in batch], np.int32)
        length = tokens.shape[1]
        cached = self.cache.target.lengths[rows.start : rows.stop].astype(np.int32) + done
        if cached.max() + length > self.cache.tokens:
            raise ValueError("a row of the cache is full")
        source_lengths = self.cache.source.lengths[rows.start : rows.stop].astype(np.int32)

        want_logits = any(query.want_logits for query in batch)
        want_attention = any(query.want_attention for query in batch)
        scored = (
            length if want_logits and not batch[0].last_only else 1
        )  # Tokens a row, counted from its last.
        outputs = ["candidates", "log_probs"] + ["logits"] * want_logits
        if want_attention:
            outputs += [f"attention_{layer}" for layer in range(self._shape.layers)]
        candidates, log_probs, *extras = self._decoder_for(rows).run(
            {
                "tokens": tokens,
                "positions": cached[:, None] + np.arange(length, dtype=np.int32),
                "lengths": cached + length,
                "source_lengths": source_lengths,
                "scored": np.arange(length - scored, tokens.size, dtype=np.int32),
                "candidate_counts": np.repeat([query.candidates for query in batch], scored),
            },
            outputs,
        )

        best = candidates[scored - 1 :].tolist()
        scores = log_probs[scored - 1 :].tolist()
        logits = extras.pop(0).reshape(len(batch), scored, -1) if want_logits else None
        attention = np.stack(extras, axis=1) if want_attention else None
        return [
            Prediction(
                best[index][: query.candidates],
                scores[index][: query.candidates],
                logits[index] if logits is not None and query.want_logits else None,
                attention[index, ..., : source_lengths[index]]
                if attention is not None and query.want_attention
                else None,
            )
            for index, query in enumerate(batch)
        ]

    def _bind_decoder(self, rows: range) -> BoundSession:
        return self._decoder.bind(self.cache.source.views(rows) | self.cache.target.views(rows))


def _batches(queries: Sequence[Query], short: int) -> Iterator[Sequence[Query]]:
    """Cut queries into runs: neighbouring rows of up to `short` tokens, or one longer row.

    In an encoder-decoder, padding would change the attention kernel under a row of one token, whose
    result would then depend on its company.
    """
    start = 0
    for end, last in enumerate(queries, start=1):
        joins = (
            end < len(queries)
            and queries[end].row == last.row + 1
            and all(len(each.tokens) + len(each.drafts) <= short for each in (last, queries[end]))
        )
        if not joins:
            yield queries[start:end]
            start = end
