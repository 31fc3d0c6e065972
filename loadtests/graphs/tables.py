"""Quality on graphs that come as business tables, each beside what a script would do."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from rdkit import Chem, rdBase
from rdkit.Chem import rdFingerprintGenerator
from scipy.sparse import csr_array
from sklearn.ensemble import (
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.metrics import average_precision_score, roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.utils.extmath import randomized_svd

from loadtests.graphs.api import Api, Figures

TOP_K = 10
RANKS = (5, 10, 15, 20, 30, 50, 100)


def movielens(api: Api, data: Path, seed: int) -> Figures:
    """A fifth of each user's ratings is never sent. The SVD gets its best rank on those."""
    ratings, movies = (
        pd.read_csv(data / "movielens" / f"{name}.csv.gz") for name in ("ratings", "movies")
    )
    hidden = ratings.groupby("userId").sample(frac=0.2, random_state=seed)
    shown = ratings.drop(hidden.index)
    started = time.monotonic()
    graph = api.store([_file("nodes", "movies", movies), _file("edges", "ratings", shown)])
    api.fit(graph, name := f"films-{seed}", task="link", seed=seed)
    seconds = time.monotonic() - started
    users, wanted = sorted(set(shown.userId)), set(zip(hidden.userId, hidden.Id, strict=True))
    asked = {"model": name, "graph": graph, "node_type": "user"}
    links = api.post("/predict-links", json=asked | {"node_ids": users})["links"]
    # Each user again, under a new id that the model has never seen.
    edges = [
        {"userId": f"new-{user}", "Id": film}
        for user, film in zip(shown.userId, shown.Id, strict=True)
    ]
    anew = {"node_ids": [f"new-{user}" for user in users], "add": {"edges": edges}}
    new_links = api.post("/predict-links", json=asked | anew)["links"]

    def precision(found: list[dict[str, str]]) -> float:
        pairs = ((int(x["source"].removeprefix("new-")), int(x["target"])) for x in found)
        return sum(pair in wanted for pair in pairs) / (TOP_K * len(users))

    seen, truth = (_matrix(part, users, list(movies.Id)) for part in (shown, hidden))
    factors = (randomized_svd(seen, rank, random_state=seed)[2] for rank in RANKS)
    return {
        "precision at 10": precision(links),
        "as new users": precision(new_links),
        "share of films": float(np.mean([x["target_type"] == "movies" for x in links + new_links])),
        "tuned SVD": max(_precision(seen @ each.T @ each, seen, truth) for each in factors),
        "most popular": _precision(np.tile(seen.sum(0), (len(users), 1)), seen, truth),
        "seconds": seconds,
    }


def fraud(appended: bool, api: Api, data: Path, seed: int) -> Figures:
    """The labels of 30% of the accounts are never sent. If `appended`, they come after the fit."""
    accounts, merchants, payments = (
        pd.read_csv(data / "made-up" / f"fraud.{name}.csv.gz")
        for name in ("accounts", "merchants", "transactions")
    )
    y = accounts.is_fraud.to_numpy()
    train, test = train_test_split(np.arange(len(y)), test_size=0.3, stratify=y, random_state=seed)
    sent = accounts.assign(
        is_fraud=accounts.is_fraud.astype("Int64").mask(accounts.index.isin(test))
    )
    later = accounts.account_id[test] if appended else []

    def files(is_later: bool) -> list[tuple[str, tuple[str, bytes]]]:
        return [
            _file("nodes", "accounts", sent[sent.account_id.isin(later) == is_later]),
            _file("edges", "transactions", payments[payments.account_id.isin(later) == is_later]),
        ]

    graph = api.store([*files(False), _file("nodes", "merchants", merchants)])
    api.fit(graph, name := f"fraud-{seed}", label="is_fraud", seed=seed)
    if appended:
        api.post(f"/{graph}/append", files=files(True))
    asked = {"model": name, "graph": graph, "node_ids": list(accounts.account_id[test])}
    ours = [
        row["probabilities"]["1"] for row in api.post("/classify-nodes", json=asked)["predictions"]
    ]
    x = _per_account(accounts, payments)
    peers = (
        HistGradientBoostingClassifier(random_state=seed),
        GradientBoostingClassifier(random_state=seed),
    )
    return {"average precision": average_precision_score(y[test], ours)} | {
        type(peer).__name__: average_precision_score(
            y[test], peer.fit(x[train], y[train]).predict_proba(x[test])[:, 1]
        )
        for peer in peers
    }


def bbbp(api: Api, data: Path, seed: int) -> Figures:
    """The labels of a random fifth of the molecules are never sent."""
    table = pd.read_csv(data / "bbbp" / "BBBP.csv.gz")
    with rdBase.BlockLogs():
        molecules = [Chem.MolFromSmiles(text) for text in table.smiles]
    table = table[[each is not None for each in molecules]]
    y = table.p_np.to_numpy()
    train, test = train_test_split(np.arange(len(y)), test_size=0.2, stratify=y, random_state=seed)
    started = time.monotonic()
    api.fit(
        api.store([_file("file", "BBBP", table.iloc[train])]),
        name := f"bbbp-{seed}",
        label="p_np",
        seed=seed,
    )
    seconds = time.monotonic() - started
    predictions = api.post(
        "/classify", json={"model": name, "smiles": list(table.smiles.iloc[test])}
    )["predictions"]
    generator = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)
    x = np.array([generator.GetFingerprintAsNumPy(each) for each in molecules if each])
    forest = RandomForestClassifier(500, random_state=seed).fit(x[train], y[train])
    return {
        "AUC": roc_auc_score(y[test], [row["probabilities"]["1"] for row in predictions]),
        "fingerprint forest": roc_auc_score(y[test], forest.predict_proba(x[test])[:, 1]),
        "seconds": seconds,
    }


def _per_account(accounts: pd.DataFrame, payments: pd.DataFrame) -> NDArray[np.float64]:
    """An account's columns, and statistics of its transactions' amounts, hours and types."""
    hours = pd.to_datetime(payments.time).dt.hour
    rows = pd.get_dummies(payments.assign(hour=hours, night=hours < 6), columns=["type"])
    groups = rows.groupby("account_id")
    statistics = groups[["amount", "hour"]].agg(["count", "sum", "mean", "std", "min", "max"])
    shares = groups[[name for name in rows if name.startswith(("type_", "night"))]].mean()
    own = pd.get_dummies(accounts.drop(columns="is_fraud").set_index("account_id"))
    parts = (own, statistics, shares, groups[["merchant_id"]].nunique())
    return np.hstack([part.reindex(own.index).fillna(0).to_numpy(float) for part in parts])


def _matrix(ratings: pd.DataFrame, users: list[int], films: list[int]) -> csr_array:
    places = pd.Index(users).get_indexer(ratings.userId), pd.Index(films).get_indexer(ratings.Id)
    return csr_array((np.ones(len(ratings)), places), (len(users), len(films)))


def _precision(scores: NDArray[np.float64], seen: csr_array, truth: csr_array) -> float:
    scores[seen.nonzero()] = -np.inf
    best = np.argpartition(-scores, TOP_K)[:, :TOP_K]
    return float(np.take_along_axis(truth.toarray(), best, 1).mean())


def _file(role: str, name: str, table: pd.DataFrame) -> tuple[str, tuple[str, bytes]]:
    return role, (f"{name}.csv", table.to_csv(index=False).encode())
