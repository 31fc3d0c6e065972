import json
import platform
import shutil

import numpy as np
import pytest

from attendant.export import twins
from attendant.export.bundle import MANIFEST, PANELS, open_bundle
from attendant.export.errors import BundleError
from attendant.export.kernels import library_path
from attendant.export.pipeline import export_bundle
from attendant.export.runtime.cache import RowCopy
from attendant.export.runtime.step import Query
from attendant.service.bundles import open_any_bundle
from tests.decoding import Lanes, decode, make_runner, resident_bytes
from tests.tiny import random_sources


def test_the_kernels_are_built_where_they_can_be():
    if platform.machine() != "x86_64" or not shutil.which("gcc"):
        pytest.skip("the kernels need x86-64 and a compiler")
    assert library_path()


def test_the_twins_agree(int8, kernels):
    found = []
    for form in twins.forms_of(int8):
        runner = make_runner(form, rows=3, threads=2)
        runner.encode(dict(enumerate(random_sources(3))))
        queries = [Query(row, [0] + [7] * 4 * row, 2, True, row != 1) for row in range(3)]
        found.append(runner.step(queries))
    for native, portable in zip(*found, strict=True):
        assert np.abs(native.logits - portable.logits).mean() < 0.05 * portable.logits.std()
    assert found[0][1].attention is None
    for row in (0, 2):
        np.testing.assert_allclose(found[0][row].attention, found[1][row].attention, atol=0.05)


def test_beams_share_their_source_and_it_outlives_its_first_row(int8, kernels):
    runner = make_runner(int8, rows=3, threads=1)
    runner.encode({0: [5, 6, 7] * 100})
    alone = resident_bytes(runner.cache)
    runner.cache.copy([RowCopy(0, 1), RowCopy(0, 2)])
    assert resident_bytes(runner.cache) == alone
    (before,) = runner.step([Query(1, [0])])
    runner.cache.clear([0, 1])
    runner.encode({0: [9] * 20, 1: [8] * 400})
    runner.cache.trim()
    assert runner.step([Query(2, [0])]) == [before]


def test_a_source_that_fails_leaves_a_shared_row_as_it_was(int8, kernels):
    runner = make_runner(int8, rows=2, threads=1)
    runner.encode({0: [5, 6, 7]})
    runner.cache.copy([RowCopy(0, 1)])
    with pytest.raises(Exception, match="out of"):
        runner.encode({1: [10**6]})
    first, second = runner.step([Query(0, [0]), Query(1, [0])])
    assert first == second


def test_without_the_kernels_a_bundle_runs_and_is_made(checkpoint, int8, tmp_path, monkeypatch):
    monkeypatch.setattr(twins, "library_path", lambda: None)
    made, sources = export_bundle(str(checkpoint), tmp_path).bundle, random_sources(3)
    assert not (tmp_path / PANELS).exists()
    assert decode(Lanes(made), sources) == decode(Lanes(int8), sources)
    assert "C compiler" in twins.why_portable(int8)


@pytest.mark.parametrize("kind", ["int8", "llama_int8", "encoder"])
def test_a_bundle_from_before_the_twins_opens(request, encoders, kernels, tmp_path, kind):
    is_encoder = kind == "encoder"
    new = encoders.bundle("embedder", "int8") if is_encoder else request.getfixturevalue(kind)
    old = shutil.copytree(
        new.folder, tmp_path / "old", ignore=shutil.ignore_patterns("native_*", PANELS)
    )
    manifest = json.loads((old / MANIFEST).read_text()) | {"format_version": 1 if is_encoder else 3}
    assert manifest.pop("native")
    (old / MANIFEST).write_text(json.dumps(manifest))
    assert twins.why_portable(new) is None
    assert f"--out {old}" in twins.why_portable(open_any_bundle(old))


def test_damaged_panels_are_noticed(int8, kernels, tmp_path):
    copy = shutil.copytree(int8.folder, tmp_path / "copy")
    (copy / PANELS).write_bytes(b"")
    with pytest.raises(BundleError, match=PANELS):
        open_bundle(copy)
