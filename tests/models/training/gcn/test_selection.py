"""What a fit makes of each column and of the labels. Nothing is trained here."""

import numpy as np
import pytest

from attendant.core.errors import GraphError
from attendant.core.warnings import Warnings
from attendant.graphs.known_labels import known_classes, label_rows
from attendant.graphs.overlay import Overlay
from attendant.models.training.gcn.checks import check_fit
from attendant.models.training.gcn.graphs import GraphProblem
from attendant.models.training.gcn.nodes import NodeProblem
from attendant.models.training.gcn.options import FitOptions
from tests.graph_samples import as_tables, read

COUNT = 600
RNG = np.random.default_rng(0)
ROWS = np.arange(COUNT)
YES, KNOWN = RNG.random(COUNT) < 0.5, RNG.random(COUNT) < 0.6
X, AMOUNT = RNG.normal(size=COUNT).round(3), RNG.uniform(1, 900, COUNT).round(2)
CLASS = np.where(YES, "yes", "no")
LABEL = np.where(KNOWN, CLASS, "")
ACCOUNT = ROWS < 450
PAYMENTS = np.stack([RNG.integers(450, size=900), RNG.integers(450, COUNT, 900)], 1)


class Prepared:
    def __init__(self, columns, edges=None, **options):
        graph, options = read(**as_tables({"label": LABEL} | columns, edges)), FitOptions(**options)
        problem = NodeProblem(check_fit(graph, "node", options), options, warnings := Warnings())
        self.labels, self.inputs = problem.target.labels, problem.schema.input_names()
        self.classes = self.labels.classes
        self.uses = {use.name: use for use in problem.selection.uses(problem.schema)}
        self.features = sorted(problem.schema.columns)
        self.warnings = {warning.code: warning.message for warning in warnings}


def test_each_column_has_a_type_a_use_and_one_reason():
    columns = {
        "x": X,
        "row": ROWS,
        "same": ["a"] * COUNT,
        "blank": [""] * COUNT,
        "part": np.where(X > 0, "train", "test"),
        "noise": AMOUNT,
    }
    uses = Prepared(columns, column_types={"noise": "ignore"}).uses
    for name, (kind, use, reason) in {
        "label": ("category", "label", "labels"),
        "x": ("number", "feature", "quantity"),
        "row": ("name", "unused", "numbers a node"),
        "same": ("category", "unused", "never varies"),
        "blank": ("empty", "unused", "empty"),
        "part": ("category", "unused", "split_column"),
        "noise": ("ignore", "unused", "column_types"),
    }.items():
        assert (uses[name].type, uses[name].use) == (kind, use)
        assert reason in uses[name].reason


@pytest.mark.parametrize(
    ("others", "edges"),
    [
        ({"rating": np.where(ACCOUNT, "", X)}, None),
        ({"rating": np.where(ACCOUNT | (X > 1), "", X), "age": X}, None),
        ({"node_type": np.where(ACCOUNT, "account", "merchant")}, None),
        ({}, PAYMENTS),
    ],
    ids=["own column", "own column with gaps", "type", "bipartite"],
)
@pytest.mark.parametrize("gap", ["", "NA"])
def test_the_columns_of_the_labelled_kind_of_node_are_kept(others, edges, gap):
    columns = {"label": np.where(ACCOUNT, CLASS, ""), "balance": np.where(ACCOUNT, AMOUNT, gap)}
    found = Prepared(columns | others, edges)
    assert found.features == sorted(["balance", *others])
    assert "150 unlabelled" in found.warnings["another_kind"]


def test_a_few_nodes_without_any_column_cost_no_column():
    filled = ROWS >= 5
    columns = {"label": np.where(filled, CLASS, ""), "x": np.where(filled, X, "")}
    assert Prepared(columns).features == ["x"]


@pytest.mark.parametrize(
    "refund",
    [
        np.where(KNOWN & YES, AMOUNT, 0),
        np.where(KNOWN & YES, AMOUNT, ""),
        np.where((KNOWN & YES) | (np.argmin(KNOWN) == ROWS), AMOUNT, 0),
        np.where(KNOWN & YES & (X > 0.5), "refunded", "no"),
        np.where(KNOWN, AMOUNT + 900 * YES, ""),
        np.where(KNOWN, YES.astype(int), -1),
        np.where(KNOWN, np.where(YES, "closed", "cleared"), "open"),
        np.where(KNOWN & YES, [f"2021-03-{row % 28 + 1}" for row in ROWS], ""),
    ],
)
def test_a_leaking_column_is_left_out_and_named(refund):
    found = Prepared({"x": X, "refund": refund})
    assert found.features == ["x"]
    assert "'refund'" in found.warnings["leaking_column"]
    assert "gives the known labels away" in found.uses["refund"].reason


