"""The bundle of a GCN: a small ONNX graph for each step of a layer, for any number of nodes."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from attendant.core.validation import Frozen
from attendant.core.versions import GRAPH_BUNDLE
from attendant.graphs.arrays import Floats
from attendant.runtime.bundle.files import WEIGHTS, Device, check_files, read_manifest
from attendant.runtime.gcn.card import PLACEMENT, TEXT_MODEL, Card

SUM = "sum.onnx"
MAX = "max.onnx"
ATTEND = "attend.onnx"
HEAD = "head.onnx"
SEND = "send_{}.onnx"
RECEIVE = "receive_{}.onnx"
FILE_PATTERN = re.compile(
    r"(sum|max|attend|head|(send|receive)_\d+)\.onnx|placement\.npy|text_model\.tar"
)


class GraphManifest(Frozen):
    format_version: int = GRAPH_BUNDLE.current
    kind: Literal["graph"] = "graph"
    family: Literal["gcn"] = "gcn"
    source: str
    revision: None = None
    precision: Literal["fp32"] = "fp32"
    created: int
    card: Card
    sha256: dict[str, str]


@dataclass(frozen=True)
class GraphBundle:
    folder: Path
    manifest: GraphManifest
    device: Device = "cpu"
    """The device to run large subgraphs on. Every bundle runs on either."""

    def placement(self) -> Floats | None:
        if self.manifest.card.recipe.placement is None:
            return None
        values: Floats = np.load(self.folder / PLACEMENT, mmap_mode="r")
        return values


def files_of(card: Card) -> list[str]:
    layers = [name.format(layer) for layer in range(card.config.depth) for name in (SEND, RECEIVE)]
    optional = {
        PLACEMENT: card.recipe.placement,
        TEXT_MODEL: card.recipe.embedded,
        ATTEND: card.config.attention,
    }
    return [WEIGHTS, SUM, MAX, HEAD, *layers, *filter(optional.get, optional)]


def open_graph_bundle(folder: Path) -> GraphBundle:
    manifest = read_manifest(folder, GraphManifest)
    check_files(folder, files_of(manifest.card), manifest.sha256)
    return GraphBundle(folder, manifest)
