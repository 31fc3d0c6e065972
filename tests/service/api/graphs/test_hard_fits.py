"""Tables that are easy to misread, from the upload to the predictions."""

import json
from datetime import date, timedelta

import numpy as np
import pytest

from attendant.core.errors import GraphError
from attendant.graphs.assemble import check_edge_reading
from attendant.graphs.options import EdgeReading
from attendant.graphs.saved import HEADER, open_graph, save_graph
from loadtests.graphs.api import Api
from tests.graph_samples import as_tables, edges_of, read, served

COUNT = 1100
"""Above a thousand nodes, a fit chooses on one fold."""
RNG = np.random.default_rng(0)
KNOWN = RNG.random(COUNT) < 0.7


def labelled(client, files, **fields):
    response = client.post("/v1/graphs/label", files=files, data=fields)
    assert response.status_code == 200, response.text
    return response.json()


def accuracy(answer, truth):
    predicted = np.array([row["label"] for row in answer["predictions"]])
    return (predicted == truth.astype(str))[~KNOWN].mean()


def test_a_date_decides_and_a_new_node_is_read_in_the_fits_order(client):
    days = RNG.integers(1000, size=COUNT)
    joined = [f"{date(2020, 1, 1) + timedelta(int(day)):%d/%m/%Y}" for day in days]
    joined[7], late = "last spring", days > 500
    files = as_tables({"joined": joined, "label": np.where(KNOWN, late, "")})
    result, classify = served(client, "dates", files)
    assert result["columns"][0] == {
        "name": "joined",
        "type": "date",
        "use": "feature",
        "reason": "read as a date with the day first",
    }
    assert accuracy(whole := classify(), late) > 0.95
    assert "'last spring' of the node 'n7'" in whole["warnings"][0]["message"]
    nodes = [{"id": 1, "joined": "01/12/2021"}, {"id": 2, "joined": "12 Jan 2021"}]
    found = classify(graph={"nodes": nodes})["predictions"]
    assert [row["label"] for row in found] == ["True", "False"]


def test_where_edges_are_noise_the_model_without_them_wins(client):
    codes = RNG.integers(60, size=COUNT)
    truth = RNG.integers(3, size=60)[codes]
    columns = {"branch": RNG.permutation(9000)[codes] + 1000, "label": np.where(KNOWN, truth, "")}
    answer = labelled(client, as_tables(columns))
    baselines = answer["validation"].pop("baselines")
    assert accuracy(answer, truth) > 0.95
    assert baselines["no_graph"] == answer["validation"]
    assert baselines["majority"].keys() == answer["validation"].keys()
    assert baselines["majority"]["accuracy"] == pytest.approx(
        np.bincount(truth[KNOWN]).max() / KNOWN.sum(), abs=0.01
    )
    assert "unused_edges" in [warning["code"] for warning in answer["warnings"]]


def test_edges_that_only_leave_labelled_nodes_carry_messages_back(client):
    rating, shop = RNG.normal(size=COUNT).round(2), RNG.integers(1000, COUNT, 1000)
    truth = np.r_[np.where(rating[shop] > 0, "up", "down"), [""] * 100]
    files = as_tables({"rating": rating, "label": truth}, enumerate(shop))
    files["edges"] = files["edges"].replace("\n", ",2\n").replace("target,2", "target,amount")
    upload = {"directed": "true", "weight_column": "amount"}
    result, classify = served(client, "back", files, upload)
    validation = result["validation"]
    assert validation["baselines"]["no_graph"]["accuracy"] < 0.65 < 0.9 < validation["accuracy"]

    one, among_all = classify(node_ids=["n5"], explain=True), classify()
    assert one["predictions"][0]["score"] == pytest.approx(among_all["predictions"][5]["score"])
    assert one["predictions"][0]["explanation"]["neighbors"][0]["node"] == f"n{shop[5]}"
    for place, label in ((np.argmax, "up"), (np.argmin, "down")):
        edge = ["new", f"n{1000 + place(rating[1000:])}"]
        add = {"nodes": [{"id": "new", "rating": 0}], "edges": [edge]}
        assert classify(add=add, node_ids=["new"])["predictions"][0]["label"] == label

    nodes = [{"id": name, "rating": value} for name, value in (("a", 0), ("b", 1), ("c", -1))]
    edges = [{"source": "a", "target": t, "amount": w} for t, w in (("b", 9), ("c", 1))]
    graph = {"nodes": nodes, "edges": edges}
    as_fitted = graph | {"directed": True, "weight_column": "amount"}
    assert classify(graph=graph) == classify(graph=as_fitted)


