"""How good the models are that a real server fits, as the mean over several seeds.

python -m loadtests.graphs.quality DATA
"""

import argparse
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import networkx as nx
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from scipy.sparse import csr_array
from sklearn.ensemble import GradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.model_selection import StratifiedKFold
from sklearn.preprocessing import MultiLabelBinarizer

from attendant.graphs.graph import Graph
from attendant.graphs.options import ReadOptions
from attendant.graphs.readers.local import read_paths
from loadtests.graphs import generated, tables
from loadtests.graphs.api import Api, Figures, as_parquet, graph_server

SHOWN = 0.3
AT_ONCE = 2
TABLES = ("nodes", "edges")


def planetoid(name: str, with_validation: bool, api: Api, data: Path, seed: int) -> Figures:
    """The test labels are never sent."""
    graph = _read(data / "planetoid" / name)
    y = graph.nodes.table["y"].fill_null(-1).to_numpy()
    split = np.array(graph.nodes.table["split"].to_pylist())
    if with_validation:
        files = as_parquet(graph, y=pa.array(y, mask=(split != "train") & (split != "val")))
    else:
        files = as_parquet(graph, y=pa.array(y, mask=split != "train"), split=None)
    fields = {"label": "y", "seed": seed} | ({"split_column": "split"} if with_validation else {})
    started = time.monotonic()
    predictions = api.post("/label", files=files, data=fields)["predictions"]
    right = np.array([int(row["predicted"]) for row in predictions]) == y
    return {"accuracy": right[split == "test"].mean(), "seconds": time.monotonic() - started}


