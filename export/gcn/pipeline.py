"""From a trained graph model to a verified bundle."""

import shutil
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from attendant.export.gcn.lowering import write_gcn
from attendant.export.gcn.sample import as_sampled, check_sample
from attendant.export.gcn.verify import verify
from attendant.export.staging import check_destination, disk_faults, staged
from attendant.models.gcn.checkpoint import GraphCheckpoint
from attendant.models.gcn.pyg import import_pyg
from attendant.models.gcn.pyg_config import read_pyg_config
from attendant.runtime.bundle.files import MANIFEST, checksum
from attendant.runtime.gcn.bundle import GraphBundle, GraphManifest, files_of, open_graph_bundle
from attendant.runtime.gcn.card import PLACEMENT, TEXT_MODEL


@dataclass(frozen=True)
class ExportedGcn:
    bundle: GraphBundle
    error: float
    """Against the sample if there is one, and else against PyTorch."""


def export_pyg(source: str, described_in: Path, sample: Path, out: Path) -> ExportedGcn:
    """From the weights of a model that was trained in PyTorch Geometric."""
    described = read_pyg_config(described_in)
    checkpoint = as_sampled(import_pyg(Path(source), described), sample, described.directed)
    return export_gcn(checkpoint, source, out, sample)


def export_gcn(
    checkpoint: GraphCheckpoint, source: str, out: Path, sample: Path | None = None
) -> ExportedGcn:
    """`out` ends up whole and verified, or untouched."""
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
