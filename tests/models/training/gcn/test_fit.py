from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from attendant.core.errors import CheckpointError, GraphError
from attendant.core.warnings import Warnings
from attendant.graphs.options import ReadOptions
from attendant.graphs.readers.local import read_paths
from attendant.models.gcn.checkpoint import load_graph_checkpoint, save_graph_checkpoint
from attendant.models.training.gcn.fit import fit
from attendant.models.training.gcn.options import FitOptions
from attendant.models.training.gcn.splits import make_split
from loadtests.graphs import generated
from tests.graph_samples import random_checkpoint, read


def fitted(graph, task="node", **options):
    return fit(graph, task, FitOptions(**options), Warnings())


def same_weights(one, other):
    return all(map(torch.equal, one.model.parameters(), other.model.parameters()))


@given(
    st.lists(st.integers(-1, 4), min_size=2, max_size=60).filter(lambda labels: max(labels) >= 0)
)
def test_no_label_both_chooses_and_scores(labels):
    labels = np.array(labels)
    split = make_split(labels, None, 5, 3, np.random.default_rng(0))
    for fold in split.folds:
        assert sorted([*fold.train, *fold.val, *split.test]) == np.flatnonzero(labels >= 0).tolist()
        assert set(labels[fold.train]) == set(labels) - {-1}


def test_the_seed_decides_and_the_order_of_rows_and_columns_does_not():
    graph = read(generated.unlike_neighbours(1100).npz(extra=np.arange(1100) % 3))
    shuffled = graph.take(np.random.default_rng(0).permutation(1100))
    table = shuffled.nodes.table.select(shuffled.nodes.names[::-1])
    first = fitted(graph)
    assert same_weights(
        first, fitted(replace(shuffled, nodes=replace(shuffled.nodes, table=table)))
    )
    assert not same_weights(first, fitted(graph, seed=1))
    assert first.card.config.self_weight
    assert first.card.validation.accuracy > 0.7


def test_test_labels_only_give_the_score():
    arrays = generated.unlike_neighbours(300)
    split = np.array(["train", "val", "test"] * 100)
    wrong = np.where(split == "test", (arrays.y + 1) % 4, arrays.y)
    honest, misled = (
        fitted(read(arrays.npz(y=y, split=split)), split_column="split", structure=True)
        for y in (arrays.y, wrong)
    )
    assert same_weights(honest, misled)
    assert honest.card.validation.count == 100
    assert misled.card.validation.accuracy < 0.3 < 0.6 < honest.card.validation.accuracy


def test_random_labels_score_at_chance_even_where_labels_are_inputs():
    arrays = generated.unlike_neighbours(1200)
    graph = read(arrays.npz(y=np.random.default_rng(5).integers(2, size=1200)))
    assert fitted(graph, features=[]).card.validation.accuracy < 0.6


def test_links_of_a_random_graph_score_at_chance():
    arrays = generated.unlike_neighbours(600, classes=50)
    assert fitted(read(arrays.npz()), "link", features=[]).card.validation.auc < 0.6


def test_class_weights_favour_the_rare_class():
    graph = read(generated.rare_positives(3000).npz())
    plain, balanced = (
        fitted(graph, class_weight=way).card.validation for way in (None, "balanced")
    )
    assert balanced.classes["1"].recall > plain.classes["1"].recall


def test_two_labels_are_enough_and_the_lack_of_a_score_gives_a_warning():
    graph = read(nodes="id,label\na,x\nb,\nc,\nd,y\n", edges="source,target\na,b\nb,c\nc,d\n")
    checkpoint = fit(graph, "node", FitOptions(), warnings := Warnings())
    assert (checkpoint.card.validation, [warning.code for warning in warnings]) == (
        None,
        ["no_validation"],
    )
    assert checkpoint.card.recipe.summary() == ["(structure)"]


def test_a_column_that_only_labelled_nodes_have_is_no_feature(example):
    graph = read(**example)
    table = graph.nodes.table.append_column("code", graph.nodes.table["field"])
    table = table.append_column("filled", graph.nodes.table["field"].fill_null("-1"))
    table = table.append_column("part", pa.array(["train", "test"] * 300))
    table = table.append_column("row", pa.array(range(len(table))))
    card = fitted(replace(graph, nodes=replace(graph.nodes, table=table)), label="field").card
    assert sorted(card.recipe.columns) == ["title", "year"]


@pytest.mark.parametrize(
    ("task", "options", "message"),
    [
        ("node", {}, "set label .* 'title', 'year', 'field'"),
        ("node", {"label": "topic"}, "'topic', which is not there"),
        ("node", {"label": "title"}, "too many different values"),
        ("node", {"label": "field", "unlabeled_values": ["CV"]}, "at least two classes"),
        ("node", {"label": "field", "features": ["field"]}, "cannot be a feature"),
        ("node", {"label": "field", "split_column": "year"}, "'2015' .* train, val, test"),
        ("node", {"label": "field", "class_weight": {"ML": 2}}, "'ML'; the classes are"),
        ("graph", {"label": "field"}, "graph_column"),
        ("link", {"split_column": "year"}, "links are learnt from edges"),
    ],
)
def test_a_fit_that_cannot_work_says_why(example, task, options, message):
    with pytest.raises(GraphError, match=message):
        fitted(read(**example), task, **options)


@pytest.mark.parametrize(("name", "floor"), [("Cora", 0.805), ("CiteSeer", 0.70)])
def test_planetoid(data, name, floor):
    graph = read_paths([data / "planetoid" / name], ReadOptions()).graph
    validation = fitted(graph, label="y", split_column="split").card.validation
    assert validation.count == 1000
    assert validation.accuracy >= floor > validation.baselines.no_graph.accuracy > 0.45


def test_coras_links_and_mutags_graphs(data):
    cora, mutag = (
        read_paths([data / path], ReadOptions()).graph for path in ("planetoid/Cora", "tu/MUTAG")
    )
    links = fitted(cora, "link", features=["x"]).card.validation
    assert 0.55 < links.baselines.popularity.auc < 0.75 < 0.91 <= links.auc
    assert fitted(mutag, "graph").card.validation.accuracy >= 0.75


def test_a_checkpoint_comes_back_whole_or_says_what_is_wrong(tmp_path):
    save_graph_checkpoint(checkpoint := random_checkpoint(self_weight=True), tmp_path)
    loaded = load_graph_checkpoint(tmp_path)
    assert loaded.card == checkpoint.card
    assert same_weights(loaded, checkpoint)
    (tmp_path / "model.safetensors").write_bytes(b"cut")
    with pytest.raises(CheckpointError, match="damaged"):
        load_graph_checkpoint(tmp_path)
    (tmp_path / "config.json").write_text('{"format_version": 99}')
    with pytest.raises(CheckpointError, match="upgrade"):
        load_graph_checkpoint(tmp_path)
