"""Labels other than one class for a node: a number, several classes, and a molecule's."""

import csv

import numpy as np
import pandas as pd
import pytest

from tests.graph_samples import as_tables, served, uploads

COUNT = 1100
RNG = np.random.default_rng(0)
KNOWN, (SIZE, AGE) = RNG.random(COUNT) < 0.7, RNG.normal(size=(2, COUNT)).round(2)


def test_a_number_is_predicted_in_its_own_unit(client):
    prices = (3e5 + 5e4 * SIZE).round()
    cells = np.where(KNOWN, [f"${price:,.0f}" for price in prices], "n/a")
    result, ask = served(client, "prices", as_tables({"size": SIZE, "label": cells}))
    scores = result["validation"]
    assert scores["mae"] < 0.1 * scores["baselines"]["majority"]["mae"]
    assert (scores["r2"] > 0.98, scores["accuracy"]) == (True, None)
    rows = pd.DataFrame(ask(label="label")["predictions"])
    assert list(rows) == ["node", "value", "known", "predicted"]
    assert (rows.value[KNOWN] == prices[KNOWN]).all()
    assert np.abs(rows.value - prices)[~KNOWN].mean() < 5e3
    (explained,) = ask(node_ids=[f"n{SIZE.argmax()}"], explain=True)["predictions"]
    assert explained["explanation"]["features"][0]["effect"] == pytest.approx(
        5e4 * SIZE.max(), rel=0.25
    )


def test_a_word_among_numeric_labels_is_named(client):
    cells = SIZE.astype(str)
    cells[7] = "soon"
    files = as_tables({"age": AGE, "label": cells})
    assert (
        "'n7' has 'soon'" in client.post("/v1/graphs/label", files=files).json()["error"]["message"]
    )
    answer = client.post("/v1/graphs/label", files=files, data={"unlabeled_values": "soon"}).json()
    assert [row["node"] for row in answer["predictions"] if not row["known"]] == ["n7"]


def test_several_labels_are_predicted_each_on_its_own(client):
    tags = [
        ["big"] * (size > 0) + ["old" if age > 0 else "new"]
        for size, age in zip(SIZE.tolist(), AGE.tolist(), strict=True)
    ]
    cells = np.where(KNOWN, list(map("|".join, tags)), "")
    result, ask = served(client, "tags", as_tables({"size": SIZE, "age": AGE, "label": cells}))
    assert result["validation"]["micro_f1"] > 0.95
    predictions = ask()["predictions"]
    assert (
        np.mean([row["labels"] == own for row, own in zip(predictions, tags, strict=True)]) > 0.93
    )
    rows = list(csv.DictReader(ask(output="csv", label="label").splitlines()))
    assert list(rows[0])[:5] == ["node", "labels", "known", "predicted", "probability_big"]
    assert [row["labels"] for row in rows if row["known"] == "true"] == cells[KNOWN].tolist()


def test_molecules_are_fitted_labelled_and_asked_for_by_their_smiles(client):
    smiles = ["C" * length + end for length in range(1, 16) for end in ("O", "N", "Cl", "C(=O)O")]
    table = pd.DataFrame({"smiles": smiles, "label": ["O" in each for each in smiles]})
    files = uploads(file={"alcohols": table.assign(batch=table.index % 3)})
    result, _ = served(client, "batches", files, features=["batch"])
    assert {"batch", "atom.element"} <= set(result["features"])
    _, ask = served(client, "oxygen", files)
    predictions = ask("classify", graph=None, smiles=["CC(C)CO", "CC(C)CN"])["predictions"]
    assert [row["label"] for row in predictions] == ["True", "False"]
    assert "smiles[1]" in ask("classify", graph=None, smiles=["CO", "C1"])["error"]["message"]
    table["label"] = table.label.astype(str).mask(table.index == 20)
    labelled = client.post("/v1/graphs/label", files=uploads(file={"alcohols": table})).json()
    assert [(x["graph"], x["label"]) for x in labelled["predictions"] if not x["known"]] == [
        ("20", "True")
    ]
