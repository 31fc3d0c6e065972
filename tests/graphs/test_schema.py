"""Which types a graph's tables get, and that ids of different types are never fused."""

import json

import pytest

from attendant.core.errors import GraphError
from attendant.graphs.saved import open_graph, save_graph
from tests.graph_samples import contents, edges_of, read, read_with_warnings

USERS, FILMS = "id,age\n1,30\n2,40\n", "id,genre\n1,drama\n2,crime\n"


def typed_json(edge, film=1):
    return json.dumps(
        {"nodes": [{"id": 1, "type": "user"}, {"id": film, "type": "film"}], "edges": [edge]}
    )


@pytest.mark.parametrize(
    ("files", "edge"),
    [
        ({"file": "userId,movieId,rating\n1,1,5\n"}, ("user:1", "movie:1")),
        ({"file": "userId,Id,rating\n1,1,5\n1,1,4\n"}, ("user:1", "item:1")),
        ({"file": ":START_ID(User),:END_ID(Post),:TYPE\n1,1,WROTE\n"}, ("User:1", "Post:1")),
        ({"file": "source,target\n1,1\n", "source_type": "a", "target_type": "b"}, ("a:1", "b:1")),
        (
            {"nodes": {"users.csv": USERS, "films.csv": FILMS}, "edges": "user_id,film_id\n1,2\n"},
            ("users:1", "films:2"),
        ),
        ({"nodes": {"films.csv": FILMS}, "edges": "user_id,film_id\n1,2\n"}, ("user:1", "films:2")),
        (
            {"nodes": {"films.csv": FILMS}, "edges": "user_id,film_id\n1,2.0\n"},
            ("user:1", "films:2"),
        ),
        ({"nodes": USERS, "edges": "source,target\n1.0,2.0\n"}, ("1", "2")),
        (
            {
                "nodes": {"users.csv": USERS, "films.csv": FILMS},
                "edges": "store_id,user_id,film_id\n7,1,2\n7,1,2\n",
            },
            ("users:1", "films:2"),
        ),
        (
            {"nodes": "user_id,age\n1,30\n2,40\n", "edges": "user_id,film_id\n1,2\n"},
            ("nodes:1", "film:2"),
        ),
        ({"nodes": USERS, "edges": {"net.sif": "1 knows 2\n"}}, ("1", "2")),
        ({"file": typed_json({"user_id": 1, "film_id": 1})}, ("user:1", "film:1")),
        (
            {"file": typed_json({"source": 1, "target": 2, "edge_type": "saw"}, 2)},
            ("user:1", "film:2"),
        ),
        ({"file": typed_json({"source": 1, "target": 2}, 2)}, ("1", "2")),
        ({"file": "from_user,to_user\n1,2\n"}, ("1", "2")),
        ({"file": "user,movie\n1,2\n", "source_type": "x", "target_type": "x"}, ("1", "2")),
    ],
)
def test_the_ends_get_their_types(files, edge):
    assert list(edges_of(read(**files, directed=True))) == [edge]


def test_konects_bipartite_files_have_two_id_spaces():
    graph = read("% bip unweighted\n1 1\n1 2\n2 1\n")
    assert (len(graph.nodes), graph.edge_count, len(graph.schema.node_types)) == (4, 3, 2)


def test_ends_that_either_table_could_hold_have_to_be_settled():
    nodes = {"users.csv": USERS, "films.csv": FILMS}
    with pytest.raises(GraphError, match="source_type"):
        read(nodes=nodes, edges="source,target\n1,2\n")
    graph = read(nodes=nodes, edges="source,target\n1,2\n", source_type="user", target_type="Films")
    assert ("users:1", "films:2") in edges_of(graph)


def test_ends_that_may_be_two_kinds_are_not_fused_silently():
    assert "shared_ids" in read_with_warnings("gene,pathway\n1,2\n2,3\n")[1]


def test_repeated_edges_keep_their_rows_also_once_stored(tmp_path):
    edges = {
        "rated.csv": "user_id,film_id,stars\n1,2,5\n1,2,3\n",
        "follows.csv": "from_user,to_user\n1,2\n",
    }
    graph = read(nodes={"users.csv": USERS, "films.csv": FILMS}, edges=edges)
    save_graph(graph, tmp_path)
    opened = open_graph(tmp_path)
    assert (contents(opened), opened.schema) == (contents(graph), graph.schema)
    follows, rated = opened.edge_tables
    assert (len(follows), rated.table["rated.stars"].to_pylist()) == (1, ["5", "3"])
    assert opened.schema.linked_types("users") == ["users", "films"]
