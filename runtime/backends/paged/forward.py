"""Runs the decoder over a paged cache: by replaying a CUDA graph, or eagerly for any shape.

Either way the logits stay on the device, in one buffer, until the next run.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from attendant.runtime.backends.base import BLOCK_TOKENS
from attendant.runtime.backends.paged.block_manager import PADDING_BLOCK
from attendant.runtime.backends.paged.cache import PagedKVCache
from attendant.runtime.backends.session import BoundSession, DeviceArray, Session, View
from attendant.runtime.bundle.files import PAGED_DECODER
from attendant.runtime.bundle.transformer import Bundle

Int32s = NDArray[np.int32]
BATCH_SIZES = (1, 2, 4, 8, 16, 32, 48, 64, 96, 128, 192, 256, 512, 1024, 2048)
LENGTHS = (1024, 4096, 16_384, 65_536)
"""A decoding step is padded to the next batch size and length, and each pair has a CUDA graph."""
ALIGNMENT = 4


class Part(NamedTuple):
    """One sequence's part of a run."""

    table: tuple[int, ...]
    """Its blocks."""
    past: int
    tokens: tuple[int, ...]
    scored: int = 1
    length: int = 0
    """As in `Query`."""

    @property
    def end(self) -> int:
        return self.past + len(self.tokens)


_PADDING = Part((PADDING_BLOCK,), 0, (0,))


class _Captured(NamedTuple):
    number: int
    inputs: DeviceArray
    session: BoundSession


class Forward:
    def __init__(self, bundle: Bundle, cache: PagedKVCache, rows: int, threads: int) -> None:
        self._device, self._cache = bundle.device, cache
        file, on_gpu = bundle.folder / PAGED_DECODER[bundle.device], bundle.device == "cuda"
        self._session = Session(
            file, threads, seldom=not on_gpu, captures=on_gpu, device=bundle.device
        )
        self._eager = self._running = self._session.bind(cache.views)
        self._batch_sizes = [size for size in BATCH_SIZES if size < rows] + [rows]
        self._lengths = [length for length in LENGTHS if length < cache.tokens] + [cache.tokens]
        self._captured: dict[tuple[int, int], _Captured] = {}
        self.most_scored = max(rows, BLOCK_TOKENS)
        self._vocabulary = bundle.manifest.shape.vocabulary
        self._logits = DeviceArray((self.most_scored, self._vocabulary), np.float32, self._device)
        self._best = DeviceArray((self.most_scored, 2), np.float32, self._device)

    @property
    def logits(self) -> View:
        return self._logits.view((self.most_scored, self._vocabulary))

    def best(self) -> NDArray[np.float32]:
        """For each scored token, the likeliest next one and its logit."""
        return self._best.read()

    def wait(self) -> None:
        self._running.wait()

    def capture_all(self) -> None:
        """Record every CUDA graph now: while one is recorded, no other thread may use the card."""
        for length in reversed(self._lengths):
            for size in reversed(self._batch_sizes):
                self._replay([], size, length)
                self.wait()

    def decode(self, parts: Sequence[Part]) -> None:
        """Start a run of one token for each sequence. The last run has to be over."""
        size = next(size for size in self._batch_sizes if size >= len(parts))
        longest = max(part.end for part in parts)
        self._replay(parts, size, next(length for length in self._lengths if length >= longest))

    def run(self, parts: Sequence[Part]) -> None:
        """Start a run of any tokens. The last run has to be over."""
        longest = max(part.end for part in parts)
        inputs = self._inputs(parts, longest)
        longest_query = max(len(part.tokens) for part in parts)
        inputs["bounds"] = np.array([longest_query, longest, longest], np.int32)
        self._running = self._eager
        self._eager.write_to(self._outputs(len(inputs["scored"])))
        self._eager.launch(inputs)

    def _replay(self, parts: Sequence[Part], size: int, length: int) -> None:
        inputs = self._inputs([*parts, *[_PADDING] * (size - len(parts))], length)
        # In one buffer, a step's inputs take one copy to the device.
        padded = [np.pad(each.ravel(), (0, -each.size % ALIGNMENT)) for each in inputs.values()]
        if (size, length) not in self._captured:
            self._captured[size, length] = self._bind(inputs, list(map(len, padded)), length)
        number, buffer, self._running = self._captured[size, length]
        buffer.write(np.concatenate(padded))
        self._running.launch({}, number)

    def _bind(self, inputs: Mapping[str, Int32s], sizes: Sequence[int], length: int) -> _Captured:
        buffer = DeviceArray((sum(sizes),), np.int32, self._device)
        places = zip(inputs.items(), accumulate(sizes, initial=0), strict=False)
        views = {name: buffer.view(values.shape, start) for (name, values), start in places}
        session = self._session.bind(self._cache.views, **views)
        shorter = max(each for each in (0, *self._lengths) if each < length)
        session.keep({"bounds": np.array([1, length, shorter + 1], np.int32)})
        session.write_to(self._outputs(len(inputs["scored"])))
        return _Captured(len(self._captured) + 1, buffer, session)

    def _outputs(self, scored: int) -> dict[str, View]:
        logits = self._logits.view((scored, self._vocabulary))
        return {"logits": logits, "best": self._best.view((scored, 2))}

    def _inputs(self, parts: Sequence[Part], longest: int) -> dict[str, Int32s]:
        width = -(-longest // self._cache.manager.block_tokens)
        table = np.full((len(parts), width), PADDING_BLOCK, np.int32)
        for row, part in zip(table, parts, strict=True):
            row[: len(part.table)] = part.table[:width]
        starts = list(accumulate((len(part.tokens) for part in parts), initial=0))
        ends = zip(parts, starts[1:], strict=True)
        lists = {
            "tokens": [token for part in parts for token in part.tokens],
            "positions": [at for part in parts for at in range(part.past, part.end)],
            "text_lengths": [max(part.length, part.end) for part in parts for _ in part.tokens],
            "query_starts": starts,
            "past_lengths": [part.past for part in parts],
            "scored": [at for part, end in ends for at in range(end - part.scored, end)],
        }
        return {name: np.array(each, np.int32) for name, each in lists.items()} | {
            "block_table": table
        }
