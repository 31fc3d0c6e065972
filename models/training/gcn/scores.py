"""Classification metrics: accuracy, F1, average precision and ROC AUC."""

from collections.abc import Sequence

import numpy as np

from attendant.graphs.arrays import Doubles, Floats, Indices, Mask
from attendant.runtime.gcn.card import ClassScores, Scores


def compute_scores(probabilities: Floats, labels: Indices, classes: Sequence[str]) -> Scores:
    predicted = probabilities.argmax(1)
    scores, f1 = {}, []
    for number, name in enumerate(classes):
        actual, claimed = labels == number, predicted == number
        count, claims, hits = int(actual.sum()), int(claimed.sum()), int((actual & claimed).sum())
        area = average_precision(probabilities[:, number], actual) if count else None
        scores[name] = ClassScores(
            precision=hits / claims if claims else None,
            recall=hits / count if count else None,
            average_precision=area,
            count=count,
        )
        if count or claims:
            f1.append(2 * hits / (count + claims))
    binary = len(classes) == len(np.unique(labels)) == 2
    return Scores(
        count=len(labels),
        accuracy=float((predicted == labels).mean()),
        macro_f1=float(np.mean(f1)),
        classes=scores,
        auc=area_under_roc(probabilities[:, 1], labels == 1) if binary else None,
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
