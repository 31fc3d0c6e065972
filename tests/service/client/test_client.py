"""The client: its retries against a mock, and the rest against real servers."""

import inspect
import io
import subprocess
import sys
import time
from email.utils import formatdate
from typing import get_type_hints

import httpx
import networkx as nx
import pandas as pd
import pytest
import torch

from attendant.core import errors
from attendant.export.images import sample_images
from attendant.graphs.options import ReadOptions
from attendant.models.training.gcn.options import FitOptions
from attendant.service.api.errors import KINDS
from attendant.service.client import Client, options, transport
from attendant.service.errors import BY_STATUS

FULL = {
    "error": {"message": "full", "type": "overloaded_error", "param": None, "code": "queue_full"}
}
MODELS = httpx.Response(200, json={"data": []})


@pytest.fixture
def mocked(monkeypatch):
    """A client that gets these answers in turn, the requests that it sent, and its pauses."""

    def make(*answers):
        sent, pauses, coming = [], [], iter(answers)

        def answer(request):
            sent.append(request.read())
            if isinstance(found := next(coming), Exception):
                raise found
            return found

        client = Client(retries=2)
        client._transport.http = httpx.Client(
            base_url="http://mock", transport=httpx.MockTransport(answer)
        )
        monkeypatch.setattr(transport.time, "sleep", pauses.append)
        return client, sent, pauses

    return make


def refusal(retry_after):
    return httpx.Response(429, json=FULL, headers={"Retry-After": retry_after})


def test_it_waits_as_long_as_the_server_says(mocked):
    client, _, pauses = mocked(
        refusal("7"), refusal(formatdate(time.time() + 31, usegmt=True)), MODELS
    )
    assert client.models() == []
    seconds, date = pauses
    assert 7 <= seconds <= 7 * 1.25
    assert 25 <= date <= 31 * 1.25


@pytest.mark.parametrize(("answers", "tries"), [([refusal("1")] * 3, 3), ([refusal("3600")], 1)])
def test_it_gives_up_with_the_servers_error(mocked, answers, tries):
    client, sent, _ = mocked(*answers)
    with pytest.raises(errors.QueueFullError, match="full") as raised:
        client.models()
    assert (len(sent), raised.value.code) == (tries, "queue_full")


@pytest.mark.parametrize("loss", [httpx.ReadError("cut"), httpx.Response(502, text="Bad Gateway")])
def test_a_lost_request_is_sent_again_unless_it_may_have_been_stored(mocked, loss):
    assert mocked(loss, MODELS)[0].models() == []
    with pytest.raises(errors.UnavailableError):
        mocked(loss, MODELS)[0].upload({"edges": [[1, 2]]})


def test_an_upload_is_sent_whole_each_time(mocked):
    stored = {
        "id": "g",
        "node_count": 2,
        "edge_count": 1,
        "directed": False,
        "columns": [],
        "new": 1,
    }
    client, sent, _ = mocked(refusal("1"), httpx.Response(201, json=stored))
    assert client.upload({"edges": [[1, 2]]}).new == 1
    assert sent[0] == sent[1]
    assert b"[[1, 2]]" in sent[1]


@pytest.mark.parametrize(
    ("ending", "kind"),
    [
        ("", errors.UnavailableError),
        (f"data: {httpx.Response(200, json=FULL).text}\n\n", errors.QueueFullError),
    ],
)
def test_a_stream_that_does_not_end_well_raises(mocked, ending, kind):
    client, _, _ = mocked(httpx.Response(200, text='data: {"index":0,"delta":"Ja."}\n\n' + ending))
    deltas = client.translate_stream("Yes.", "de")
    assert next(deltas).text == "Ja."
    with pytest.raises(kind):
        next(deltas)


def test_it_knows_the_servers_errors_and_options():
    for status, kind in KINDS.values():
        assert KINDS[BY_STATUS[status]] == (status, kind)
    assert get_type_hints(options.ReadOptions).keys() == ReadOptions.model_fields.keys()
    assert get_type_hints(options.FitOptions).keys() == FitOptions.model_fields.keys()
    assert all(
        "return" in get_type_hints(f) for _, f in inspect.getmembers(Client, inspect.isfunction)
    )


