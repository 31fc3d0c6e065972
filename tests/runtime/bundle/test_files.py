import json
import re
import shutil

import onnx
import pytest

from attendant.core.errors import BundleError
from attendant.runtime.backends.variants import portable
from attendant.runtime.bundle.files import DECODER, MANIFEST, is_bundle
from attendant.runtime.bundle.transformer import FILES, open_bundle
from tests.decoding import Workers, decode
from tests.tiny import random_sources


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


def test_a_bundle_of_format_1_opens_and_decodes(copy, int8):
    """Format 1 has these fields, and graphs with these inputs."""
    fields = "kind family source revision precision device created shape start_tokens end_token"
    kept = [*fields.split(), "unknown_token", "prompts", "sha256"]
    manifest = json.loads((copy / MANIFEST).read_text())
    (copy / MANIFEST).write_text(json.dumps({"format_version": 1} | {k: manifest[k] for k in kept}))
    graph = onnx.load(copy / DECODER, load_external_data=False).graph
    assert {re.sub(r"_\d+$", "", each.name) for each in graph.input} == {
        *("tokens", "positions", "lengths", "source_lengths", "scored", "candidate_counts"),
        *("source_keys", "source_values", "target_keys", "target_values"),
    }
    sources = random_sources(3)
    assert decode(Workers(open_bundle(copy)), sources) == decode(Workers(portable(int8)), sources)
