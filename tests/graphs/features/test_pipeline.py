import json

import numpy as np
import pytest

from attendant.core.errors import GraphError
from attendant.core.warnings import Warnings
from attendant.graphs.features.infer import infer_schema
from attendant.graphs.features.pipeline import FeaturePipeline
from attendant.graphs.features.schema import FeatureSchema
from attendant.graphs.overlay import Overlay
from tests.graph_samples import read

COLUMNS = {
    "age": [20, 30, None, 40, 30, 1e9],
    "team": ["Red", "red", "blue", "blue", None, "red"],
    "tags": ["a;b", "b", "a|c", "['c', 'b']", None, "a"],
    "title": [
        "On deep nets",
        "Deep sea nets",
        "On the sea",
        "The deep, again",
        "On and on",
        "Zebras of Asia",
    ],
    "pos": [[0, 1], [1, 0], [2, 2], None, [4, 1], [1, 1]],
    "name": ["Ann Lee", "Bo Lee", "Cy Fox", "Di Fox", "Ed Lee", "Flo Fox"],
    "row": [3, 1, 2, 4, 6, 5],
    "user_id": [90, 12, 7, 400, 33, 8],
    "blank": [None] * 6,
}


def graph_of(columns):
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return read(
        json.dumps({"nodes": [{"id": f"n{index}"} | row for index, row in enumerate(rows)]})
    )


def encoder_for(*names, columns=COLUMNS):
    nodes = graph_of(columns).nodes
    chosen = [column for column in nodes.columns if column.name in names]
    schema = infer_schema(nodes, chosen, None, Warnings())
    return FeaturePipeline(FeatureSchema.model_validate_json(schema.model_dump_json()))


def encoded(pipeline, graph, warnings=None):
    inputs = pipeline.bind(Overlay(graph), Warnings() if warnings is None else warnings)
    return dict(zip(pipeline.names, inputs(np.arange(len(graph.nodes))).T.tolist(), strict=True))


def test_each_column_is_told_by_what_it_holds():
    assert {
        column.name: (column.type, column.missing) for column in graph_of(COLUMNS).nodes.columns
    } == {
        "age": ("number", 1),
        "team": ("category", 1),
        "tags": ("list", 1),
        "title": ("text", 0),
        "pos": ("vector", 1),
        "name": ("name", 0),
        "row": ("name", 0),
        "user_id": ("name", 0),
        "blank": ("empty", 6),
    }


def test_a_row_number_names_a_node_in_a_large_table_too():
    count = 12_345
    order = np.random.default_rng(0).permutation(count)
    columns = graph_of(
        {"rank": order.tolist(), "amount": (order * 7 + order % 5).tolist()}
    ).nodes.columns
    assert [column.type for column in columns] == ["name", "number"]


def test_numbers_are_centred_with_gaps_marked_and_outliers_drawn_in():
    inputs = encoded(encoder_for("age"), graph_of(COLUMNS))
    assert np.sign(inputs["age"]).tolist() == [-1, 0, 0, 1, 0, 1]
    assert 0.5 < inputs["age"][3] < 2 < inputs["age"][5] < 50
    assert inputs["age is missing"] == [0, 0, 1, 0, 0, 0]


def test_categories_items_and_words_become_inputs():
    inputs = encoded(encoder_for("team", "tags", "title"), graph_of(COLUMNS))
    holders = {name: np.flatnonzero(values).tolist() for name, values in inputs.items()}
    assert holders["team=red"] == [0, 1, 5]
    assert holders["tags:c"] == [2, 3]
    assert holders["title:deep"] == [0, 1, 3]
    assert "title:zebras" not in holders


def test_a_text_has_the_same_words_beside_one_in_another_script():
    pipeline, title = encoder_for("title"), "On_the deep-sea NETS2, again"
    alone, beside = (
        encoded(pipeline, graph_of({"title": titles})) for titles in ([title], [title, "Łódź"])
    )
    assert alone == {name: values[:1] for name, values in beside.items()}
    assert alone["title:sea"][0] > 0


def test_text_without_spaces_has_features():
    titles = {"title": ["机器翻译研究", "机器学习方法", "图像分割研究", "图像识别方法"]}
    assert "title:机" in encoder_for("title", columns=titles).names


def test_columns_are_matched_by_name_in_any_order_case_or_format():
    pipeline = encoder_for("age", "team", "pos")
    table = read(nodes='id,POS,extra,Team,age\nx,"[0, 1]",?,RED,20.0\n', edges="source,target\n")
    assert encoded(pipeline, table) == {
        name: values[:1] for name, values in encoded(pipeline, graph_of(COLUMNS)).items()
    }


def test_an_unknown_category_gives_a_warning():
    encoded(encoder_for("team"), graph_of({"team": ["green"]}), warnings := Warnings())
    assert [warning.code for warning in warnings] == ["unknown_categories"]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"age": [1]}, "needs: 'pos'"),
        ({"age": [1], "pos#": [[1, 2]]}, "needs: 'pos'"),
        ({"age": ["old"], "pos": [[1, 2]]}, "'n0' has 'old' in the column 'age'"),
        ({"age": [1], "pos": [[1, 2, 3]]}, r"2 numbers \(it has 3\)"),
        ({"age": [1], "pos": [[1, "two"]]}, "'n0' has .* 'pos'"),
        ({"age": [[1]], "pos": [[1, 2]]}, "should be a number"),
    ],
)
def test_a_column_that_does_not_fit_is_named(columns, message):
    with pytest.raises(GraphError, match=message):
        encoded(encoder_for("age", "pos"), graph_of(columns))
