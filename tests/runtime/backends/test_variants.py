import json
import platform
import shutil

import numpy as np
import pytest

from attendant.core.errors import BundleError
from attendant.export.pipeline import export_bundle
from attendant.runtime.backends import variants
from attendant.runtime.backends.base import Query, RowCopy
from attendant.runtime.backends.kernels import library_path
from attendant.runtime.bundle.files import MANIFEST, MATRICES
from attendant.runtime.bundle.transformer import open_bundle
from attendant.runtime.bundles import open_any_bundle
from tests.decoding import Workers, decode, make_backend, resident_bytes
from tests.tiny import random_sources


def test_the_kernels_are_built_where_they_can_be():
    if platform.machine() != "x86_64" or not shutil.which("gcc"):
        pytest.skip("the kernels need x86-64 and a compiler")
    assert library_path()


def test_the_twins_agree(int8, kernels):
    found = []
    for form in variants.variants_of(int8):
        backend = make_backend(form, rows=3, threads=2)
        backend.encode(dict(enumerate(random_sources(3))))
        queries = [Query(row, [0] + [7] * 4 * row, 2, True, row != 1) for row in range(3)]
        found.append(backend.decode(queries))
    for native, portable in zip(*found, strict=True):
        assert np.abs(native.logits - portable.logits).mean() < 0.05 * portable.logits.std()
    assert found[0][1].attention is None
    for row in (0, 2):
        np.testing.assert_allclose(found[0][row].attention, found[1][row].attention, atol=0.05)


def test_beams_share_their_source_and_it_outlives_its_first_row(int8, kernels):
    backend = make_backend(int8, rows=3, threads=1)
    backend.encode({0: [5, 6, 7] * 100})
    alone = resident_bytes(backend.cache)
    backend.cache.copy([RowCopy(0, 1), RowCopy(0, 2)])
    assert resident_bytes(backend.cache) == alone
    (before,) = backend.decode([Query(1, [0])])
    backend.cache.free([0, 1])
    backend.encode({0: [9] * 20, 1: [8] * 400})
    backend.cache.trim()
    assert backend.decode([Query(2, [0])]) == [before]


def test_a_source_that_fails_leaves_a_shared_row_as_it_was(int8, kernels):
    backend = make_backend(int8, rows=2, threads=1)
    backend.encode({0: [5, 6, 7]})
    backend.cache.copy([RowCopy(0, 1)])
    with pytest.raises(Exception, match="out of"):
        backend.encode({1: [10**6]})
    first, second = backend.decode([Query(0, [0]), Query(1, [0])])
    assert first == second


def test_without_the_kernels_a_bundle_runs_and_is_made(checkpoint, int8, tmp_path, monkeypatch):
    monkeypatch.setattr(variants, "library_path", lambda: None)
    made, sources = export_bundle(str(checkpoint), tmp_path).bundle, random_sources(3)
    assert not (tmp_path / MATRICES).exists()
    assert decode(Workers(made), sources) == decode(Workers(int8), sources)
    assert "C compiler" in variants.why_portable(int8)


@pytest.mark.parametrize("kind", ["int8", "llama_int8", "encoder"])
def test_a_bundle_without_native_graphs_opens(request, encoders, kernels, tmp_path, kind):
    is_encoder = kind == "encoder"
    new = encoders.bundle("embedder", "int8") if is_encoder else request.getfixturevalue(kind)
    old = shutil.copytree(
        new.folder, tmp_path / "old", ignore=shutil.ignore_patterns("native_*", MATRICES)
    )
    manifest = json.loads((old / MANIFEST).read_text())
    assert manifest["native"]
    (old / MANIFEST).write_text(json.dumps(manifest | {"native": False}))
    assert variants.why_portable(new) is None
    assert f"--out {old}" in variants.why_portable(open_any_bundle(old))


def test_damaged_panels_are_noticed(int8, kernels, tmp_path):
    copy = shutil.copytree(int8.folder, tmp_path / "copy")
    (copy / MATRICES).write_bytes(b"")
    with pytest.raises(BundleError, match=MATRICES):
        open_bundle(copy)
