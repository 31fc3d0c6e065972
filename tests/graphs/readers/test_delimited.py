import csv
import gzip
import io
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from attendant.core.errors import GraphError, GraphTooLargeError
from attendant.graphs.features.encode import number_matrix
from attendant.graphs.options import SizeLimits
from tests.graph_samples import contents, edges_of, read, read_with_warnings

NODES = "id,size,kind\nann,1.5,a\nbo,2,\ncé,3,b\n"
EDGES = "source,target,weight\nann,bo,2\nbo,cé,1\n"
SAVED_AS = {
    "tabs": lambda text: text.replace(",", "\t"),
    "semicolons": lambda text: text.replace(",", ";"),
    "pipes": lambda text: text.replace(",", "|"),
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "no last line end": str.rstrip,
    "padded": lambda text: text.replace(",", " , "),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n,,\n\n  \n"),
    "a title": lambda text: "Export of 1 May\n\n" + text,
    "a title from a spreadsheet": lambda text: "Export of 1 May,,\n" + text,
    "comments": lambda text: "# made by a script\n" + text + "# end\n",
    "a separator hint": lambda text: "sep=;\n" + text.replace(",", ";"),
    "a delimiter at each line's end": lambda text: text.replace("\n", ",\n"),
    "the header twice": lambda text: text + text.splitlines()[0],
    "a byte order mark": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "windows": lambda text: text.encode("cp1252"),
    "gzip": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
def test_a_table_reads_the_same_however_it_is_saved(save):
    assert contents(read(nodes=save(NODES), edges=save(EDGES))) == (
        ["ann", "bo", "cé"],
        {"size": ["1.5", "2", "3"], "kind": ["a", None, "b"]},
        {("ann", "bo"): 2, ("bo", "ann"): 2, ("bo", "cé"): 1, ("cé", "bo"): 1},
    )


@pytest.mark.parametrize(
    ("node_header", "edge_header"),
    [
        ("Id", "Source,Target,Weight"),
        ("person:ID(People)", ":START_ID(People),:END_ID(People),weight:float"),
        ("node_id", "start_id,end_id,WEIGHT"),
        ("~id", "~from,~to,weight"),
        ("account", "payer,payee,weight"),
        ("name", "#src,dst,weight"),
    ],
)
def test_headers_in_other_spellings(node_header, edge_header):
    graph = read(
        nodes=f"{node_header},n\na,1\nb,1\n", edges=f"{edge_header}\na,b,3\n", directed=True
    )
    assert contents(graph) == (["a", "b"], {"n": ["1", "1"]}, {("a", "b"): 3})


def test_ids_stay_as_written():
    ids = ["007", "7", "NA", "null", "1e3", "Smith, J."]
    nodes = 'id\n007\n7\nNA\nnull\n1e3\n"Smith, J."\n'
    graph = read(nodes=nodes, edges='source,target\n007,7\nNA,null\n1e3,"Smith, J."\n')
    assert graph.nodes.ids.to_pylist() == ids
    assert graph.edge_count == 3


@given(
    st.lists(
        st.text("ab7,;|\"' \né=", min_size=1).map(str.strip).filter(lambda id: id.strip(",;| \n")),
        min_size=2,
        max_size=8,
        unique=True,
    ),
    st.sampled_from(",;\t"),
)
def test_what_the_csv_module_writes_is_read_back(ids, delimiter):
    text = io.StringIO()
    pairs = list(pairwise(ids))
    csv.writer(text, delimiter=delimiter).writerows([("source", "target"), *pairs])
    assert list(edges_of(read(text.getvalue(), directed=True))) == pairs


@pytest.mark.parametrize(
    "text",
    [
        "1 2\n2 3\n",
        "1,2\n2,3",
        "# Undirected graph\n# FromNodeId\tToNodeId\n1\t2\n2\t3\n",
        "% sym unweighted\n  1   2\n\n2 \t 3  \n",
        "1 2 {}\n2 3 {'weight': 1, 'colour': 'red'}\n",
        '"from" "to"\n"1" "2"\n"2" "3"\n',
        "a b\n1 2\n2 3\n",
    ],
)
def test_bare_edge_lists(text):
    assert edges_of(read(text)) == dict.fromkeys(
        [("1", "2"), ("2", "1"), ("2", "3"), ("3", "2")], 1
    )


def test_a_hashtag_is_no_comment():
    assert read("#python,#java\n#java,#go\n").nodes.ids.to_pylist() == ["#python", "#java", "#go"]


def test_a_guess_about_the_header_gives_a_warning():
    graph, codes = read_with_warnings("ann,bo\ncy,di\n")
    assert (graph.edge_count, codes) == (2, ["assumed_header"])
    assert read("ann,bo\ncy,di\n", header=True).edge_count == 1


def test_a_row_of_totals_and_a_missing_weight_give_warnings():
    codes = read_with_warnings(nodes=NODES + "Total,6.5,\n", edges=EDGES + "ann,cé,\n")[1]
    assert codes == ["missing_weights", "suspect_node"]


def test_columns_without_a_header_have_their_positions():
    graph = read(
        nodes="a,1,x\nb,2,y\n",
        edges="7,b,a\n",
        source_column="-1",
        target_column="1",
        directed=True,
    )
    assert contents(graph) == (["a", "b"], {"1": ["1", "2"], "2": ["x", "y"]}, {("a", "b"): 7})


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        ("1,5|1.234,25|-3", [1.5, 1234.25, -3]),
        ("1.5|1,234.25|−3", [1.5, 1234.25, -3]),
        ("１．５|(2.25)|3-", [1.5, -2.25, -3]),
        ("$1.50|1 234.25|50%", [1.5, 1234.25, 0.5]),
    ],
)
def test_numbers_as_people_write_them(cells, values):
    rows = "".join(f"n{index};{cell}\n" for index, cell in enumerate(cells.split("|")))
    nodes = read(nodes=f"id;amount\n{rows}", edges="source;target\n").nodes
    assert number_matrix(nodes, ["amount"])[:, 0].tolist() == values


