"""The embedding model that a graph model carries, so that it outlasts any change of the config."""

import tarfile
import threading
from collections import OrderedDict
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from attendant.export.bundle import MANIFEST
from attendant.export.encoders.bundle import Texts, open_encoder_bundle
from attendant.export.runtime.encoder import Floats, load_runner
from attendant.export.runtime.passages import PassageReader
from attendant.models.gcn.card import TEXT_MODEL
from attendant.models.notices import Notices
from attendant.service.store.scratch import scratch_root

TEXTS_AT_ONCE = 8
KEPT_BYTES = 32 * 2**20
"""Of the latest texts with their vectors. A stored graph's nodes are asked for again and again."""


class Embedder:
    """It runs on its caller's thread, which may hold a turn at the gate, and so joins no queue."""

    def __init__(self, archive: Path, threads: int = 1) -> None:
        self.archive = archive
        with TemporaryDirectory(dir=scratch_root()) as scratch, tarfile.open(archive) as files:
            files.extractall(scratch, filter="data")
            bundle = open_encoder_bundle(Path(scratch))
            self._runner, self._reader = load_runner(bundle, threads), PassageReader(bundle.folder)
        inputs, embedding = bundle.manifest.inputs, bundle.manifest.embedding
        assert isinstance(inputs, Texts)
        assert embedding is not None
        self._most, self._prompt = inputs.max_tokens, embedding.prompt
        self._kept: OrderedDict[str, tuple[Floats, bool]] = OrderedDict()
        self._kept_bytes, self._keeping = 0, threading.Lock()

    @classmethod
    def of(cls, bundle: Path, scratch: Path, threads: int) -> "Embedder":
        """From a bundle's folder. The archive is made in `scratch`."""
        with tarfile.open(scratch / TEXT_MODEL, "w", dereference=True) as archive:
            for name in (MANIFEST, *open_encoder_bundle(bundle).manifest.files):
                archive.add(bundle / name, name)
        return cls(scratch / TEXT_MODEL, threads)

    def embed(self, texts: Sequence[str], notices: Notices) -> Floats:
        with self._keeping:
            found = {text: self._kept[text] for text in texts if text in self._kept}
        lacking = sorted({text for text in texts if text not in found}, key=len)
        for first in range(0, len(lacking), TEXTS_AT_ONCE):
            batch = lacking[first : first + TEXTS_AT_ONCE]
            passages = self._reader.read([self._prompt + text for text in batch])
            outputs = self._runner.run([passage.truncated(self._most) for passage in passages])
            for text, passage, (vector,) in zip(batch, passages, outputs, strict=True):
                found[text] = vector, len(passage) > self._most
        self._keep(found)
        if any(was_cut for _, was_cut in found.values()):
            notices.add("truncated", f"the text model read the first {self._most} tokens of a text")
        return np.stack([found[text][0] for text in texts])

    def _keep(self, found: dict[str, tuple[Floats, bool]]) -> None:
        with self._keeping:
            for text, entry in found.items():
                self._kept_bytes += (len(text) + entry[0].nbytes) * (text not in self._kept)
                self._kept[text] = entry
                self._kept.move_to_end(text)
            while self._kept_bytes > KEPT_BYTES:
                text, (vector, _) = self._kept.popitem(last=False)
                self._kept_bytes -= len(text) + vector.nbytes
