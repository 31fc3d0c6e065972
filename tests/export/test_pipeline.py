import errno
import shutil

import onnx
import pytest
import torch

from attendant.core.errors import CheckpointError, ExportError
from attendant.export import pipeline
from attendant.export.lowering.graph import WeightFile
from attendant.export.pipeline import STAGES, export_bundle
from attendant.export.reference import ReferenceModel
from attendant.export.staging import check_destination
from attendant.runtime.bundle.files import DECODER, ENCODER
from attendant.runtime.bundle.transformer import open_bundle
from tests import tiny, tiny_barts


def test_a_bundle_records_where_it_came_from(checkpoint, tmp_path):
    stages = []
    export_bundle(str(checkpoint), tmp_path / "out", on_stage=stages.append)
    manifest = open_bundle(tmp_path / "out").manifest
    assert (manifest.format_version, manifest.precision) == (5, "int8")
    assert manifest.source == str(checkpoint)
    assert manifest.prompts == {"en-de": tiny.PROMPTS["de"], "en-fr": tiny.PROMPTS["fr"]}
    assert stages == list(STAGES)
    assert [path.name for path in tmp_path.iterdir()] == ["out"]


def test_attention_is_fused_and_every_product_is_int8(int8):
    for name, attentions in ((ENCODER, 4), (DECODER, 6)):
        graph = onnx.load(int8.folder / name, load_external_data=False).graph
        kinds = [node.op_type for node in graph.node]
        assert kinds.count("GroupQueryAttention") == attentions
        assert "MatMulIntegerToFloat" in kinds
        assert "Gemm" not in kinds


@pytest.mark.parametrize("precision", ["fp32", "int8"])
@pytest.mark.parametrize("damage", [-1.0, torch.nan])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_bundle_that_disagrees_is_refused(checkpoint, tmp_path, monkeypatch, precision, damage):
    write_graphs = pipeline.write_graphs

    def write_wrong_graphs(model, *rest):
        model.decoder.layers[1].cross_attention.output.weight.mul_(torch.tensor(damage))
        write_graphs(model, *rest)

    monkeypatch.setattr(pipeline, "write_graphs", write_wrong_graphs)
    with pytest.raises(ExportError, match="disagrees"):
        export_bundle(str(checkpoint), tmp_path / "out", precision=precision)
    assert not list(tmp_path.iterdir())


def test_a_tokenizer_that_disagrees_is_refused(checkpoint, tmp_path, monkeypatch):
    encode = ReferenceModel.encode
    monkeypatch.setattr(
        ReferenceModel, "encode", lambda self, text, **_: encode(self, text.lower())
    )
    with pytest.raises(ExportError, match="tokenizer disagrees"):
        export_bundle(str(checkpoint), tmp_path / "out")


def test_a_full_disk_leaves_the_old_bundle_whole(checkpoint, fp32, tmp_path, monkeypatch):
    def no_space(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    out = shutil.copytree(fp32.folder, tmp_path / "out")
    monkeypatch.setattr(WeightFile, "store", no_space)
    with pytest.raises(ExportError, match="the disk is full"):
        export_bundle(str(checkpoint), out)
    assert open_bundle(out).manifest == fp32.manifest
    assert list(tmp_path.iterdir()) == [out]


def test_an_export_replaces_a_bundle_and_sweeps_up_after_a_killed_one(checkpoint, fp32, tmp_path):
    out = shutil.copytree(fp32.folder, tmp_path / "out")
    (tmp_path / ".out.partial-99999999").mkdir()
    export_bundle(str(checkpoint), out, precision="int8")
    assert open_bundle(out).manifest.precision == "int8"
    assert list(tmp_path.iterdir()) == [out]


def test_a_bundle_with_a_target_tokenizer_can_be_replaced(tmp_path):
    source = str(tiny_barts.save_marian_with_two_vocabularies(tmp_path / "marian"))
    exported = export_bundle(source, tmp_path / "out", precision="fp32")
    assert exported.bundle.manifest.target_tokenizer
    check_destination(tmp_path / "out")


def test_other_files_are_never_replaced(checkpoint, fp32, tmp_path):
    out = shutil.copytree(fp32.folder, tmp_path / "out")
    (out / "notes.txt").write_text("mine")
    with pytest.raises(ExportError, match="not a bundle's"):
        export_bundle(str(checkpoint), out)
    assert (out / "notes.txt").read_text() == "mine"


def test_a_checkpoint_without_a_tokenizer_is_refused(checkpoint, tmp_path):
    bare = shutil.copytree(checkpoint, tmp_path / "bare", ignore=shutil.ignore_patterns("token*"))
    with pytest.raises(CheckpointError, match="no tokenizer"):
        export_bundle(str(bare), tmp_path / "out")