def test_it_imports_nothing_heavy():
    code = "import sys, attendant.service.client; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-P", "-c", code], text=True).split()
    assert not {"ray", "torch", "numpy", "pandas", "networkx", "fastapi"} & set(loaded)


@pytest.fixture
def client(server):
    with Client(server.url) as client:
        yield client


def test_translations_whole_streamed_and_of_a_file(client, tmp_path):
    text = "Good morning. Thank you."
    whole = client.translate(text, "de")
    *deltas, last = client.translate_stream(text, "de")
    assert "".join(delta.text for delta in deltas) == whole.text
    assert last.usage == whole.usage
    (tmp_path / "a.txt").write_text(text)
    file = client.translate_file(tmp_path / "a.txt", "de")
    assert (file.filename, file.content.decode()) == ("a.de.txt", whole.text)
    assert ("en", "de") in [(pair.source, pair.target) for pair in client.languages()]
    with pytest.raises(errors.InvalidRequestError) as raised:
        client.translate(text, "ja")
    assert (raised.value.param, raised.value.code) == ("target", "unsupported_language")


@pytest.mark.parametrize("method", ["chat", "complete"])
def test_replies_whole_and_streamed(client, method):
    settings = {"temperature": 0, "max_tokens": 5}
    whole = getattr(client, method)("The capital of France", **settings)
    deltas = list(getattr(client, f"{method}_stream")("The capital of France", **settings))
    assert "".join(delta.text for delta in deltas) == whole.text != ""
    assert (deltas[-2].finish_reason, deltas[-1].usage.completion_tokens) == ("length", 5)


def test_each_encoder_answers(server, showroom):
    with pytest.raises(errors.UnauthorizedError):
        Client(showroom.url).models()
    client, picture = Client(showroom.url, "open-sesame"), io.BytesIO()
    sample_images()[0].save(picture, "PNG")
    floats = client.post("/v1/embeddings", {"input": "cat"})["data"][0]["embedding"]
    assert client.embed(pd.Series(["cat"])).vectors == [floats]
    assert len(client.classify([("a", "b"), ("c", "d")], top_k=1).results) == 2
    assert {each.index for each in client.rerank("cat", ["a", "b"]).results} == {0, 1}
    (rank,) = client.rerank("cat", ["a"], raw_scores=True, return_documents=True).results
    assert rank.document.text == "a"
    assert rank.relevance_score != client.rerank("cat", ["a"]).results[0].relevance_score
    assert client.embed("cat", input_type="query").vectors == [floats]
    assert len(client.fill_mask("a [MASK]", top_k=2).results[0]) == 2
    (entities,) = client.entities("Anna in Oslo").results
    assert entities
    assert all(each.text == "Anna in Oslo"[each.start : each.end] for each in entities)
    assert client.answer("who", "anna").answer == "anna"
    assert client.classify_image(picture.getvalue(), top_k=1).model == "viewer"
    assert client.attention("cat", layers=[0]).encoder.key_tokens == ["[CLS]", "cat", "[SEP]"]


