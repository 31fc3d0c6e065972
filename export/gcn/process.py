"""Export a graph model in a process of its own. The caller never loads torch."""

import json
import sys
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from attendant.export.process import as_exporter, run_exporter, say

if TYPE_CHECKING:
    from attendant.models.gcn.checkpoint import GraphCheckpoint

EXAMPLE = "example:citations"
"""The source of a model that is trained on the example graph."""


def is_graph_source(source: str) -> bool:
    from attendant.runtime.gcn.card import CHECKPOINT_TYPE

    with suppress(OSError, ValueError, AttributeError):
        return bool(
            json.loads(Path(source, "config.json").read_bytes()).get("model_type")
            == CHECKPOINT_TYPE
        )
    return source == EXAMPLE


def export_gcn_in_subprocess(
    source: str, out: Path, described_in: Path | None = None, sample: Path | None = None
) -> None:
    say("Training the example graph model" if source == EXAMPLE else f"Exporting {source}")
    run_exporter(__name__, source, [str(path or "") for path in (out, described_in, sample)])


def _load(source: str) -> "GraphCheckpoint":
    from attendant.graphs.example import write_example
    from attendant.graphs.options import ReadOptions
    from attendant.graphs.readers.local import read_paths
    from attendant.models.gcn.checkpoint import load_graph_checkpoint
    from attendant.models.training.gcn.fit import fit
    from attendant.models.training.gcn.options import FitOptions

    if source != EXAMPLE:
        return load_graph_checkpoint(Path(source))
    with TemporaryDirectory() as folder:
        example = read_paths(write_example(Path(folder)), ReadOptions())
    return fit(
        example.graph, "node", FitOptions(label="field", features=["title"]), example.warnings
    )


def _child(source: str, out: str, described_in: str, sample: str) -> None:
    from attendant.export.gcn.pipeline import export_gcn, export_pyg

    if described_in:
        exported = export_pyg(source, Path(described_in), Path(sample), Path(out))
    else:
        exported = export_gcn(_load(source), source, Path(out), Path(sample) if sample else None)
    reference = f"those in {sample}" if sample else "PyTorch's"
    say(f"  Done. Its logits are within {exported.error:.2g} of {reference}.")
    if reading := exported.bundle.manifest.card.edge_reading:
        say(
            f"  As in the sample, edges run {'one way' if reading.directed else 'both ways'}, "
            f"and their weights are {'used' if reading.weighted else 'not used'}."
        )


if __name__ == "__main__":
    with as_exporter():
        _child(*sys.argv[1:])
