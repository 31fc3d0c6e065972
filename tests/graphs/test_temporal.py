"""Nothing later than a node reaches it, however the times are written."""

import numpy as np
import pytest

from attendant.core.warnings import Warnings
from attendant.graphs.temporal import causal_graph, find_time_order, warn_of_times
from tests.graph_samples import edges_of, read

NODES = "id,decided\na,2024-02-01\nb,2024-01-15\n"


def seen(graph, column, node_type=None):
    """The messages that pass, how many edges their sources see, and the warnings' codes."""
    order = find_time_order(graph, column, node_type)
    warn_of_times(graph, order, warnings := Warnings())
    causal = causal_graph(graph, order)
    rows = sum(np.count_nonzero(table.sources >= 0) for table in causal.edge_tables)
    return edges_of(causal), rows, [warning.code for warning in warnings]


@pytest.mark.parametrize(
    ("header", "earlier", "later"),
    [
        ("date", "2024-01-10", "2024-03-01"),
        ("sent,settled", "2024-01-10,2024-01-11", "2024-01-30,2024-02-02"),
        ("timestamp", "1704844800", "1709251200"),
        ("timestamp", "1704844800000", "1709251200000"),
    ],
)
def test_a_later_edge_is_hidden(header, earlier, later):
    graph = read(nodes=NODES, edges=f"source,target,{header}\na,b,{earlier}\na,b,{later}\n")
    assert seen(graph, "decided") == ({("b", "a"): 1}, 1, [])


def test_edges_whose_time_is_not_understood_are_reported():
    graph = read(nodes=NODES, edges="source,target,day\na,b,3\n")
    assert seen(graph, "decided")[2] == ["undated_edges"]


def test_without_a_time_of_its_own_a_node_hears_nothing_of_its_neighbours_future():
    graph = read("source,target,date\na,b,2024-01-01\na,c,2024-01-02\n")
    assert seen(graph, "date") == ({}, 2, ["undated_nodes"])


def test_a_later_node_of_another_type_is_hidden():
    nodes = {"accounts.csv": NODES, "payments.csv": "id,made\np,2024-01-20\nq,2024-03-01\n"}
    messages = seen(read(nodes=nodes, edges="source,target\na,p\na,q\n"), "decided", "accounts")[0]
    assert [source for source, target in messages if target == "accounts:a"] == ["payments:p"]
