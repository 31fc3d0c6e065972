"""Open a bundle of any kind."""

from pathlib import Path

from attendant.runtime.bundle.encoder import EncoderBundle, open_encoder_bundle
from attendant.runtime.bundle.files import ManifestHeader, read_manifest
from attendant.runtime.bundle.transformer import Bundle, open_bundle
from attendant.runtime.gcn.bundle import GraphBundle, open_graph_bundle

AnyBundle = Bundle | EncoderBundle | GraphBundle


def open_any_bundle(folder: Path) -> AnyBundle:
    if (kind := read_manifest(folder, ManifestHeader).kind) == "graph":
        return open_graph_bundle(folder)
    return open_encoder_bundle(folder) if kind == "encoder" else open_bundle(folder)
