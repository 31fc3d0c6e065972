import json
import shutil

import pytest

from attendant.core.errors import BundleError
from attendant.runtime.bundle.files import MANIFEST, is_bundle
from attendant.runtime.bundle.transformer import FILES_BY_KIND, open_bundle
from attendant.runtime.bundles import open_any_bundle


@pytest.fixture
def copy(int8, tmp_path):
    return shutil.copytree(int8.folder, tmp_path / "copy")


@pytest.mark.parametrize("name", [MANIFEST, *FILES_BY_KIND["encoder-decoder"]])
@pytest.mark.parametrize("cut", [True, False])
def test_a_cut_or_missing_file_is_named(copy, name, cut):
    if cut:
        (copy / name).write_bytes((copy / name).read_bytes()[:-20])
    else:
        (copy / name).unlink()
    assert is_bundle(copy)
    with pytest.raises(BundleError, match=f"damaged: {name}"):
        open_bundle(copy)


def test_a_later_format_asks_for_an_upgrade(copy):
    (copy / MANIFEST).write_text('{"format_version": 99}')
    with pytest.raises(BundleError, match=r"format 99.*upgrade"):
        open_bundle(copy)


def test_a_checkpoint_is_not_a_bundle(checkpoint):
    assert not is_bundle(checkpoint)


@pytest.mark.parametrize(
    ("kind", "version", "words"),
    [
        ("decoder", 3, "older than any release"),
        ("encoder", 1, "older than any release"),
        ("graph", 1, "older than any release"),
        ("graph", 4, "reads up to 3; upgrade"),
    ],
)
def test_each_kind_of_bundle_has_its_own_versions(tmp_path, kind, version, words):
    (tmp_path / MANIFEST).write_text(json.dumps({"format_version": version, "kind": kind}))
    with pytest.raises(BundleError, match=f"has format {version}, .*{words}"):
        open_any_bundle(tmp_path)