def test_a_leak_is_found_beside_another_kind_of_node_and_kept_only_on_request():
    columns = {
        "label": np.where(ACCOUNT, LABEL, ""),
        "balance": np.where(ACCOUNT, X, ""),
        "refund": np.where(ACCOUNT, np.where(KNOWN & YES, AMOUNT, 0), ""),
    }
    assert Prepared(columns, PAYMENTS).features == ["balance"]
    asked = Prepared(columns, PAYMENTS, features=["refund"])
    assert asked.features == ["refund"]
    assert "'refund'" in asked.warnings["possible_leak"]


def test_a_leak_is_found_beside_a_column_that_only_open_cases_have():
    columns = {"refund": np.where(KNOWN & YES, AMOUNT, 0), "days": np.where(KNOWN, "", ROWS % 50)}
    found = Prepared({"x": X, **columns})
    assert "refund" not in found.features
    assert "'refund'" in found.warnings["leaking_column"]


def test_a_value_that_a_few_new_nodes_share_is_no_leak():
    is_new = ROWS >= COUNT - 15
    plan = np.where(is_new, "basic", RNG.choice(["basic", "pro", "team"], COUNT))
    label = np.where(is_new, "", np.where(plan == "basic", "churn", "stay"))
    assert Prepared({"label": label, "plan": plan, "x": X}).features == ["plan", "x"]


def test_amounts_with_a_currency_code_are_numbers_and_store_ids_are_no_dates():
    uses = Prepared(
        {"price": [f"{each} EUR" for each in AMOUNT], "store_id": 20000101 + ROWS % 6}
    ).uses
    assert (uses["price"].type, uses["store_id"].type) == ("number", "category")


def test_a_strong_column_that_unlabelled_nodes_have_too_is_no_leak():
    columns = {"spent": np.where(YES, AMOUNT, 0), "rare": (YES & (X > 1.5)).astype(int)}
    assert Prepared(columns).features == ["rare", "spent"]


@pytest.mark.parametrize(("word", "every"), [("about 1200", COUNT), ("unknown", 4)])
def test_a_word_among_numbers_is_a_gap_and_its_node_is_named(word, every):
    found = Prepared({"income": np.where(ROWS % every == 3, word, AMOUNT)})
    assert found.inputs == ["income", "income is missing"]
    assert f"{word!r} of the node 'n3'" in found.warnings["stray_cells"]


def test_codes_are_categories_and_quantities_are_not():
    shop = RNG.integers(40, size=COUNT)
    columns = {
        "label": np.where(KNOWN, RNG.permutation(40)[shop] % 2, ""),
        "shop": shop,
        "branch": RNG.integers(1000, 9999, 50)[RNG.integers(50, size=COUNT)],
        "zip": RNG.integers(10_000, 10_050, COUNT),
        "account_id": RNG.integers(50, size=COUNT) + 10**12,
        "age": RNG.integers(18, 70, COUNT),
    }
    inputs = Prepared(columns).inputs
    for name in ("shop", "branch", "zip", "account_id"):
        assert sum(each.startswith(f"{name}=") for each in inputs) == len(set(columns[name]))
    assert [each for each in inputs if "=" not in each] == ["age", "branch", "shop"]
    assert not any(each.startswith("age=") for each in inputs)


@pytest.mark.parametrize("pattern", ["{}{}", "{}_{}", "user{1}@{0}.example"])
def test_distinct_short_texts_are_used_only_where_they_tell_the_class(pattern):
    telling, idle = (
        list(map(pattern.format, np.where(flags, "shop", "home"), ROWS)) for flags in (YES, X > 0)
    )
    found = Prepared({"name": telling, "nickname": idle, "x": X})
    assert (found.uses["name"].type, found.uses["name"].use) == ("text", "feature")
    assert found.uses["nickname"].use == "unused"


