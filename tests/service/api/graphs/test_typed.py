"""Accounts with payments, and users with ratings: from the upload to the predictions."""

import csv

import numpy as np
import pandas as pd
import pytest

from tests.graph_samples import served, uploads

RNG = np.random.default_rng(0)
COUNT = 1100
IS_FRAUD, KNOWN = RNG.random(COUNT) < 0.3, RNG.random(COUNT) < 0.7
ACCOUNTS = pd.DataFrame(
    {"id": range(COUNT), "age": RNG.normal(40, 9, COUNT).round(1)}
    | {"fraud": np.where(KNOWN, np.where(IS_FRAUD, "yes", "no"), "")}
)
SHOPS = pd.DataFrame({"id": range(20), "sector": RNG.choice(["food", "fuel"], 20)})


def make_payments():
    """Five to one shop for each account, on days 1 to 5. Only a fraud's third is large."""
    account, day = np.divmod(np.arange(5 * COUNT), 5)
    amount = RNG.uniform(5, 50, len(day)) + 900 * (IS_FRAUD[account] & (day == 2))
    columns = {"account_id": account, "shop_id": account % 20, "amount": amount.round(2)}
    return pd.DataFrame(columns | {"time": [f"2024-01-0{each + 1} 12:00" for each in day]})


PAYMENTS = make_payments()


def bank(accounts=ACCOUNTS, payments=PAYMENTS):
    return uploads(nodes={"accounts": accounts, "shops": SHOPS}, edges={"payments": payments})


def accuracy(predictions):
    return ((np.array([row["label"] for row in predictions]) == "yes") == IS_FRAUD)[~KNOWN].mean()


def uses(result):
    return {column["name"]: column["use"] for column in result["columns"]}


@pytest.fixture(scope="module")
def fraud(client):
    return served(client, "fraud", bank(), label="fraud")


def test_an_edges_column_decides_and_only_the_labelled_type_is_predicted(fraud):
    result, ask = fraud
    predictions = ask()["predictions"]
    assert [(row["type"], row["node"]) for row in predictions] == [
        ("accounts", str(n)) for n in range(COUNT)
    ]
    assert accuracy(predictions) > 0.98
    assert result["validation"]["baselines"]["no_graph"]["accuracy"] < 0.75
    assert uses(result)["payments.amount"] == "feature"
    assert "should be of the type 'accounts'" in ask(node_ids=["shops:1"])["error"]["message"]


def test_an_explanation_names_the_edge_and_the_column(fraud):
    node = int(IS_FRAUD.argmax())
    explanation = fraud[1](node_ids=[node], explain=True)["predictions"][0]["explanation"]
    edge = explanation["edges"][0]
    assert (edge["source"], edge["target"]) == (str(node), str(node % 20))
    assert float(edge["columns"]["amount"]) > 900
    assert edge["effect"] > 0.5
    assert "payments.amount" in explanation["features"][0]["name"]


def test_a_new_account_is_predicted_alike_added_appended_or_uploaded(client, fraud):
    _, ask = fraud
    node = {"id": "new", "age": 30}
    edge = {"account_id": "new", "shop_id": 3, "amount": 950, "time": "2024-01-03 12:00"}
    edges = [edge, *[edge | {"amount": 20}] * 4]
    (added,) = ask(node_ids=["new"], add={"nodes": [node], "edges": edges})["predictions"]
    assert added["label"] == "yes"

    graph = client.post("/v1/graphs", files=bank()).json()["id"]
    appended = client.post(f"/v1/graphs/{graph}/append", json={"nodes": [node], "edges": edges})
    assert appended.json()["node_count"] == COUNT + 21
    files = bank(
        pd.concat([ACCOUNTS, pd.DataFrame([node])]), pd.concat([PAYMENTS, pd.DataFrame(edges)])
    )
    uploaded = client.post(
        "/v1/graphs/classify-nodes", files=files, data={"model": "fraud", "node_ids": "new"}
    )
    for answer in (ask(graph=graph, node_ids=["new"]), uploaded.json()):
        assert answer["predictions"][0]["probabilities"] == pytest.approx(
            added["probabilities"], abs=1e-5
        )


def test_an_append_is_read_by_its_names_and_a_bad_cell_is_refused(client):
    graph = client.post("/v1/graphs", files=bank()).json()["id"]

    def append(**edge):
        return client.post(
            f"/v1/graphs/{graph}/append", json={"edges": [{"shop": 5, "account": 9, **edge}]}
        ).json()

    for cell in ({"amount": "five"}, {"time": "pending"}, {"time": "03/04/2024"}):
        assert append(**cell)["error"]["code"] == "invalid_feature"
    assert append(amount=3)["edge_count"] == COUNT + 1
    around = client.get(f"/v1/graphs/{graph}/neighborhood?node=accounts:9&limit=3").json()
    assert set(around["nodes"]) == {"accounts:9", "shops:9", "shops:5"}
    files = uploads(nodes={"banks": pd.DataFrame({"id": ["b"], "sector": ["food"]})})
    assert (
        client.post(f"/v1/graphs/{graph}/append", files=files).json()["warnings"][0]["code"]
        == "assumed_type"
    )


def test_edge_columns_that_give_the_label_away_are_left_out(client):
    is_case = (IS_FRAUD & KNOWN)[PAYMENTS.account_id]
    payments = PAYMENTS.assign(
        refund=is_case * PAYMENTS.amount, Fraud=IS_FRAUD[PAYMENTS.account_id]
    )
    answer = client.post(
        "/v1/graphs/label", files=bank(payments=payments), data={"label": "fraud"}
    ).json()
    assert [uses(answer)[f"payments.{name}"] for name in ("amount", "refund", "Fraud")] == [
        "feature",
        "unused",
        "unused",
    ]
    assert accuracy(answer["predictions"]) > 0.98


