import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

SCALE = 0.3


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


def expected_for(query, keys, values, size, bias=None):
    """One token's result, by PyTorch."""
    query, keys, values = (
        torch.tensor(x, dtype=torch.float32).view(len(x), -1, size).transpose(0, 1)
        for x in (query[None], keys, values)
    )
    mask = None if bias is None else torch.tensor(bias[:, None])
    mixed = scaled_dot_product_attention(query, keys, values, mask, scale=SCALE, enable_gqa=True)
    return mixed.flatten().numpy()


@pytest.mark.parametrize(("heads", "key_heads", "size"), [(2, 2, 8), (6, 2, 64), (20, 1, 120)])
def test_each_token_extends_its_row_and_attends_to_it(operate, heads, key_heads, size):
    cache = normal(4, 3, 1, 200, key_heads * size).astype(np.float16)
    rows, positions = [2] * 20 + [0, 1], np.array([*range(120, 140), 0, 199])
    x, bias, before = normal(22, (heads + 2 * key_heads) * size), normal(heads, 399), cache.copy()
    settings = rows, positions + 1, key_heads, size, SCALE, cache, 1, positions, bias
    (found,) = operate("CachedAttention", x, *settings)

    queries, keys, values = np.split(x, np.cumsum([heads, key_heads]) * size, axis=1)
    before[2, rows, 0, positions], before[3, rows, 0, positions] = keys, values
    np.testing.assert_array_equal(cache, before)
    for mixed, query, row, last in zip(found, queries, rows, positions, strict=True):
        seen = cache[2:, row, 0, : last + 1]
        expected = expected_for(query, *seen, size, bias[:, 199 - last : 200])
        np.testing.assert_allclose(mixed, expected, atol=2e-5)


def test_packed_texts_see_only_themselves(operate):
    lengths = np.array([1, 70, 9])
    x, starts = normal(80, 3 * 48), (lengths.cumsum() - lengths).repeat(lengths)
    (found,) = operate("PackedAttention", x, starts, lengths.repeat(lengths), 2, 24, SCALE)
    for token, (start, length) in enumerate(zip(starts, lengths.repeat(lengths), strict=True)):
        text = x[start : start + length]
        expected = expected_for(x[token, :48], text[:, 48:96], text[:, 96:], 24)
        np.testing.assert_allclose(found[token], expected, atol=1e-5)


def test_the_weights_over_a_source_are_given_and_what_follows_it_is_not_read(operate):
    cache, x = normal(2, 1, 1, 80, 16).astype(np.float16), normal(1, 16)
    cache[:, :, :, 67:] = np.nan
    settings = [0], [67], 1, 16, SCALE, cache, 0, 70
    mixed, weights = operate("SourceAttention", x, *settings, outputs=[np.float32] * 2)
    keys, values = cache[:, 0, 0, :67].astype(np.float32)
    expected = torch.tensor(keys @ x[0] * SCALE).softmax(0).numpy()
    np.testing.assert_allclose(weights[0], [*expected, 0, 0, 0], atol=1e-6)
    np.testing.assert_allclose(mixed[0], expected @ values, atol=1e-5)


@pytest.mark.parametrize(
    ("row", "visible", "layer"), [(-1, 1, 0), (2, 1, 0), (0, 0, 0), (0, 5, 0), (0, 1, 1)]
)
def test_nothing_outside_the_cache_is_touched(operate, row, visible, layer):
    cache = np.zeros((2, 2, 1, 4, 8), np.float16)
    with pytest.raises(Exception, match=r"out of range|do not match"):
        operate("CachedAttention", normal(1, 24), [row], [visible], 1, 8, SCALE, cache, layer)
    assert not cache.any()


def test_a_window_and_a_cap_limit_the_scores(operate):
    x, window, cap = normal(150, 3 * 16), 70, 0.5
    limits = None, None, window, cap
    (found,) = operate("PackedAttention", x, [0] * 150, [150] * 150, 1, 16, SCALE, *limits)
    queries, keys, values = torch.from_numpy(x).chunk(3, dim=1)
    is_far = (torch.arange(150) - torch.arange(150)[:, None]).abs() >= window
    scores = (torch.tanh(queries @ keys.T * SCALE / cap) * cap).masked_fill(is_far, -torch.inf)
    np.testing.assert_allclose(found, scores.softmax(dim=1) @ values, atol=1e-5)


@pytest.mark.parametrize(("key_heads", "size"), [(2, 24), (1, 64)])
def test_a_long_text_gives_the_same_bits_beside_others(operate, key_heads, size):
    lengths = np.array([9, 205, 256, 70])
    starts, visible = (lengths.cumsum() - lengths).repeat(lengths), lengths.repeat(lengths)
    x, settings = normal(540, (2 + 2 * key_heads) * size), (key_heads, size, SCALE)
    (found,) = operate("PackedAttention", x, starts, visible, *settings)
    for token in range(0, 540, 7):
        text = x[starts[token] :][: visible[token], 2 * size :]
        expected = expected_for(x[token, : 2 * size], *np.split(text, 2, axis=1), size)
        np.testing.assert_allclose(found[token], expected, atol=1e-5)
    (alone,) = operate("PackedAttention", x[9:214], [0] * 205, [205] * 205, *settings)
    np.testing.assert_array_equal(alone, found[9:214])


def test_long_sources_give_the_same_bits_with_their_heads_together(operate):
    cache, x = normal(2, 4, 1, 1100, 6 * 16).astype(np.float16), normal(5, 6 * 16)
    rows, lengths = np.array([0, 1, 1, 2, 3]), np.array([1100, 1090, 1090, 30, 1100])

    def attend(part):
        settings = rows[part], lengths[part], 6, 16, SCALE, cache, 0, 0
        return operate("SourceAttention", x[part], *settings, outputs=[np.float32] * 2)[0]

    for token, found in enumerate(attend(slice(None))):
        expected = expected_for(x[token], *cache[:, rows[token], 0, : lengths[token]], 16)
        np.testing.assert_allclose(found, expected, atol=2e-5)
        np.testing.assert_array_equal(found, attend(slice(token, token + 1))[0])
