import contextlib
import gzip
import io
import json
import pickle
import shutil

import networkx as nx
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
from torch_geometric.datasets import Planetoid

from attendant.core.errors import GraphError, GraphTooLargeError
from attendant.graphs.features.encode import vector_matrix
from attendant.graphs.options import ReadOptions, SizeLimits
from attendant.graphs.readers.local import read_paths
from attendant.graphs.saved import open_graph, save_graph
from tests.graph_samples import contents, edges_of, random_arrays, read


def written(write, *args, **options):
    write(*args[:1], stream := io.BytesIO(), *args[1:], **options)
    return stream.getvalue()


def npz(**arrays):
    np.savez_compressed(stream := io.BytesIO(), **arrays)
    return stream.getvalue()


def network(kind=nx.DiGraph):
    graph = kind()
    graph.add_nodes_from([("007", {"kind": "a"}), ("Łódź & <co>", {"kind": "b"}), ("alone", {})])
    graph.add_edge("007", "Łódź & <co>", weight=2.5)
    return graph


WRITERS = {
    "graphml": lambda graph: written(nx.write_graphml, graph),
    "gexf": lambda graph: written(nx.write_gexf, graph),
    "gml": lambda graph: written(nx.write_gml, graph),
    "json": lambda graph: json.dumps(nx.node_link_data(graph, edges="edges")).encode(),
    "links": lambda graph: json.dumps(nx.node_link_data(graph, edges="links")).encode(),
}
SAMPLES = {name: write(network()) for name, write in WRITERS.items()} | {
    "npz": random_arrays(9).npz(),
    "parquet": written(pq.write_table, pa.table({"source": ["a", "b"], "target": ["b", "c"]})),
    "mtx": b"%%MatrixMarket matrix coordinate real general\n3 3 2\n1 2 2.5\n3 1 1\n",
    "csv": b'source,target,weight\n"a b",c,1.5\nc,d,2\n',
}


@pytest.mark.parametrize("kind", [nx.Graph, nx.DiGraph])
@pytest.mark.parametrize("name", WRITERS)
def test_what_networkx_writes(name, kind):
    original = network(kind)
    graph = read(WRITERS[name](original), id_column="label" if name == "gml" else None)
    assert graph.nodes.ids.to_pylist() == list(original)
    assert graph.nodes.table["kind"].to_pylist() == ["a", "b", None]
    assert graph.directed == original.is_directed()
    assert edges_of(graph) == nx.get_edge_attributes(original.to_directed(), "weight")


@pytest.mark.parametrize("name", WRITERS)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_graph_that_an_editor_saved_again(name, encoding):
    again = SAMPLES[name].decode().replace("\n", "\r\n").encode(encoding)
    assert contents(read(again)) == contents(read(SAMPLES[name]))


def test_gml_may_repeat_an_edge():
    edge = "edge [ source 1 target 2 ] "
    assert edges_of(read(f"graph [ node [ id 1 ] node [ id 2 ] {edge * 2}]"))["1", "2"] == 2


def test_d3_links_count_positions():
    graph = read(
        '{"nodes": [{"name": "a"}, {"name": "b"}], "links": [{"source": 1, "target": 0}]}',
        directed=True,
    )
    assert edges_of(graph) == {("b", "a"): 1}


def test_an_id_in_another_spelling_is_no_position():
    text = '{"nodes": [{"Id": 1}, {"Id": 2}, {"Id": 3}], "edges": [[1, 2]], "directed": true}'
    assert edges_of(read(text)) == {("1", "2"): 1}


def test_gml_on_one_line():
    assert read('Creator "x" graph [ name "y" directed 1 node [ id 1 ] ]').directed
    assert not read('graph [ comment "directed 1" node [ id 1 ] ]').directed


def test_large_whole_numbers_in_lists_stay_exact():
    nodes = written(pq.write_table, pa.table({"id": [1], "tags": [[20240105]]}))
    for graph in (
        read('{"nodes": [{"id": 1, "tags": [20240105]}]}'),
        read(nodes=nodes, edges="1,1"),
    ):
        assert graph.nodes.table["tags"].to_pylist() == [["20240105"]]


def test_matrix_market_counts_from_one():
    assert edges_of(read(SAMPLES["mtx"])) == {("1", "2"): 2.5, ("3", "1"): 1}
    scipy.io.mmwrite(stream := io.BytesIO(), scipy.sparse.coo_array([[0, 3], [3, 0]]))
    assert (read(stream.getvalue()).directed, read(stream.getvalue()).edge_count) == (False, 1)


def test_npz_has_features_labels_weights_and_masks():
    x, mask = np.arange(6.0).reshape(3, 2), np.array([True, False, False])
    content = npz(x=x, edge_index=[[0], [2]], y=[1, -1, 0], edge_weight=[0.5], train_mask=mask)
    assert contents(read(content, directed=True)) == (
        ["0", "1", "2"],
        {"x": x.tolist(), "y": [1, None, 0], "split": ["train", None, None]},
        {("0", "2"): 0.5},
    )