def test_by_time_no_later_edge_informs_a_prediction(client):
    decided = pd.Timestamp("2024-01-04") + pd.to_timedelta(np.arange(COUNT), "min")
    files = bank(ACCOUNTS.assign(decided=decided))
    result, ask = served(client, "timed", files, label="fraud", split_time="decided")
    last = np.flatnonzero(KNOWN)[-result["validation"]["count"] :]
    assert result["validation"]["classes"]["yes"]["count"] == IS_FRAUD[last].sum()

    node = int(IS_FRAUD.argmin())

    def score(*times):
        edges = [{"account_id": node, "shop_id": 0, "amount": 950, "time": time} for time in times]
        (prediction,) = ask(node_ids=[node], add={"edges": edges})["predictions"]
        return prediction["probabilities"]["yes"]

    assert score("2024-02-01 12:00") == score() < 0.2
    assert score("2024-01-03 12:00") > 0.5


def make_ratings():
    """Users and films share numbers. A user rates films of their own group alone."""
    rows = [(user, user % 4 + 4 * film) for user in range(120) for film in RNG.permutation(30)[:15]]
    return pd.DataFrame(rows, columns=["userId", "movieId"]).assign(
        time=RNG.permutation(len(rows)) + 10**9
    )


RATINGS = make_ratings()


@pytest.fixture(scope="module")
def films(client):
    return served(client, "films", uploads(edges={"ratings": RATINGS}), task="link")


def test_a_user_gets_unseen_films_of_their_taste(films):
    result, ask = films
    links = ask("predict-links", node_ids=[5], node_type="user")["links"]
    seen = set(RATINGS.movieId[RATINGS.userId == 5])
    assert len(links) == 10
    assert {(x["target_type"], int(x["target"]) % 4, int(x["target"]) in seen) for x in links} == {
        ("movie", 1, False)
    }
    scores, popular = result["validation"], result["validation"]["baselines"]["popularity"]
    for measure in ("precision_at_k", "recall_at_k", "ndcg_at_k"):
        assert scores[measure] > 3 * popular[measure]
    liked, other = ask("predict-links", pairs=[[5, 1], [5, 2]])["links"]
    assert liked["score"] > 0.5 > other["score"]


def test_a_new_user_gets_recommendations(films):
    edges = [{"userId": "new", "movieId": film} for film in (2, 6, 10)]
    links = films[1]("predict-links", node_ids=["new"], add={"edges": edges})["links"]
    assert {int(link["target"]) % 4 for link in links} == {2}
    assert not {link["target"] for link in links} & {"2", "6", "10"}


def test_a_user_without_ratings_gets_the_popular_films(films):
    add = {"nodes": [{"id": "new", "type": "user"}]}
    answer = films[1]("predict-links", node_ids=["new"], add=add, top_k=1)
    counts = RATINGS.movieId.value_counts()
    assert counts[int(answer["links"][0]["target"])] == counts.max()
    assert answer["warnings"][0]["code"] == "popular_links"


def test_in_a_directed_graph_a_film_gets_users_who_have_not_rated_it(client):
    _, ask = served(
        client, "viewers", uploads(edges={"ratings": RATINGS}), {"directed": True}, task="link"
    )
    users = {
        int(link["target"]) for link in ask("predict-links", node_ids=["movie:3"], top_k=5)["links"]
    }
    assert {user % 4 for user in users} == {3}
    assert users.isdisjoint(RATINGS.userId[RATINGS.movieId == 3])


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"node_ids": [5]}, "each of 'movie', 'user' has"),
        ({"node_ids": [5], "node_type": "actor"}, "its types are 'movie', 'user'"),
        ({"node_ids": ["user:5"], "candidate_type": "user"}, "were not learnt"),
    ],
)
def test_an_unclear_type_is_refused(films, fields, message):
    assert message in films[1]("predict-links", **fields)["error"]["message"]


def test_embeddings_without_labels_put_like_nodes_together(client):
    files = uploads(edges={"ratings": RATINGS})
    result, ask = served(client, "vectors", files, task="embedding", split_time="time")
    assert uses(result)["ratings.time"] == "split"
    rows = ask("embed", node_type="movie")["embeddings"]
    vectors, groups = (
        np.array([row["embedding"] for row in rows]),
        [int(row["node"]) % 4 for row in rows],
    )
    nearest = (vectors @ vectors.T - 2 * np.eye(len(rows))).argmax(1)
    assert [groups[place] for place in nearest] == groups
    header, first, *_ = csv.reader(ask("embed", node_type="movie", output="csv").splitlines())
    assert (header[:3], first[:2]) == (["node", "type", "embedding_0"], [rows[0]["node"], "movie"])
    assert list(map(float, first[2:])) == rows[0]["embedding"]


def test_a_model_that_knows_no_types_gets_none(client):
    files = uploads(
        nodes={"users": pd.DataFrame({"id": [1, 2], "x": "1,2,3,4,5"})},
        edges={"ratings": pd.DataFrame({"user_id": [1], "film_id": [2]})},
    )
    answer = client.post("/v1/graphs/classify-nodes", files=files, data={"model": "node"}).json()
    assert [(row["node"], row.get("type")) for row in answer["predictions"]] == [
        ("1", None),
        ("2", None),
    ]