def test_repeats_are_summed_and_both_ways_count_once():
    text = "source,target,weight\na,b,1\na,b,2\nb,c,4\nc,b,4\nc,c,5\n"
    graph, codes = read_with_warnings(text)
    assert edges_of(graph) == {
        ("a", "b"): 3,
        ("b", "a"): 3,
        ("b", "c"): 4,
        ("c", "b"): 4,
        ("c", "c"): 5,
    }
    assert (graph.edge_count, codes) == (3, ["repeated_edges"])
    assert read(text, directed=True).edge_count == 4


def test_direction_is_the_field_then_the_file_then_false():
    mixed = "Source,Target,Type\na,b,Directed\nb,c,Undirected\n"
    assert set(edges_of(read(mixed))) == {("a", "b"), ("b", "c"), ("c", "b")}
    assert not read(mixed, directed=False).directed
    assert read("# Directed graph: web.txt\n1 2\n").directed
    assert not read("1 2\n").directed


def test_identical_node_rows_merge_and_others_need_an_option():
    assert read_with_warnings(nodes=NODES + "bo,2,\n", edges=EDGES)[1] == ["repeated_nodes"]
    with pytest.raises(GraphError, match=r"row 5 .* 'bo' of row 3 .*on_duplicate=first"):
        read(nodes=NODES + "bo,9,\n", edges=EDGES)
    kept = read(nodes=NODES + "bo,9,\n", edges=EDGES, on_duplicate="first")
    assert contents(kept) == contents(read(nodes=NODES, edges=EDGES))


