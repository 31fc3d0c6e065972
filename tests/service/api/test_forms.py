import gc
from types import SimpleNamespace

import psutil
import pytest
from fastapi import FastAPI, Request
from fastapi.testclient import TestClient

from attendant.core.errors import InvalidRequestError, TooLargeError
from attendant.service.api.forms import MAX_PARTS, FormSpec, request_form
from attendant.service.config.schema import Limits

SPEC = FormSpec(files=("nodes", "edges"), list_fields=["ids"], json_fields=["weights"])
MULTIPART = {"content-type": "multipart/form-data; boundary=b"}
END = b"--b--\r\n"


def part(name, data, file_name=None):
    more = "" if file_name is None else f'; filename="{file_name}"'
    opening = f'--b\r\nContent-Disposition: form-data; name="{name}"{more}\r\n\r\n'
    return opening.encode() + data + b"\r\n"


@pytest.fixture(scope="module")
def echo():
    """Posts to a route that answers with the fields it read, and each file's name and size."""
    app = FastAPI()
    app.state.services = SimpleNamespace(limits=Limits(body_bytes=1000))

    @app.post("/")
    async def route(request: Request):
        async with request_form(request, ["q"], SPEC) as form:
            files = {key: [f.name, f.path.stat().st_size] for key, (f,) in form.files.items()}
            return {**form.values, **files}

    return lambda **request: TestClient(app).post("/", **request).json()


def test_every_way_of_sending_fields_gives_the_same_values(echo):
    texts = {"q": "", "ids": "a, b", "weights": '{"a": 1}', "left_out": ""}
    values = {"q": "", "ids": ["a", "b"], "weights": {"a": 1}}
    assert echo(json=values) == echo(data=texts) == echo(params=texts) == values
    for file_name in (None, ""):
        body = b"".join(part(name, text.encode(), file_name) for name, text in texts.items())
        assert echo(content=body + END, headers=MULTIPART) == values


def test_the_body_overrides_the_query(echo):
    assert echo(params={"a": "1", "b": "1"}, data={"a": "2"}) == {"a": "2", "b": "1"}


@pytest.mark.parametrize("size", [0, 5, 3 * 2**20])
def test_a_file_is_saved_and_an_unused_file_input_is_left_out(echo, size):
    body = part("nodes", b"", "") + part("edges", b"x" * size, "a.csv") + END
    assert echo(content=body, headers=MULTIPART) == {"edges": ["a.csv", size]}


@pytest.mark.parametrize(
    ("body", "error", "message"),
    [
        (part("a", b"x" * 1001), TooLargeError, "body_bytes"),
        (part("a", b"x" * 1001, ""), TooLargeError, "body_bytes"),
        (part("q", b"x" * 600) * 2, TooLargeError, "body_bytes"),
        (part("q", b"") * (MAX_PARTS + 1), TooLargeError, "parts"),
        (part("a", b"\xff"), InvalidRequestError, "not UTF-8"),
        (part("a", b"1") * 2, InvalidRequestError, "more than once"),
        (part("edges", b"1", "a.csv") * 2, InvalidRequestError, "sent twice"),
        (b"--b\r\nno header\r\n\r\n", InvalidRequestError, "not a valid multipart form"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_form_is_refused_with_its_cause(echo, body, error, message):
    with pytest.raises(error, match=message):
        echo(content=body + END, headers=MULTIPART)


def test_an_upload_that_breaks_off_frees_its_disk_space_at_once(echo):
    before = psutil.Process().num_fds()
    gc.disable()
    try:
        with pytest.raises(InvalidRequestError, match="last boundary"):
            echo(content=part("edges", b"x" * 2**21, "a.csv"), headers=MULTIPART)
        assert psutil.Process().num_fds() == before
    finally:
        gc.enable()
