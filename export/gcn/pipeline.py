"""Export a trained GCN to a bundle, and verify it."""

import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from attendant.export.gcn.lowering import write_gcn
from attendant.export.gcn.verify import check_sample, verify, with_edge_reading
from attendant.export.staging import check_destination, disk_faults, staged
from attendant.models.gcn.checkpoint import GraphCheckpoint
from attendant.models.gcn.pyg import import_pyg, read_pyg_config
from attendant.runtime.bundle.files import MANIFEST, checksum
from attendant.runtime.gcn.bundle import GraphBundle, GraphManifest, files_of, open_graph_bundle
from attendant.runtime.gcn.card import PLACEMENT, TEXT_MODEL


@dataclass(frozen=True)
class ExportedGcn:
    bundle: GraphBundle
    error: float
    """The largest logit error: against the reference sample if there is one, or else PyTorch."""


def export_pyg(source: str, described_in: Path, sample: Path, out: Path) -> ExportedGcn:
    """Export a model trained in PyTorch Geometric, from its weights, YAML config and sample."""
    described = read_pyg_config(described_in)
    checkpoint = with_edge_reading(import_pyg(Path(source), described), sample, described.directed)
    return export_gcn(checkpoint, source, out, sample)


def export_gcn(
    checkpoint: GraphCheckpoint, source: str, out: Path, sample: Path | None = None
) -> ExportedGcn:
    """Export a checkpoint. `out` ends up with a complete, verified bundle, or stays untouched."""
    with disk_faults(source, out):
        check_destination(out)
        with staged(out) as folder:
            write_gcn(checkpoint.model, folder)
            if checkpoint.placement is not None:
                np.save(folder / PLACEMENT, checkpoint.placement)
            if checkpoint.text_model is not None:
                shutil.copyfile(checkpoint.text_model, folder / TEXT_MODEL)
            manifest = GraphManifest(
                source=source,
                created=int(time.time()),
                card=checkpoint.card,
                sha256={name: checksum(folder / name) for name in files_of(checkpoint.card)},
            )
            (folder / MANIFEST).write_text(manifest.model_dump_json(), encoding="utf-8")
            bundle = open_graph_bundle(folder)
            error = verify(bundle, checkpoint.model.eval())
            if sample is not None:
                error = check_sample(bundle, sample)
    return ExportedGcn(GraphBundle(out, manifest), error)
