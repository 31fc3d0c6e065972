import shutil

import pytest

from attendant.export.bundle import FILES, MANIFEST, is_bundle, open_bundle
from attendant.export.errors import BundleError


@pytest.fixture
def copy(int8, tmp_path):
    return shutil.copytree(int8.folder, tmp_path / "copy")


@pytest.mark.parametrize("name", [MANIFEST, *FILES])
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
