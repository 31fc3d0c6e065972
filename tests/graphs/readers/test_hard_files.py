"""Files as other programs write them, each of which looks like something else."""

import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from attendant.core.errors import GraphError
from attendant.graphs.features.encode import number_matrix
from tests.graph_samples import contents, edges_of, read, read_with_warnings

GRAPHML = (
    '<graphml><graph><node id="é"/><node id="b"/><edge source="é" target="b"/></graph></graphml>'
)
GEXF = GRAPHML.replace("graphml", "gexf")
GML = 'graph [ node [ id "é" ] node [ id "b" ] edge [ source "é" target "b" ] ]'
JSON = '{"edges": [["é", "b"]]}'


def arrows(*args, **options):
    return " ".join(sorted(f"{a}>{b}" for a, b in edges_of(read(*args, directed=True, **options))))


@pytest.mark.parametrize(
    "text",
    [
        '<?xml version="1.0"?>\n' + "<!-- a licence -->\n" * 450 + GRAPHML,
        f"<!-- {'no <gexf > here ' * 10_000} -->{GRAPHML}",
        f"<!-- not <graphml> -->{' ' * 100_000}{GEXF}",
        f'\n\n<?xml version="1.0"?>{GRAPHML}',
        "# a licence\n" * 700 + GML,
        f'Creator "{"x" * 8000}"\nVersion 1\n{GML}',
        "\n" * 100_000 + JSON,
        "# a licence\n" * 700 + "é b\n",
    ],
    ids=range(8),
)
def test_a_graph_may_begin_late(text):
    assert arrows(text) == "é>b"


@pytest.mark.parametrize("number", ["5e-04", "1e-05", "2E+3", "3e2", "1.5e-3", ".5e1", "2.", "+7"])
def test_gml_numbers_in_any_notation(number):
    graph = read(
        f"graph [ node [ id 1 size {number} ] edge [ source 1 target 1 weight {number} ] ]"
    )
    assert graph.nodes.table.to_pydict() == {"size": [float(number)]}
    assert edges_of(graph) == {("1", "1"): pytest.approx(float(number))}


@pytest.mark.parametrize("gap", ["NaN", "nan", "NAN", "-nan", "NA"])
def test_gml_gaps(gap):
    nodes = read(f"graph [ node [ id 1 age {gap} ] node [ id 2 age 30 ] ]").nodes
    np.testing.assert_equal(number_matrix(nodes, ["age"])[:, 0], [np.nan, 30])


def test_gml_strings_and_comments_are_not_taken_for_syntax():
    text = (
        'graph [ directed true\n# a 5" disk\nnode [ id 1 label "size 5e-04 #1"\n]\n'
        'node [ id 2 label "two\n\nlines" born 2021-03-01 ]\nnode [ id 3 label NaN ] ]'
    )
    assert read(text).directed
    assert read(text).nodes.table.to_pydict() == {
        "label": ["size 5e-04 #1", "two  lines", "NaN"],
        "born": [None, "2021-03-01", None],
    }


@pytest.mark.parametrize(
    "text",
    [
        ",buyer,seller\n0,a,b\n1,b,c\n",
        '"","buyer","seller"\n"1","a","b"\n"2","b","c"\n',
        "Unnamed: 0,buyer,seller\n7,a,b\n3,b,c\n",
        "index;buyer;seller;weight\n0;a;b;1\n1;b;c;1\n",
        pd.DataFrame([["a", "b"], ["b", "c"]]).to_csv(),
        "0,a,b\n1,b,c\n",
        "a\tbinds\tb\nb\tblocks\tc\n",
        "a pp b 0.5\nb pp c 0.5\n",
        "a,0.5,b\nb,2,c\n",
        "a,b,friend\nb,c,foe\n",
        "subject,predicate,object\na,binds,b\nb,binds,c\n",
        "gene1,effect,gene2\na,binds,b\nb,binds,c\n",
        "node_id\tnode_id\na\tb\nb\tc\n",
        "protein,protein,weight\na,b,1\nb,c,1\n",
        "Friends,2024\nsource,target\na,b\nb,c\n",
        "Exported:,2024-05-01\nuser1,user2\na,b\nb,c\n",
        "Our sales,by hand\nbuyer,seller,weight\na,b,1\nb,c,2\n",
        "Sales,2024,\nAuthor:,Ann,\nbuyer,seller,weight\na,b,1\nb,c,2\n",
    ],
)
def test_the_ends_are_found_among_other_columns_and_below_titles(text):
    assert arrows(text) == "a>b b>c"
    assert arrows(nodes="id\na\nb\nc\n", edges=text) == "a>b b>c"


@pytest.mark.parametrize(
    ("text", "edges"),
    [
        (",buyer,seller\n0,a,b\n", "a>b"),
        ("node_id\tnode_id\n1\t2\n", "1>2"),
        ("Sales,final\nbuyer,seller\n1,2\n2,3\n", "1>2 2>3"),
        ("a,a\na,b\n", "a>a a>b"),
        ("ann,tea,buys\nbo,jam,buys\n", "ann>tea bo>jam"),
        ("ann,tea,2024-01-01\nbo,tea,2024-01-02\n", "ann>tea bo>tea"),
        ("Apollo 11,Moon 1969\nann,bo\ncy,di\n", "Apollo 11>Moon 1969 ann>bo cy>di"),
    ],
)
def test_short_lists_and_rows_that_are_no_titles(text, edges):
    assert arrows(text) == edges


