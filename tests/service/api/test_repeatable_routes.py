from attendant.service.serve.haproxy import SAFE_POSTS

STORING = {
    *("/v1/graphs", "/v1/graphs/label", "/v1/graphs/{graph}/fit", "/v1/graphs/{graph}/append"),
    *("/v1/models", "/translate_file", "/v1/translation-memory"),
    *("/v1/glossaries", "/v2/glossaries", "/v3/glossaries", "/v2/document"),
    *("/v2/document/{document_id}", "/v2/document/{document_id}/result"),
}


def test_every_post_is_known_to_store_something_or_to_be_safe_to_repeat(client):
    paths = client.get("/openapi.json").json()["paths"]
    assert {path for path in paths if "post" in paths[path]} - set(SAFE_POSTS) == STORING