def test_a_graph_is_the_same_from_each_library(client, tmp_path):
    from torch_geometric.data import Data

    ends, sizes = [(0, 1), (1, 2), (3, 1)], [0.5, 1.5, 2.5, 3.5, 4.5]
    graph = nx.DiGraph(ends)
    graph.add_nodes_from((node, {"size": size}) for node, size in enumerate(sizes))
    nodes = pd.DataFrame({"size": sizes}).rename_axis("paper")
    edges = pd.DataFrame(ends, columns=["source", "target"])
    nodes.to_csv(tmp_path / "nodes.csv")
    edges.to_csv(tmp_path / "edges.csv", index=False)
    for given, reading in (
        (graph, {}),
        (Data(x=torch.tensor(sizes)[:, None], edge_index=torch.tensor(ends).T), {}),
        (Data(edge_index=torch.tensor(ends).T, num_nodes=5), {}),
        ((nodes, edges), {"directed": True}),
        ((nodes.rename_axis(None), pd.DataFrame(ends)), {"directed": True}),
        (
            (nodes.assign(mixed=[1, "a", None, 2, "b"], bins=pd.cut(sizes, 2)), edges),
            {"directed": True},
        ),
        ({"nodes": nodes.rename_axis("id").reset_index(), "edges": edges, "directed": True}, {}),
        (Data(x=torch.ones(5, 1).numpy(), edge_index=torch.tensor(ends).T, y=1), {}),
        ((nodes.set_axis(list("01234")), edges), {"directed": True}),
        ((tmp_path / "nodes.csv", str(tmp_path / "edges.csv")), {"directed": True}),
    ):
        stored = client.upload(given, **reading)
        found = client.neighborhood(stored)
        assert (stored.directed, found.nodes[0], sorted(found.nodes)) == (True, "1", list("01234"))
        assert sorted(found.edges) == [(str(source), str(target)) for source, target in ends]
        assert client.neighborhood(stored, 3, limit=2).nodes == ["3", "1"]
        assert stored in client.graphs()
        client.delete_graph(stored)
    with pytest.raises(errors.NotFoundError):
        client.graph(stored)
    with pytest.raises(errors.InvalidRequestError, match="int is no graph"):
        client.upload(5)
    with pytest.raises(errors.InvalidRequestError, match="could be the ids"):
        client.upload((pd.DataFrame({"age": [4, 3, 2, 1, 0]}), edges))
    nx.set_node_attributes(graph, {0: "a", 1: pd.NA, 2: float("nan"), 3: pd.NaT}, "kind")
    assert [c.missing for c in client.upload(graph).columns if c.name == "kind"] == [4]


def test_a_fit_is_waited_for_and_its_model_keeps_known_labels(client):
    club = nx.karate_club_graph()
    for node in range(1, 34, 3):
        del club.nodes[node]["club"]
    stored, shares = client.upload(club), []
    job = client.fit(stored, "clubs", label="club")
    with pytest.raises(errors.DeadlineError, match="wait again"):
        client.wait(job, timeout=0)
    assert client.wait(job, on_progress=shares.append).model == "clubs"
    assert shares
    add = {"nodes": [{"id": "new", "club": "Chess"}], "edges": [["new", 0]]}
    answer = client.classify_nodes("clubs", stored, node_ids=[33, 1, "new"], label="club", add=add)
    assert [each.known for each in answer.predictions] == [True, False, False]
    assert answer.predictions[0].label == "Officer"
    assert "unknown_labels" in [warning.code for warning in answer.warnings]
    with pytest.raises(errors.InvalidRequestError, match="classify-nodes"):
        client.predict_links("clubs", club, node_ids=[0])
    client.delete_model("clubs")
    client.delete_graph(stored)


def test_typed_frames_are_uploaded_and_appended_to(client):
    users, films = pd.DataFrame({"userId": [1, 2]}), pd.DataFrame({"movieId": [1, 2], "year": 1999})
    ratings = pd.DataFrame({"userId": [1, 2], "movieId": [2, 1]})
    stored = client.upload(({"users": users, "films": films}, {"ratings": ratings}))
    assert [kind.name for kind in stored.node_types] == ["films", "users"]
    grown = client.append(stored, (None, pd.DataFrame({"userId": [1], "movieId": [1]})))
    assert (grown.node_count, grown.edge_count) == (4, 3)
    client.delete_graph(stored)


def test_whole_graphs_are_fitted_and_classified(client):
    kinds = ["light", "heavy"] * 20
    nodes = pd.DataFrame(
        {
            "id": 2 * place + end,
            "molecule": f"m{place}",
            "mass": place % 2 * 9.0 + end,
            "kind": kind,
        }
        for place, kind in enumerate(kinds)
        for end in (0, 1)
    )
    edges = pd.DataFrame({"source": range(0, 80, 2), "target": range(1, 80, 2)})
    stored = client.upload((nodes, edges), graph_column="molecule")
    client.wait(client.fit(stored, "masses", task="graph", label="kind", features=["mass"]))
    answer = client.classify_graphs("masses", stored)
    client.delete_model("masses")
    client.delete_graph(stored)
    assert {each.graph: each.label for each in answer.predictions} == {
        f"m{place}": kind for place, kind in enumerate(kinds)
    }