def test_parquet_keeps_its_types_and_a_saved_graph_is_the_same(tmp_path):
    columns = {"v": [[1.0, 2.0], None], "tags": [["a"], ["a", "b"]], "n": [1.5, None]}
    nodes = written(pq.write_table, pa.table({"id": [10, 2]} | columns))
    graph = read(nodes=nodes, edges="2,10\n", directed=True)
    assert contents(graph) == (["10", "2"], columns, {("2", "10"): 1})
    save_graph(graph, tmp_path)
    assert contents(open_graph(tmp_path)) == contents(graph)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_nothing_is_unpickled(tmp_path):
    trap = Trap(tmp_path / "sprung")
    with pytest.raises(GraphError, match="pickled"):
        read(npz(edge_index=[[0], [1]], x=np.array([trap, trap])))
    for ending in ("allx", "y"):
        (tmp_path / f"ind.own.{ending}").write_bytes(pickle.dumps(trap))
    with pytest.raises(GraphError, match="not loaded"):
        read_paths([tmp_path], ReadOptions())
    assert not trap.path.exists()


@pytest.mark.parametrize("root", ["graphml", "gexf"])
@pytest.mark.parametrize("entity", ['a "aaaa"', 'a SYSTEM "missing.txt"', '% a "aaaa"'])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_xml_entities_are_refused(root, entity, encoding):
    text = f'<!DOCTYPE x [<!ENTITY {entity}>]><{root}><graph><node id="&a;"/></graph></{root}>'
    with pytest.raises(GraphError, match="entities"):
        read(text.encode(encoding))


@pytest.mark.parametrize(
    "content",
    [
        npz(edge_index=np.zeros((2, 10**6), int)),
        npz(edge_index=[[0], [10**12]]),
        written(pq.write_table, pa.table({"source": [0] * 10**6, "target": [0] * 10**6})),
        b"%%MatrixMarket matrix coordinate pattern general\n99999999999 99999999999 1\n1 2\n",
        json.dumps({"nodes": [{"id": n, f"k{n}": 1} for n in range(3000)]}),
    ],
    ids=["npz", "npz id", "parquet", "mtx", "json"],
)
def test_a_small_file_cannot_take_much_memory(content):
    with pytest.raises(GraphTooLargeError):
        read(content, limits=SizeLimits(upload_bytes=10**6))


@pytest.mark.parametrize("name", SAMPLES)
def test_a_damaged_file_is_read_or_refused(name):
    rng, content = np.random.default_rng(0), SAMPLES[name]
    refused = 0
    for trial in range(150):
        damaged = bytearray(content)
        place = rng.integers(len(content))
        damaged[place : None if trial % 5 == 0 else place + 1] = rng.bytes(1) if trial % 2 else b""
        with contextlib.suppress(GraphError, GraphTooLargeError):
            nodes = read(bytes(damaged)).nodes
            assert [column.name for column in nodes.columns] == nodes.names
            continue
        refused += 1
    assert refused > 10


@pytest.mark.parametrize(
    ("paths", "nodes", "edges"),
    [
        ("graphs/political-books.graphml", 105, 441),
        ("graphs/quakers.graphml", 96, 162),
        ("graphs/karate.gml", 34, 78),
        ("graphs/football.gml", 115, 613),
        ("graphs/polbooks.gml", 105, 441),
        ("graphs/celegans.gexf", 306, 2148),
        ("graphs/miserables.gexf", 77, 254),
        ("graphs/as20graph.txt", 6474, 13895),
        ("graphs/chesapeake.mtx", 39, 170),
        ("graphs/gephi-marsden/nodes.csv graphs/gephi-marsden/edges.csv", 269, 2174),
        ("graphs/gephi-political-books/nodes.csv graphs/gephi-political-books/edges.csv", 105, 441),
        ("graphs/neo4j-admin-aging-terms/relationships.csv", 399, 2157),
        ("graphs/miserables.links.json", 77, 254),
        ("graphs/germany50.edges.json", 50, 88),
        ("linqs-cora", 2708, 5278),
        ("planetoid/CiteSeer", 3327, 4552),
        ("tu/MUTAG", 3371, 3721),
        ("tu/PROTEINS/raw", 43471, 81044),
    ],
)
def test_public_graphs(data, paths, nodes, edges):
    graph = read_paths([data / path for path in paths.split()], ReadOptions()).graph
    assert (len(graph.nodes), graph.edge_count) == (nodes, edges)


def test_the_graph_with_repeated_ids(data):
    paths = [
        data / "graphs/neo4j-greek-mythology" / name for name in ("nodes.csv", "relationships.csv")
    ]
    with pytest.raises(GraphError, match=r"row \d+ .* repeats the id .*on_duplicate"):
        read_paths(paths, ReadOptions())
    graph = read_paths(paths, ReadOptions(on_duplicate="first", directed=True)).graph
    assert (len(graph.nodes), graph.edge_count) == (529, 1341)


@pytest.mark.filterwarnings("ignore")
def test_gzipped_planetoid_equals_pytorch_geometrics(data, tmp_path):
    raw = shutil.copytree(data / "planetoid/CiteSeer/raw", tmp_path / "CiteSeer/raw")
    theirs = Planetoid(tmp_path, "CiteSeer")[0]
    for file in raw.iterdir():
        (tmp_path / f"{file.name}.gz").write_bytes(gzip.compress(file.read_bytes(), 1))
    nodes = read_paths([tmp_path], ReadOptions()).graph.nodes
    assert (vector_matrix(nodes, "x") == theirs.x.numpy()).all()
    assert nodes.table["y"].fill_null(0).to_pylist() == theirs.y.tolist()
    for part in ("train", "val", "test"):
        assert [cell == part for cell in nodes.table["split"].to_pylist()] == theirs[
            f"{part}_mask"
        ].tolist()
