"""Bundles of any kind: opening one, and the set that a server has."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from attendant.runtime.bundle.encoder import EncoderBundle, open_encoder_bundle
from attendant.runtime.bundle.files import ManifestHeader, read_manifest
from attendant.runtime.bundle.transformer import Bundle, open_bundle
from attendant.runtime.gcn.bundle import GraphBundle, open_graph_bundle

AnyBundle = Bundle | EncoderBundle | GraphBundle
Kind = TypeVar("Kind", Bundle, EncoderBundle, GraphBundle)


def open_any_bundle(folder: Path) -> AnyBundle:
    if (kind := read_manifest(folder, ManifestHeader).kind) == "graph":
        return open_graph_bundle(folder)
    return open_encoder_bundle(folder) if kind == "encoder" else open_bundle(folder)


@dataclass(frozen=True)
class Bundles:
    """The bundle of each configured model, by the model's name, in the order of the config."""

    by_name: dict[str, AnyBundle]
    blobs: dict[str, str] = field(default_factory=dict)
    """For those that a node has to fetch: where the store keeps their files."""

    def of_kind(self, kind: type[Kind]) -> dict[str, Kind]:
        return {name: each for name, each in self.by_name.items() if isinstance(each, kind)}

    @property
    def transformers(self) -> dict[str, Bundle | EncoderBundle]:
        return {name: b for name, b in self.by_name.items() if not isinstance(b, GraphBundle)}

    def only(self, name: str) -> "Bundles":
        return Bundles({name: self.by_name[name]}, self.blobs)

    def __or__(self, other: "Bundles") -> "Bundles":
        return Bundles(self.by_name | other.by_name, self.blobs | other.blobs)
