"""Embeds a graph's text columns, with the copy of an embedding model that a GCN's bundle holds."""

import math
import tarfile
import threading
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from attendant.core.warnings import Warnings
from attendant.runtime.backends.encoder import Floats, load_runner
from attendant.runtime.bundle.encoder import Texts, open_encoder_bundle
from attendant.runtime.bundle.files import MANIFEST
from attendant.runtime.gcn.card import TEXT_MODEL
from attendant.service.store.scratch import scratch_root
from attendant.service.tasks.encoders.preprocess import Preprocessor
from attendant.service.tasks.encoders.request import EncoderRequest
from attendant.service.tasks.encoders.windows import mean_vector

BATCH_SIZE = 8
WHOLE_TEXTS_FROM = 5
"""The first bundle format whose long texts are embedded in windows, and not truncated."""
CACHE_BYTES = 32 * 2**20
"""The size of the LRU cache of embeddings. A stored graph's nodes are asked for repeatedly."""


class Embedder:
    """Runs on the caller's thread without the core limiter, since the caller may hold a core."""

    def __init__(self, archive: Path, threads: int = 1) -> None:
        self.archive = archive
        with TemporaryDirectory(dir=scratch_root()) as scratch, tarfile.open(archive) as files:
            files.extractall(scratch, filter="data")
            bundle = open_encoder_bundle(Path(scratch))
            # A model that was fitted on an older bundle learnt from its vectors, and keeps them.
            self._truncates = bundle.manifest.format_version < WHOLE_TEXTS_FROM
            self._reader = Preprocessor(bundle.folder, bundle.manifest, as_text=self._truncates)
            self._runner = load_runner(bundle, threads)
        assert isinstance(bundle.manifest.inputs, Texts)
        self._most = bundle.manifest.inputs.max_tokens
        self._cache: OrderedDict[str, tuple[Floats, bool]] = OrderedDict()
        self._cache_bytes, self._lock = 0, threading.Lock()

    @classmethod
    def of(cls, bundle: Path, scratch: Path, threads: int) -> "Embedder":
        """Pack a bundle's folder into an archive in `scratch`, and load that."""
        with tarfile.open(scratch / TEXT_MODEL, "w", dereference=True) as archive:
            for name in (MANIFEST, *open_encoder_bundle(bundle).manifest.files):
                archive.add(bundle / name, name)
        return cls(scratch / TEXT_MODEL, threads)

    def embed(self, texts: Sequence[str], warnings: Warnings) -> Floats:
        with self._lock:
            found = {text: self._cache[text] for text in texts if text in self._cache}
        misses = sorted({text for text in texts if text not in found}, key=len)
        for first in range(0, len(misses), BATCH_SIZE):
            batch = misses[first : first + BATCH_SIZE]
            found |= zip(batch, self._vectors(batch), strict=True)
        self._add_to_cache(found)
        if any(was_cut for _, was_cut in found.values()):
            warnings.add(
                "truncated", f"the text model read the first {self._most} tokens of a text"
            )
        return np.stack([found[text][0] for text in texts])

    def _vectors(self, texts: Sequence[str]) -> Iterator[tuple[Floats, bool]]:
        """Yield each text's embedding, and whether the text was truncated."""
        job = EncoderRequest(
            task="embedding", inputs=texts, truncate=self._truncates, deadline=math.inf
        )
        readings = self._reader.read(job, Warnings())
        passages = [window.passage for reading in readings for window in reading.windows]
        vectors = (
            vector
            for first in range(0, len(passages), BATCH_SIZE)
            for (vector,) in self._runner.run(passages[first : first + BATCH_SIZE])
        )
        for reading in readings:
            parts = list(islice(vectors, len(reading.windows)))
            yield mean_vector(reading.windows, parts), reading.whole.kept is not None

    def _add_to_cache(self, found: dict[str, tuple[Floats, bool]]) -> None:
        with self._lock:
            for text, entry in found.items():
                self._cache_bytes += (len(text) + entry[0].nbytes) * (text not in self._cache)
                self._cache[text] = entry
                self._cache.move_to_end(text)
            while self._cache_bytes > CACHE_BYTES:
                text, (vector, _) = self._cache.popitem(last=False)
                self._cache_bytes -= len(text) + vector.nbytes