def test_column_types_stay_with_a_stored_graph_and_a_fit_adds_its_own(client):
    grade = RNG.integers(30, size=COUNT)
    files = as_tables({"grade": grade, "row": np.arange(COUNT), "label": grade + 20})
    upload = {"column_types": json.dumps({"grade": "category", "row": "number"})}
    types = {"label": "category", "row": "ignore"}
    graph = client.post("/v1/graphs", files=files, data=upload).json()
    assert [column["type"] for column in graph["columns"]] == ["category", "number", "number"]
    answer = client.post("/v1/graphs/label", json={"graph": graph["id"], "column_types": types})
    assert [(each["type"], each["use"]) for each in answer.json()["columns"]] == [
        ("category", "feature"),
        ("ignore", "unused"),
        ("category", "label"),
    ]
    inline = {"nodes": [{"id": 1, "mcc": 5411}], "column_types": {"mcc": "category"}}
    assert client.post("/v1/graphs", json=inline).json()["columns"][0]["type"] == "category"
    wrong = client.post("/v1/graphs", json=inline | {"column_types": {"mcc": "code"}})
    assert "'category'" in wrong.json()["error"]["message"]


@pytest.mark.parametrize("key", ["amount", "weight"])
def test_added_edges_are_weighted_by_the_stored_column(client, key):
    nodes = [{"id": name, "x": RNG.normal(size=5).tolist()} for name in "abc"]
    first, second = ({"source": s, "target": "a", "amount": w} for s, w in (("b", 2), ("c", 50)))

    def scores(edges, **fields):
        graph = {"nodes": nodes, "edges": edges, "weight_column": "amount", "directed": True}
        body = {"model": "node", "graph": client.post("/v1/graphs", json=graph).json()["id"]}
        answer = client.post("/v1/graphs/classify-nodes", json=body | fields).json()
        return answer["predictions"][0]["probabilities"]

    added = {"edges": [{"source": "c", "target": "a", key: 50}]}
    assert scores([first], add=added) == pytest.approx(scores([first, second]))
    assert scores([first], add=added) != pytest.approx(scores([first], add={"edges": [["c", "a"]]}))


def test_a_stored_graph_that_has_dropped_the_models_weights_is_refused():
    files, reading = (
        {"file": "source,target,amount\na,b,5\n"},
        EdgeReading(directed=False, weighted=True, single_loops=False, weight_column="Amount"),
    )
    with pytest.raises(GraphError, match="store it again with weight_column=amount"):
        check_edge_reading(read(**files), reading)
    for chosen in ("amount", "none"):
        check_edge_reading(read(**files, weight_column=chosen), reading)


def test_a_new_code_may_be_a_word(client):
    zips = RNG.choice([10001, 94110, 60601], COUNT)
    files = as_tables({"zip": zips, "label": np.where(KNOWN, zips == 10001, "")})
    _, classify = served(client, "zips", files)
    answer = classify(graph={"nodes": [{"id": 1, "zip": "10001-1234"}, {"id": 2, "zip": "10001"}]})
    assert answer["predictions"][1]["label"] == "True"
    assert "unknown_categories" in [warning["code"] for warning in answer["warnings"]]


def test_a_stored_graph_of_the_first_format_opens(tmp_path):
    save_graph(graph := read("a,b,2\nb,c,3\n"), tmp_path)
    header = {"format_version": 1, "directed": False, "graph_column": None, "decimal_comma": False}
    (tmp_path / HEADER).write_text(json.dumps(header))
    assert edges_of(open_graph(tmp_path)) == edges_of(graph)


@pytest.mark.thorough
@pytest.mark.parametrize("stem", ["webkb/wisconsin.", "actor/"])
def test_where_neighbours_differ_a_fit_keeps_up_with_logistic_regression(client, data, stem):
    from loadtests.graphs.quality import word_cells  # scikit-learn is slow to import.

    figures = word_cells(stem, Api(client), data, seed=0)
    assert figures["accuracy"] > figures["logistic regression"] - 0.03


def made_up(data, name):
    roles = ("nodes", "edges")
    return {role: (data / f"made-up/{name}.{role}.csv.gz").read_bytes() for role in roles}


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("name", "least", "most", "feature"),
    [
        ("two-types", 1, 1, "balance"),
        ("leak", 0.35, 0.7, None),
        ("na-labels", 0, 1, None),
        ("dates", 0.95, 1, "joined"),
        ("codes", 0.95, 1, "mcc"),
        ("directed", 0.95, 1, "x"),
    ],
)
def test_the_made_up_tables(client, data, name, least, most, feature):
    answer = labelled(client, made_up(data, name))
    assert least <= answer["validation"]["accuracy"] <= most
    assert len(answer["validation"]["classes"]) == 2
    assert "refund" not in answer["features"]
    assert feature in (None, *answer["features"])


@pytest.mark.parametrize(
    ("name", "field"), [("several-labels", "labels"), ("whole-numbers", "value")]
)
def test_the_made_up_targets_are_learnt_as_what_they_are(client, data, name, field):
    prediction = labelled(client, made_up(data, name))["predictions"][0]
    assert prediction.keys() & {"label", "labels", "value"} == {field}