def links(api: Api, data: Path, seed: int) -> Figures:
    """A tenth of the edges is never sent, and is scored against as many pairs without an edge."""
    graph, rng = _read(data / "planetoid" / "Cora"), np.random.default_rng(seed)
    pairs = np.array(
        [pair for pair in zip(*graph.edges.nonzero(), strict=True) if pair[0] < pair[1]]
    )
    hidden = rng.permutation(pairs)[: len(pairs) // 10]
    drawn = rng.integers(len(graph.nodes), size=(2 * len(hidden), 2))
    absent = drawn[(graph.edges[*drawn.T] == 0) & (drawn[:, 0] != drawn[:, 1])][: len(hidden)]
    graph.edges[*hidden.T] = graph.edges[*hidden.T[::-1]] = 0
    stored = api.store(as_parquet(graph, y=None, split=None))
    api.fit(stored, name := f"links-{seed}", task="link", seed=seed)
    asked = {"model": name, "graph": stored, "pairs": np.vstack([hidden, absent]).tolist()}
    scores = [link["score"] for link in api.post("/predict-links", json=asked)["links"]]
    return {"AUC": roc_auc_score(np.arange(len(scores)) < len(hidden), scores)}


def ten_fold(name: str, api: Api, data: Path, seed: int) -> Figures:
    graph = _read(data / "tu" / name)
    owners, y = graph.graph_membership()[1], graph.nodes.table["y"].to_numpy()
    labels = y[np.unique(owners, return_index=True)[1]]
    right = []
    for _, test in StratifiedKFold(10, shuffle=True, random_state=seed).split(labels, labels):
        files = as_parquet(graph, y=pa.array(y, mask=np.isin(owners, test)))
        stored = api.store(files, graph_column="graph")
        api.fit(stored, model := f"{name}-{seed}", task="graph", label="y", seed=seed)
        predictions = api.post("/classify", json={"model": model, "graph": stored})["predictions"]
        right += [int(predictions[index]["label"]) == labels[index] for index in test]
    return {"accuracy": float(np.mean(right))}


def mostly_hidden(file: str, api: Api, data: Path, seed: int) -> Figures:
    graph = _read(data / "graphs" / file)
    y = np.unique(graph.nodes.table["value"].to_pylist(), return_inverse=True)[1]
    shown = _shown(len(y), seed)
    files = as_parquet(graph, value=pa.array(y, mask=~shown))
    predictions = api.post("/label", files=files, data={"label": "value", "seed": seed})[
        "predictions"
    ]
    right = np.array([int(row["predicted"]) for row in predictions]) == y
    return {"accuracy": right[~shown].mean()} | _propagation(
        nx.from_scipy_sparse_array(graph.edges), y, shown
    )


def word_cells(stem: str, api: Api, data: Path, seed: int) -> Figures:
    """Real graphs whose neighbours differ. A node's words are one cell, as flags or as numbers."""
    graph = read_paths([data / f"{stem}{part}.txt.gz" for part in TABLES], ReadOptions()).graph
    y = np.array(graph.nodes.table["label"].to_pylist(), int)
    cells = [list(map(int, cell.split(","))) for cell in graph.nodes.table.column(0).to_pylist()]
    is_flags = len(set(map(len, cells))) == 1
    x = np.array(cells) if is_flags else MultiLabelBinarizer().fit_transform(cells)
    shown = _shown(len(y), seed, 2 * SHOWN)
    files = as_parquet(graph, label=pa.array(y, mask=~shown))
    predictions = api.post("/label", files=files, data={"seed": seed})["predictions"]
    right = np.array([int(row["predicted"]) for row in predictions]) == y
    regression = LogisticRegression(max_iter=300).fit(x[shown], y[shown])
    trees = GradientBoostingClassifier(random_state=seed).fit(csr_array(x[shown]), y[shown])
    return {
        "accuracy": right[~shown].mean(),
        "logistic regression": regression.score(x[~shown], y[~shown]),
        "boosted trees": trees.score(x[~shown], y[~shown]),
    }


def unlike_neighbours(api: Api, data: Path, seed: int) -> Figures:
    arrays = generated.unlike_neighbours(seed=seed)
    shown, ours, regression = _beside_regression(api, arrays, seed)
    network = nx.empty_graph(len(shown))
    network.add_edges_from(arrays.edge_index.T.tolist())
    return {
        "accuracy": (ours.argmax(1) == arrays.y[~shown]).mean(),
        "logistic regression": (regression.argmax(1) == arrays.y[~shown]).mean(),
    } | _propagation(network, arrays.y, shown)


def rare_positives(api: Api, data: Path, seed: int) -> Figures:
    arrays = generated.rare_positives(seed=seed)
    shown, ours, regression = _beside_regression(api, arrays, seed)
    return {
        "average precision": average_precision_score(arrays.y[~shown], ours[:, 1]),
        "logistic regression": average_precision_score(arrays.y[~shown], regression[:, 1]),
    }


def _beside_regression(
    api: Api, arrays: generated.Arrays, seed: int
) -> tuple[NDArray[np.bool_], NDArray[np.float64], NDArray[np.float64]]:
    """Which labels were shown, and both models' probabilities for the other nodes."""
    shown = _shown(len(arrays.y), seed)
    files = {"file": arrays.npz(y=np.where(shown, arrays.y, -1))}
    predictions = api.post("/label", files=files, data={"seed": seed})["predictions"]
    ours = np.array([list(row["probabilities"].values()) for row in predictions])
    regression = LogisticRegression().fit(arrays.x[shown], arrays.y[shown])
    return shown, ours[~shown], regression.predict_proba(arrays.x[~shown])


def _propagation(network: nx.Graph, y: NDArray[np.int64], shown: NDArray[np.bool_]) -> Figures:
    nx.set_node_attributes(network, {node: y[node] for node in np.flatnonzero(shown)}, "label")
    ways = {
        "harmonic propagation": nx.node_classification.harmonic_function,
        "consistency propagation": nx.node_classification.local_and_global_consistency,
    }
    return {name: (np.array(way(network)) == y)[~shown].mean() for name, way in ways.items()}


def _shown(count: int, seed: int, share: float = SHOWN) -> NDArray[np.bool_]:
    return np.random.default_rng([seed, count]).permutation(count) < share * count


def _read(path: Path) -> Graph:
    return read_paths([path], ReadOptions()).graph


CASES: dict[str, Callable[[Api, Path, int], Figures]] = {
    "cora": partial(planetoid, "Cora", True),
    "citeseer": partial(planetoid, "CiteSeer", True),
    "cora-training-labels": partial(planetoid, "Cora", False),
    "citeseer-training-labels": partial(planetoid, "CiteSeer", False),
    "cora-links": links,
    "football": partial(mostly_hidden, "football.gml"),
    "polbooks": partial(mostly_hidden, "polbooks.gml"),
    "texas": partial(word_cells, "webkb/texas."),
    "wisconsin": partial(word_cells, "webkb/wisconsin."),
    "actor": partial(word_cells, "actor/"),
    "unlike-neighbours": unlike_neighbours,
    "rare-positives": rare_positives,
    "movielens": tables.movielens,
    "fraud": partial(tables.fraud, False),
    "fraud-appended": partial(tables.fraud, True),
    "bbbp": tables.bbbp,
    "mutag": partial(ten_fold, "MUTAG"),
    "proteins": partial(ten_fold, "PROTEINS"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder of the data sets")
    parser.add_argument("--case", action="append", choices=CASES, help="default: all")
    parser.add_argument("--seeds", type=int, default=5)
    args = parser.parse_args()
    with graph_server() as (_, api), ThreadPoolExecutor(AT_ONCE) as pool:
        for case in args.case or CASES:
            runs = list(pool.map(partial(CASES[case], api, args.data), range(args.seeds)))
            for name in runs[0]:
                values = [run[name] for run in runs]
                print(
                    f"{case}, {name}: {np.mean(values):.3f} ({min(values):.3f}-{max(values):.3f})",
                    flush=True,
                )


if __name__ == "__main__":
    main()
