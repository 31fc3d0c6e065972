"""A made-up citation network: papers with titles, on language (NLP) or on vision (CV)."""

import csv
from pathlib import Path

import numpy as np

PAPERS = 600
CITATIONS_EACH = 3
WITHIN_FIELD = 0.9
LABELLED = 0.3
VAGUE = 0.3
"""The share of titles that do not give their field away, so that only the citations do."""

OPENINGS = (
    "Efficient",
    "Robust",
    "Scalable",
    "Self-supervised",
    "Few-shot",
    "Sparse",
    "Simple",
    "Adaptive",
)
METHODS = (
    "attention",
    "pretraining",
    "distillation",
    "contrastive learning",
    "data augmentation",
    "decoding",
    "transformers",
    "fine-tuning",
)
TOPICS = {
    "NLP": (
        "machine translation", "question answering", "text summarisation", "dependency parsing",
        "dialogue systems", "language models", "named entity recognition", "sentiment analysis",
    ),
    "CV": (
        "object detection", "image segmentation", "pose estimation", "optical flow",
        "face recognition", "video tracking", "depth estimation", "image classification",
    ),
    None: ("long inputs", "noisy labels", "small devices", "new domains", "large data sets"),
}  # fmt: skip


def write_example(folder: Path) -> tuple[Path, Path]:
    """Write `papers.csv` and `citations.csv`, which must not exist yet."""
    rng = np.random.default_rng(0)
    fields = rng.choice(["NLP", "CV"], PAPERS)
    papers: list[tuple[str, ...]] = [("id", "title", "year", "field")]
    citations: list[tuple[str, ...]] = [("source", "target")]
    cited = np.ones(PAPERS)
    for paper, field in enumerate(fields.tolist()):
        topic = rng.choice(TOPICS[None if rng.random() < VAGUE else field])
        title = f"{rng.choice(OPENINGS)} {rng.choice(METHODS)} for {topic}"
        year = str(2015 + paper * 10 // PAPERS)
        papers.append((f"p{paper}", title, year, field if rng.random() < LABELLED else ""))
        if paper:
            pull = cited[:paper] * np.where(fields[:paper] == field, WITHIN_FIELD, 1 - WITHIN_FIELD)
            chosen = rng.choice(
                paper, min(paper, CITATIONS_EACH), replace=False, p=pull / pull.sum()
            )
            cited[chosen] += 0.3
            citations += [(f"p{paper}", f"p{earlier}") for earlier in chosen]
    folder.mkdir(parents=True, exist_ok=True)
    files = folder / "papers.csv", folder / "citations.csv"
    for file, rows in zip(files, (papers, citations), strict=True):
        with file.open("x", encoding="utf-8", newline="") as stream:
            csv.writer(stream, lineterminator="\n").writerows(rows)
    return files
