import numpy as np
import pytest
import torch

from attendant.runtime.backends.base import Query
from tests.decoding import make_backend
from tests.tiny import random_sources


def expected_for(reference, source, target):
    with torch.inference_mode():
        return reference(
            input_ids=torch.tensor([source]),
            decoder_input_ids=torch.tensor([target]),
            output_attentions=True,
        )


def test_one_step_takes_a_different_length_for_each_row(fp32, reference):
    sources = random_sources(5)
    # Shorter than, as long as and longer than the source, and with a row left out.
    targets = {0: [0], 1: [0], 2: [0] + [7] * (len(sources[2]) - 1), 4: [0] + [9, 8] * 30}
    backend = make_backend(fp32, rows=5, threads=2)
    backend.encode(dict(enumerate(sources)))

    for added in (targets, {0: [5, 6], 1: [5], 2: [6], 4: [4, 4, 4]}):
        if added is not targets:
            targets = {row: targets[row] + added[row] for row in targets}
        predictions = backend.decode(
            [
                Query(row, new, 6, want_logits=True, want_attention=True)
                for row, new in added.items()
            ]
        )
        for (row, new), prediction in zip(added.items(), predictions, strict=True):
            expected = expected_for(reference, sources[row], targets[row])
            logits = expected.logits[0, -len(new) :]
            np.testing.assert_allclose(prediction.logits, logits, atol=1e-4)
            attention = torch.cat(expected.cross_attentions)[:, :, -len(new) :]
            np.testing.assert_allclose(prediction.attention, attention, atol=1e-5)
            best = logits[-1].log_softmax(-1).topk(6)
            assert prediction.tokens == best.indices.tolist()
            np.testing.assert_allclose(prediction.log_probs, best.values, atol=1e-4)


def test_only_the_rows_that_ask_get_logits_and_attention(fp32):
    backend = make_backend(fp32, rows=2, threads=1)
    backend.encode(dict(enumerate(random_sources(2))))
    plain, rich = backend.decode([Query(0, [0]), Query(1, [0], 10, True, True)])
    assert (plain.logits, plain.attention, len(plain.tokens)) == (None, None, 2)
    assert (rich.logits.shape, rich.attention.shape[:3], len(rich.tokens)) == (
        (1, 96),
        (3, 2, 1),
        10,
    )


def test_a_row_fills_to_its_last_position_and_no_further(fp32, reference):
    source, target = [5] * 511 + [1], [0] + [6, 7] * 255 + [8]
    backend = make_backend(fp32, rows=1, threads=2)
    backend.encode({0: source})
    backend.decode([Query(0, target[:-1])])
    (last,) = backend.decode([Query(0, target[-1:], want_logits=True)])
    expected = expected_for(reference, source, target).logits[0, -1:]
    np.testing.assert_allclose(last.logits, expected, atol=1e-4)
    with pytest.raises(ValueError, match="full"):
        backend.decode([Query(0, [5])])


def test_int8_scores_do_not_depend_on_the_batch(int8, form):
    sources = random_sources(19, longest=120)

    def scores(rows, threads):
        backend = make_backend(form(int8), rows=len(rows), threads=threads)
        backend.encode({row: sources[index] for row, index in enumerate(rows)})
        steps = [
            backend.decode([Query(row, [token], 2 + 3 * (i % 7)) for row, i in enumerate(rows)])
            for token in (0, 17, 40, 9)
        ]
        return list(zip(*steps, strict=True))

    assert scores(range(19), threads=2) == [scores([index], threads=1)[0] for index in range(19)]