def test_an_edge_to_an_unknown_node_needs_an_option():
    edges = EDGES + "\nbo,dan,1\n"
    with pytest.raises(GraphError, match=r"row 5 .* 'dan'.*on_missing_node=add"):
        read(nodes=NODES, edges=edges)
    graph = read(nodes=NODES, edges=edges, on_missing_node="add")
    assert (graph.nodes.id_of(3), graph.nodes.table["size"][3].as_py()) == ("dan", None)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no rows"),
        ('"",""', "no rows"),
        ('{"nodes": ["a"], "relationships": [["a", "a"]]}', "list 'relationships'"),
        ("source,target\n", "no nodes"),
        ("source,target\na,b\nc,d,e\nf,g\n", "3 cells in row 3"),
        ("1 2\n3\n4 5\n", "1 cells in row 2"),
        ("source,target\na,\n", "row 2 .* no target"),
        ('source,target\na,"b\nc,d\n', "quote on line 2"),
        ("source,target,weight\na,b,heavy\n", "row 2 .* 'heavy'"),
        ("source,target,weight\na,b,-1\n", "weight_column=none"),
        ("source,target,target\na,b,c\n", "2 columns named 'target'"),
        ("id,label,kind\n1,a,b\n", "set source_column"),
        (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "not a graph"),
        (gzip.compress(b"1 2\n" * 99)[:-9], "damaged gzip"),
    ],
)
def test_a_fault_is_named(content, message):
    with pytest.raises(GraphError, match=message):
        read(content)


def test_an_edge_may_not_join_two_graphs():
    with pytest.raises(GraphError, match="different graphs"):
        read(nodes="id,g\na,1\nb,2\n", edges="source,target\na,b\n", graph_column="g")


@pytest.mark.parametrize("limit", ["upload_bytes", "graph_nodes", "graph_edges"])
def test_limits_count_what_is_unpacked(limit):
    packed = gzip.compress("".join(f"{node} {node + 1}\n" for node in range(2000)).encode())
    with pytest.raises(GraphTooLargeError, match=limit):
        read(packed, limits=SizeLimits(**{limit: 1999}))


@pytest.mark.parametrize(
    ("text", "edges", "codes"),
    [
        ("WA,OR\nWA,ID\nOR,NV\n", "WA>OR/WA>ID/OR>NV", []),
        ("root,1\n1,2\n", "root>1/1>2", []),
        ("1,X\n1,2\n2,3\n", "1>X/1>2/2>3", []),
        ("a b\n1 2\n", "1>2", ["assumed_header"]),
        ("from,to,start,end\na,b,1990,1999\n", "a>b", []),
        ("to_user,from_user\n1,2\n", "2>1", []),
        ("source,target\na,b\n# added later, by Bo\n", "a>b", ["skipped_comment"]),
    ],
)
def test_tables_that_look_like_something_else(text, edges, codes):
    graph, warned = read_with_warnings(text, directed=True)
    assert ({f"{a}>{b}" for a, b in edges_of(graph)}, warned) == (set(edges.split("/")), codes)


@pytest.mark.parametrize(
    ("text", "edges", "codes"),
    [
        ('"a", "b, c"\n"b, c" , "a"\n', "a>b, c/b, c>a", []),
        ("1 2 0,5\n2 3 1,5\n", "1>2/2>3", ["assumed_weights"]),
        ("a|1,b|2\nb|2,c|3\n", "a|1>b|2/b|2>c|3", ["assumed_delimiter"]),
        ("Export of 1 May\n\nsource,target\na,b\nb,c\n", "a>b/b>c", ["skipped_title"]),
    ],
    ids=["padded quotes", "decimal commas", "two that fit", "a title"],
)
def test_delimiters_that_library_sniffers_get_wrong(text, edges, codes):
    graph, warned = read_with_warnings(text, directed=True)
    assert ({f"{a}>{b}" for a, b in edges_of(graph)}, warned) == (set(edges.split("/")), codes)


def test_a_header_may_be_meant_for_the_nodes_alone():
    nodes = "city,state\nSeattle,WA\nBoise,ID\n"
    graph = read(nodes=nodes, edges="Seattle,Boise\n", header=True)
    assert (graph.nodes.table.to_pydict(), graph.edge_count) == ({"state": ["WA", "ID"]}, 1)


def test_a_stray_quote_swallows_no_rows():
    with pytest.raises(GraphError, match="quote on line 2"):
        read(nodes='id\ttitle\n1\t"Open\n2\tx\n3\tdisk 5" wide\n', edges="source,target\n")


def test_long_runs_of_white_space_are_read():
    """A pattern that backtracks would take hours here."""
    assert read("a b\nb" + " " * 10**6 + "c\n").edge_count == 2
    assert read("graph [" + "\n" * 300_000 + "node [ id 1 ] ]").nodes.id_of(0) == "1"
