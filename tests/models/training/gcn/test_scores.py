import numpy as np
import pytest
from sklearn import metrics

from attendant.models.training.gcn.scores import (
    multi_label_scores,
    ranking_scores,
    regression_scores,
)

RNG = np.random.default_rng(0)


def test_numbers_and_several_labels_score_as_in_scikit_learn():
    actual, predicted = RNG.normal(size=(2, 50))
    ours = regression_scores(predicted, actual)
    peers = (metrics.mean_absolute_error, metrics.root_mean_squared_error, metrics.r2_score)
    assert [ours.mae, ours.rmse, ours.r2] == pytest.approx(
        [peer(actual, predicted) for peer in peers]
    )
    flags, shares = RNG.random((50, 3)) < 0.4, RNG.random((50, 3))
    ours = multi_label_scores(shares, flags, "abc")
    f1 = [metrics.f1_score(flags, shares >= 0.5, average=kind) for kind in ("micro", "macro")]
    assert [ours.micro_f1, ours.macro_f1] == pytest.approx(f1)
    assert ours.accuracy == pytest.approx(metrics.accuracy_score(flags, shares >= 0.5))


def test_rankings_score_as_in_scikit_learn():
    is_link = RNG.random((20, 40)) < 0.3
    ours = ranking_scores(*is_link.nonzero(), 10)
    assert ours["ndcg_at_k"] == pytest.approx(
        metrics.ndcg_score(is_link, np.tile(-np.arange(40), (20, 1)), k=10)
    )
    assert ours["precision_at_k"] == pytest.approx(is_link[:, :10].mean())
    assert ours["recall_at_k"] == pytest.approx((is_link[:, :10].sum(1) / is_link.sum(1)).mean())