def test_numbers_in_one_cell_are_a_vector_or_a_list():
    bits = RNG.integers(2, size=(COUNT, 8))
    columns = {
        "commas": [",".join(map(str, row)) for row in bits],
        "printed": [str(row) for row in bits / 3],
        "keywords": [",".join(map(str, np.flatnonzero(row) + 10)) for row in bits],
    }
    uses = Prepared(columns).uses
    assert [uses[name].type for name in columns] == ["vector", "vector", "list"]


def test_dates_that_leave_day_and_month_open_are_not_guessed():
    columns = {"x": X, "joined": [f"{row % 12 + 1}/{row % 11 + 1}/2021" for row in ROWS]}
    found = Prepared(columns)
    assert found.features == ["x"]
    assert "day or the month" in found.warnings["ambiguous_dates"]
    with pytest.raises(GraphError, match=r"'joined' .* day or the month"):
        Prepared(columns, column_types={"joined": "date"})


@pytest.mark.parametrize(
    ("types", "message"),
    [
        ({"height": "number"}, "'height', which is not there"),
        ({"team": "number"}, "'team' a number"),
        ({"team": "date"}, "'team' a date"),
        ({"team": "vector"}, "'team' a vector"),
    ],
)
def test_a_type_that_cannot_hold_is_refused(types, message):
    with pytest.raises(GraphError, match=message):
        Prepared({"team": CLASS}, column_types=types)


@pytest.mark.parametrize("word", ["NA", "N/A", "nan", "NULL", "?", "unknown", "<NA>"])
def test_a_word_for_no_label_is_no_class(word):
    columns = {"label": np.where(KNOWN, CLASS, word)}
    assert Prepared(columns).classes == ("no", "yes")
    assert word in Prepared(columns, unlabeled_values=[]).classes


def test_spellings_of_a_label_are_one_class_unless_told_otherwise():
    columns = {"label": np.array(["yes", "yes", "Yes", "1", "1", "1.0", "a", "A"])[ROWS % 8]}
    assert Prepared(columns).classes == ("1", "A", "a", "yes")
    assert len(Prepared(columns, column_types={"label": "category"}).classes) == 6
    graph = Overlay(read(**as_tables(columns)))
    known = known_classes(label_rows(graph, None, "label"), ["1", "a", "yes"], Warnings())
    assert known[:8].tolist() == [2, 2, 2, 0, 0, 0, 1, -1]


def test_a_column_that_only_labelled_graphs_have_is_left_out():
    owner = ROWS // 4
    columns = {
        "graph": owner,
        "label": LABEL[owner],
        "x": X,
        "assay": np.where(KNOWN, AMOUNT + 900 * YES, "")[owner],
    }
    graph = read(**as_tables(columns, []), graph_column="graph")
    assert GraphProblem(graph, FitOptions(), Warnings()).selection.schema.columns == ["x"]


@pytest.mark.parametrize("values", [["EU", "APAC", "NA"], ["mild", "bad", "None"], [0, 1, -1]])
def test_a_word_that_may_be_a_class_has_to_be_settled(values):
    columns = {"label": np.array(values)[ROWS % 3]}
    with pytest.raises(GraphError, match=rf"'{values[2]}' .* unlabeled_values=\[\]"):
        Prepared(columns)
    assert len(Prepared(columns, unlabeled_values=[values[2]]).classes) == 2
    assert len(Prepared(columns, unlabeled_values=[]).classes) == 3


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (RNG.choice(["red", "big", "red|big", "big|old"], COUNT), "list"),
        (RNG.choice(["red, big", "big", "red"], COUNT), "list"),
        (RNG.choice(['["a"]', '["a", "b"]', '["b"]'], COUNT), "list"),
        (RNG.integers(18, 80, COUNT), "number"),
        (RNG.geometric(0.15, COUNT).clip(max=28) - 1, "number"),
        (X.round(1), "number"),
    ],
)
def test_another_type_of_label_is_recognised_and_can_be_called_classes(values, kind):
    assert Prepared({"label": values}).labels.type == kind
    for options in ({"column_types": {"label": "category"}}, {"label_type": "class"}):
        assert len(Prepared({"label": values}, **options).classes) == len(set(map(str, values)))


@pytest.mark.parametrize(
    "classes",
    [range(40), RNG.permutation(9000)[:30] + 1000, [1, 1.5, 2], ["tv|oled", "tv|lcd", "tv"]],
)
def test_numbered_classes_and_paths_are_classes(classes):
    assert len(Prepared({"label": RNG.choice(classes, COUNT)}).classes) == len(classes)