@pytest.mark.parametrize("text", ["a\tbinds\tb", "a,buys,tea\nb,buys,jam", "1 pp 2\n2 pp 3"])
def test_a_triple_that_does_not_tell_its_target_needs_the_option(text):
    with pytest.raises(GraphError, match="target_column=2"):
        read(text)
    assert arrows(text, target_column="2").split()[0] in ("a>b", "a>tea", "1>2")


@pytest.mark.parametrize(
    "top",
    ["Members,2024\nid,size", "Our members,final\nid,size", "Members,1 May 2024\nuser,size"],
)
def test_a_title_of_two_cells_above_nodes(top):
    graph, codes = read_with_warnings(nodes=f"{top}\na,1\nb,2\n", edges="source,target\na,b\n")
    assert (contents(graph)[:2], codes) == ((["a", "b"], {"size": ["1", "2"]}), ["skipped_title"])


@pytest.mark.parametrize(
    "nodes",
    [
        "user,size\na,unknown\nb,2\n",
        "User name,Size in 2024\na,NA\nb,2\n",
        "User name,Size in 2024\na,unknown\nb,2\n",
        "code,name\nID,Idaho\na,A\nb,B\n",
        ",user,size\n0,a,1\n1,b,2\n",
        ",kind\na,x\nb,y\n",
    ],
)
def test_a_header_of_nodes_is_no_title(nodes):
    graph = read(nodes=nodes, edges="source,target\na,b\n")
    assert len(graph.nodes) == nodes.count("\n") - 1


def picture(kind):
    Image.new("RGB", (8, 8)).save(stream := io.BytesIO(), kind)
    return stream.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        *map(picture, ["PNG", "PDF", "JPEG", "GIF"]),
        b"%PDF-1.4\n1 0 obj\n2 0 obj\n",
        b"<!DOCTYPE html><p>a b<br>",
        b'<?xml version="1.0"?><svg/>',
        b"digraph G {\na -> b\n}\n",
        np.random.default_rng(0).bytes(5000),
    ],
    ids=range(9),
)
def test_another_kind_of_file_is_no_graph(content):
    with pytest.raises(GraphError, match=r"not a graph .*CSV.*GraphML"):
        read(content)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
@pytest.mark.parametrize(
    "text", [f'<?xml version="1.0" encoding="UTF-8"?>{GRAPHML}', GEXF, GML, JSON, "from,to\né,b\n"]
)
def test_every_format_in_every_usual_encoding(text, encoding):
    graph, codes = read_with_warnings(text.encode(encoding), directed=True)
    assert (list(edges_of(graph)), codes) == (
        [("é", "b")],
        ["assumed_encoding"] * ("cp" in encoding),
    )


@pytest.mark.parametrize(("name", "encoding"), [("Łódź", "iso-8859-2"), ("東京", "Shift_JIS")])
def test_an_encoding_that_is_declared_or_given(name, encoding):
    text = f'<?xml version="1.0" encoding="{encoding}"?>{GRAPHML}'.replace("é", name)
    assert arrows(text.encode(encoding)) == arrows(text.encode()) == f"{name}>b"
    assert arrows(f"{name},b".encode(encoding), encoding=encoding) == f"{name}>b"


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
def test_a_large_table_whose_first_accent_is_last(encoding):
    graph = read(("ann,bo\n" * 200_000 + "bo,café").encode(encoding))
    assert graph.nodes.ids.to_pylist() == ["ann", "bo", "café"]


def test_a_first_row_that_lacks_a_cell_is_no_header():
    for text in ("\t2\n2\t3\n", ",b\nb,c\n", ",2,5\n2,3,5\n"):
        with pytest.raises(GraphError, match=r"row 1 .* no source"):
            read(text)


@pytest.mark.parametrize("times", [(1082040961, 1082155839), (1700000000000, 1700000000001)])
def test_times_in_the_third_column_are_no_weights(times):
    graph, codes = read_with_warnings("1 2 {}\n2 3 {}\n".format(*times))
    assert (set(edges_of(graph).values()), codes) == ({1}, [])


def test_whole_ids_that_pandas_writes_with_a_point():
    assert arrows(pd.DataFrame({"from": [1, 2], "to": [2.0, 30.0]}).to_csv()) == "1>2 2>30"
    assert arrows("from,to\n1,1.0\n1.0,1.1\n") == "1.0>1.1 1>1.0"


def test_ids_in_a_later_column():
    graph = read(nodes="size,kind,user\n1,x,a\n2,x,b\n", edges="source,target\na,b\n")
    assert contents(graph)[:2] == (["a", "b"], {"size": ["1", "2"], "kind": ["x", "x"]})


def test_row_numbers_are_no_unused_column():
    assert read_with_warnings(",buyer,seller\n0,a,b\n")[1] == []
