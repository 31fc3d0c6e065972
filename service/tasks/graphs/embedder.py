"""The embedding model that a graph model carries, so that it outlasts any change of the config."""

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
from attendant.service.tasks.encoders.reading import Reader
from attendant.service.tasks.encoders.request import EncoderRequest
from attendant.service.tasks.encoders.windows import mean_vector

TEXTS_AT_ONCE = 8
WHOLE_TEXTS_FROM = 5
"""The first format of bundle whose long texts are read in windows, and not cut."""
KEPT_BYTES = 32 * 2**20
"""Of the latest texts with their vectors. A stored graph's nodes are asked for again and again."""


class Embedder:
    """It runs on its caller's thread, which may hold cores already, and so joins no queue."""

    def __init__(self, archive: Path, threads: int = 1) -> None:
        self.archive = archive
        with TemporaryDirectory(dir=scratch_root()) as scratch, tarfile.open(archive) as files:
            files.extractall(scratch, filter="data")
            bundle = open_encoder_bundle(Path(scratch))
            # A model that was fitted on an older bundle learnt from its vectors, and keeps them.
            self._cuts = bundle.manifest.format_version < WHOLE_TEXTS_FROM
            self._reader = Reader(bundle.folder, bundle.manifest, as_text=self._cuts)
            self._runner = load_runner(bundle, threads)
        assert isinstance(bundle.manifest.inputs, Texts)
        self._most = bundle.manifest.inputs.max_tokens
        self._kept: OrderedDict[str, tuple[Floats, bool]] = OrderedDict()
        self._kept_bytes, self._keeping = 0, threading.Lock()

    @classmethod
    def of(cls, bundle: Path, scratch: Path, threads: int) -> "Embedder":
        """From a bundle's folder. The archive is made in `scratch`."""
        with tarfile.open(scratch / TEXT_MODEL, "w", dereference=True) as archive:
            for name in (MANIFEST, *open_encoder_bundle(bundle).manifest.files):
                archive.add(bundle / name, name)
        return cls(scratch / TEXT_MODEL, threads)

    def embed(self, texts: Sequence[str], warnings: Warnings) -> Floats:
        with self._keeping:
            found = {text: self._kept[text] for text in texts if text in self._kept}
        lacking = sorted({text for text in texts if text not in found}, key=len)
        for first in range(0, len(lacking), TEXTS_AT_ONCE):
            batch = lacking[first : first + TEXTS_AT_ONCE]
            found |= zip(batch, self._vectors(batch), strict=True)
        self._keep(found)
        if any(was_cut for _, was_cut in found.values()):
            warnings.add(
                "truncated", f"the text model read the first {self._most} tokens of a text"
            )
        return np.stack([found[text][0] for text in texts])

    def _vectors(self, texts: Sequence[str]) -> Iterator[tuple[Floats, bool]]:
        """Each with whether its text was cut."""
        job = EncoderRequest(task="embedding", inputs=texts, truncate=self._cuts, deadline=math.inf)
        readings = self._reader.read(job, Warnings())
        passages = [window.passage for reading in readings for window in reading.windows]
        vectors = (
            vector
            for first in range(0, len(passages), TEXTS_AT_ONCE)
            for (vector,) in self._runner.run(passages[first : first + TEXTS_AT_ONCE])
        )
        for reading in readings:
            parts = list(islice(vectors, len(reading.windows)))
            yield mean_vector(reading.windows, parts), reading.whole.kept is not None

    def _keep(self, found: dict[str, tuple[Floats, bool]]) -> None:
        with self._keeping:
            for text, entry in found.items():
                self._kept_bytes += (len(text) + entry[0].nbytes) * (text not in self._kept)
                self._kept[text] = entry
                self._kept.move_to_end(text)
            while self._kept_bytes > KEPT_BYTES:
                text, (vector, _) = self._kept.popitem(last=False)
                self._kept_bytes -= len(text) + vector.nbytes
