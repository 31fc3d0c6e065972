"""Workbooks, Pajek, SIF, adjacency matrices, APOC's exports and SMILES."""

import io
import json
import sys
from datetime import datetime

import networkx as nx
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.sparse

from attendant.core.errors import GraphError
from tests.graph_samples import contents, edges_of, read, read_with_warnings

NODES = [
    ["id", "age", "joined"],
    [7, 31.5, datetime(2021, 3, 4)],
    ["007", None, datetime(2022, 1, 1)],
]
EDGES = [["source", "target", "weight"], [7, "007", 2]]


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(stream := io.BytesIO())
    return stream.getvalue()


def test_a_workbook_is_read_as_its_tables_are():
    whole = read(workbook(People=NODES, Links=EDGES))
    assert edges_of(whole) == {("7", "007"): 2, ("007", "7"): 2}
    assert [column.type for column in whole.nodes.columns] == ["number", "date"]
    titled = [["Staff, March"], [], *([None, *row] for row in NODES)]
    apart = read(nodes=workbook(Sheet1=titled), edges=workbook(Sheet1=EDGES))
    assert contents(apart) == contents(whole)
    noted, codes = read_with_warnings(workbook(About=[["Made in March"]], Sheet1=EDGES))
    assert (edges_of(noted), codes) == (edges_of(whole), ["skipped_sheet"])


@pytest.mark.parametrize(
    "content", [workbook(Sheet=EDGES)[:-200], workbook(Sheet=[])], ids=["cut", "empty"]
)
def test_a_workbook_without_a_table_is_refused(content):
    with pytest.raises(GraphError, match=r"damaged|no rows"):
        read(content)


def test_pajek_as_networkx_writes_it():
    network = nx.les_miserables_graph()
    graph = read("\n".join(nx.generate_pajek(network)))
    expected = {(a, b): w for a, b, w in network.to_directed().edges(data="weight")}
    assert (graph.directed, edges_of(graph)) == (False, expected)


@pytest.mark.parametrize(
    ("sections", "arrows"),
    [("*Arcslist\n1 2 3", "ab ac"), ("*Edges\n1 2\n*Arcs\n2 3", "ab ba bc")],
)
def test_pajek_files_that_networkx_misreads(sections, arrows):
    text = f'*Vertices 3\n1 "a"\n2 "b"\n3 "c"\n{sections}\n'
    assert sorted(map("".join, edges_of(read(text)))) == arrows.split()
    theirs = nx.parse_pajek(text).to_directed().edges()
    assert sorted(map("".join, theirs)) != arrows.split()


def test_a_pajek_vertex_out_of_range_is_named():
    with pytest.raises(GraphError, match="line 3"):
        read("*Vertices 2\n*Edges\n1 5\n")


@pytest.mark.parametrize("space", [" ", "\t"])
def test_sif_has_several_targets_on_a_line_and_lone_nodes(space):
    graph = read({"net.sif": "a pp b c\nb pd c\nd\n".replace(" ", space)}, directed=True)
    assert (len(graph.nodes), sorted(map("".join, edges_of(graph)))) == (4, ["ab", "ac", "bc"])
    assert graph.edge_tables[0].table["edges.interaction"].to_pylist() == ["pp", "pp", "pd"]


def test_an_adjacency_matrix_runs_from_row_to_column():
    matrix = np.zeros((5, 5))
    matrix[0, 1], matrix[3, 2] = 2, 1
    frame = pd.DataFrame(matrix, list("abcde"), list("abcde"))
    with pytest.raises(GraphError, match=r"adjacency matrix.* differ in 'e', 'total'"):
        read(frame.rename({"e": "total"}).to_csv())
    shouted = frame.rename(columns=str.upper).to_csv(lineterminator=",\n")
    for labelled in (
        frame.to_csv(),
        frame.iloc[::-1].to_csv(sep=";", decimal=","),
        shouted,
        frame.to_csv(index=False),
    ):
        assert edges_of(read(labelled)) == {("a", "b"): 2, ("d", "c"): 1}
    scipy.sparse.save_npz(stream := io.BytesIO(), scipy.sparse.csr_matrix(matrix))
    for numbered in (frame.to_csv(index=False, header=False), stream.getvalue()):
        graph = read(numbered)
        assert (len(graph.nodes), edges_of(graph)) == (5, {("0", "1"): 2, ("3", "2"): 1})


APOC_CSV = """\
"_id","_labels","born","title","_start","_end","_type","stars"
"0",":Person","1964","",,,,
"1",":Movie","","Heat",,,,
,,,,"0","1","RATED","5"
"""
APOC_LINES = [
    {"type": "node", "id": "0", "labels": ["Person"], "properties": {"born": 1964}},
    {"type": "node", "id": "1", "labels": ["Movie"], "properties": {"title": "Heat"}},
    {"type": "relationship", "id": "0", "label": "RATED", "properties": {"stars": 5}}
    | {"start": {"id": "0"}, "end": {"id": "1"}},
]


@pytest.mark.parametrize("text", [APOC_CSV, "\n".join(map(json.dumps, APOC_LINES))])
def test_apocs_labels_become_types(text):
    graph = read(text)
    assert edges_of(graph) == {("Person:0", "Movie:1"): 1}
    assert sorted(graph.column_names) == ["Movie.title", "Person.born", "RATED.stars", "type"]


def test_molecules_are_a_batch_of_atoms_and_an_invalid_one_is_reported():
    graph, codes = read_with_warnings(
        "name,SMILES,toxic\nethanol,CCO,0\nodd,C1C(,1\nbenzene,c1ccccc1,1\n"
    )
    assert graph.graph_membership()[0].to_pylist() == ["ethanol", "benzene"]
    assert (len(graph.nodes), graph.edge_count, codes) == (9, 8, ["invalid_smiles"])


def test_without_rdkit_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "rdkit", None)
    with pytest.raises(GraphError, match=r"attendant\[molecules\]"):
        read("smiles,y\nCCO,1\n")
