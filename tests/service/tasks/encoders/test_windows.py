import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from attendant.core.warnings import Warnings
from attendant.runtime.encoder_tokenizer import EncoderTokenizer, IdOrigins, TokenizedText
from attendant.service.tasks.encoders import windows
from attendant.service.tasks.graphs.embedder import Embedder
from tests.tiny_encoders import as_format_4

SIZES = st.integers(6, 70)
EXCESSES = st.integers(1, 400)


def numbered(length):
    """Each token's id is its position."""
    ids = np.arange(length, dtype=np.int32)
    return TokenizedText(ids, 0 * ids, IdOrigins(1, length - 2, 1)), np.arange(1, length - 1)


@given(SIZES, EXCESSES)
def test_adjacent_windows_fit_and_hold_each_token_once(size, excess):
    whole, own = numbered(size + excess)
    parts = [each.passage.ids for each in windows.adjacent_windows(whole, own, size)]
    assert np.concatenate([ids[1:-1] for ids in parts]).tolist() == own.tolist()
    assert {(ids[0], ids[-1]) for ids in parts} == {(0, len(whole) - 1)}
    assert max(map(len, parts)) <= min(size, min(map(len, parts)) + 1)


@pytest.mark.parametrize("count", [17, 40, 99])
def test_no_window_begins_within_a_word(encoders, count):
    tokenizer = EncoderTokenizer(encoders.bundle("embedder").folder)
    (whole,) = tokenizer.read(["otter " * count])
    for window in windows.adjacent_windows(whole, np.arange(1, len(whole) - 1), 64):
        assert len(window.passage) <= 64
        assert tokenizer.pieces(window.passage.ids[1:2].tolist()) == ["o"]


@given(SIZES, EXCESSES)
def test_each_token_gets_its_own_logits_from_well_within_a_window(size, excess):
    whole, own = numbered(size + excess)
    parts = windows.overlapping_windows(whole, own, np.array([0, len(whole) - 1]), size)
    logits = []
    for ids in (each.passage.ids for each in parts):
        logits.append(np.stack([ids, np.minimum(ids - ids[1], ids[-2] - ids)], 1).astype("f"))
    places, margins = windows.stitch_logits(whole, parts, logits).T
    assert places.tolist() == whole.ids.tolist()
    least = size // 6 - 1
    assert margins[1 + least : -1 - least].min() >= least


def test_the_mean_weighs_windows_by_their_tokens_and_keeps_their_norm():
    parts = [windows.Window(None, 3), windows.Window(None, 4)]
    mean = windows.mean_vector(parts, np.array([[5, 0], [0, 5]], "f"))
    np.testing.assert_allclose(mean, [3, 4], rtol=1e-6)


def test_a_graphs_text_is_read_whole_unless_its_model_was_fitted_on_cut_ones(encoders, tmp_path):
    bundle, texts = encoders.bundle("embedder"), ["cat " * 99 + end for end in ("oslo", "anna")]
    for folder, cuts in ((bundle.folder, False), (as_format_4(bundle, tmp_path / "old"), True)):
        one, other = Embedder.of(folder, tmp_path, 1).embed(texts, warnings := Warnings())
        assert np.allclose(one, other, atol=1e-6) == cuts
        assert [warning.code for warning in warnings] == ["truncated"] * cuts
