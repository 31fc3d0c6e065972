"""Metrics for classes, numbers, several labels and rankings."""

from collections.abc import Sequence

import numpy as np

from attendant.graphs.arrays import Doubles, Floats, Indices, Mask
from attendant.runtime.gcn.card import ClassScores, Scores


def compute_scores(probabilities: Floats, labels: Indices, classes: Sequence[str]) -> Scores:
    one_hot = np.eye(len(classes), dtype=bool)
    scores = _class_scores(
        probabilities, one_hot[probabilities.argmax(1)], one_hot[labels], classes
    )
    binary = len(classes) == len(np.unique(labels)) == 2
    auc = area_under_roc(probabilities[:, 1], labels == 1) if binary else None
    return scores.model_copy(update={"auc": auc})


def multi_label_scores(probabilities: Floats, actual: Mask, classes: Sequence[str]) -> Scores:
    claimed = probabilities >= 0.5
    micro_f1 = float(2 * (claimed & actual).sum() / max(claimed.sum() + actual.sum(), 1))
    scores = _class_scores(probabilities, claimed, actual, classes)
    return scores.model_copy(update={"micro_f1": micro_f1})


def regression_scores(predicted: Doubles, actual: Doubles) -> Scores:
    errors = predicted - actual
    squared, variance = float(np.square(errors).mean()), float(actual.var())
    r2 = 1 - squared / variance if variance else None
    return Scores(count=len(actual), mae=float(np.abs(errors).mean()), rmse=squared**0.5, r2=r2)


def ranking_scores(sources: Indices, ranks: Indices, k: int) -> dict[str, float]:
    """Average over sources, given the rank (from 0) of each of their held-out links."""
    _, owners, counts = np.unique(sources, return_inverse=True, return_counts=True)
    hits, gains = (np.bincount(owners, (ranks < k) * gain) for gain in (1, 1 / np.log2(ranks + 2)))
    ideal = (1 / np.log2(np.arange(k) + 2)).cumsum()[counts.clip(max=k) - 1]
    return {
        "k": k,
        "precision_at_k": float(hits.mean() / k),
        "recall_at_k": float((hits / counts).mean()),
        "ndcg_at_k": float((gains / ideal).mean()),
    }


def _class_scores(
    probabilities: Floats, claimed: Mask, actual: Mask, classes: Sequence[str]
) -> Scores:
    scores, f1 = {}, []
    for name, shares, claims, truth in zip(
        classes, probabilities.T, claimed.T, actual.T, strict=True
    ):
        count, hits = int(truth.sum()), int((truth & claims).sum())
        scores[name] = ClassScores(
            precision=hits / claims.sum() if claims.any() else None,
            recall=hits / count if count else None,
            average_precision=average_precision(shares, truth) if count else None,
            count=count,
        )
        if count or claims.any():
            f1.append(2 * hits / (count + claims.sum()))
    accuracy = float((claimed == actual).all(1).mean())
    return Scores(
        count=len(actual), accuracy=accuracy, macro_f1=float(np.mean(f1 or [0])), classes=scores
    )


def average_precision(scores: Floats, positive: Mask) -> float:
    hits, misses = _above_each_threshold(scores, positive)
    return float((np.diff(hits, prepend=0) * hits / (hits + misses)).sum() / hits[-1])


def area_under_roc(scores: Floats, positive: Mask) -> float:
    hits, misses = _above_each_threshold(scores, positive)
    return float(np.trapezoid(np.r_[0, hits / hits[-1]], np.r_[0, misses / misses[-1]]))


def _above_each_threshold(scores: Floats, positive: Mask) -> tuple[Doubles, Doubles]:
    _, levels = np.unique(-scores, return_inverse=True)
    return np.bincount(levels, positive).cumsum(), np.bincount(levels, ~positive).cumsum()
