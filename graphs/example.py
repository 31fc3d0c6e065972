"""Made-up graphs: papers on language (NLP) or vision (CV) that cite each other, and a shop."""

import csv
from collections.abc import Mapping, Sequence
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

CUSTOMERS, PRODUCTS = 400, 150
DEPARTMENTS = ("books", "garden", "kitchen", "sport", "toys")

Row = Sequence[object]


def write_example(folder: Path) -> list[Path]:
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
    return _write(folder, {"papers": papers, "citations": citations})


def write_shop(folder: Path) -> list[Path]:
    """Write `customers.csv`, `products.csv` and `orders.csv`, which must not exist yet.

    A customer keeps mostly to one department. One who has `left` tends to have given few stars.
    """
    rng, first_day = np.random.default_rng(0), np.datetime64("2025-01-01")
    departments = rng.choice(DEPARTMENTS, PRODUCTS)
    products: list[Row] = [("product_id", "department"), *enumerate(departments, 1)]
    customers: list[Row] = [("customer_id", "age", "left")]
    orders: list[Row] = [("customer_id", "product_id", "stars", "date")]
    for customer in range(1, CUSTOMERS + 1):
        has_left, liked = rng.random() < 0.3, rng.choice(DEPARTMENTS)
        label = ("yes" if has_left else "no") if rng.random() < 0.7 else ""
        customers.append((customer, rng.integers(18, 80), label))
        pull = np.where(departments == liked, 30, 1) / np.arange(10, PRODUCTS + 10)
        for product in rng.choice(PRODUCTS, rng.integers(3, 12), False, pull / pull.sum()):
            stars = 1 + rng.binomial(4, 0.55 if has_left else 0.8)
            orders.append((customer, product + 1, stars, first_day + rng.integers(365)))
    return _write(folder, {"customers": customers, "products": products, "orders": orders})


def _write(folder: Path, tables: Mapping[str, Sequence[Row]]) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    files = [folder / f"{name}.csv" for name in tables]
    for file, rows in zip(files, tables.values(), strict=True):
        with file.open("x", encoding="utf-8", newline="") as stream:
            csv.writer(stream, lineterminator="\n").writerows(rows)
    return files
