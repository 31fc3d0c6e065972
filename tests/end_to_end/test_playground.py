"""The playground in a browser, against real servers."""

import csv
import re

import httpx
import pytest
from playwright.sync_api import expect

from attendant.export.images import sample_images
from attendant.service.client import Client
from tests.media_samples import audio_file, numbered_frames, video_file, vowels
from tests.programs import until

MARKUP = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module", autouse=True)
def _tidy_store(server):
    """What the page stores lasts for a day, and other tests list this store."""
    yield
    with httpx.Client(base_url=server.url) as http:
        for model in http.get("/v1/models").json()["data"]:
            if model["id"].startswith("playground-"):
                http.delete(f"/v1/models/{model['id']}")
        for graph in http.get("/v1/graphs?limit=100").json()["data"]:
            if graph["expires"]:
                http.delete(f"/v1/graphs/{graph['id']}")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def choose_files(page, *files):
    page.locator("[role=tabpanel]:visible input[type=file]").set_input_files(
        [{"name": name, "mimeType": "text/plain", "buffer": text.encode()} for name, text in files]
    )


def downloaded(page, click):
    with page.expect_download() as download:
        click()
    return download.value.suggested_filename, download.value.path().read_text()


def test_it_translates_at_once_and_shows_the_attention(server, visit, picture):
    page = visit(server, permissions=["clipboard-read", "clipboard-write"], refusals=[503])
    expect(page.get_by_role("tab")).to_have_text(
        ["Translate", "Generate", "Graphs", "Encoders", "Live"]
    )
    expect(page.locator("output")).to_contain_text("Das Haus ist wunderbar.")
    house = page.locator(".heat tbody tr", has_text="Haus").locator("td")
    expect(house.first).to_be_visible()
    picture(page, "translate")
    columns = page.locator(".heat thead span").all_inner_texts()
    shares = [float(cell.get_attribute("title")[:-1]) for cell in house.all()]
    assert sum(shares) == pytest.approx(100, abs=1)
    assert shares[columns.index("house")] > 2 * shares[columns.index("wonderful")]
    press(page, "Copy the translation")
    assert page.evaluate("navigator.clipboard.readText()") == page.locator("output").inner_text()
    page.route("**/v1/translate", lambda route: route.fulfill(status=503))
    page.get_by_label("Text", exact=True).fill("Good morning.")
    expect(page.get_by_role("alert")).to_be_visible()
    expect(page.locator(".heat")).to_have_count(0)


def test_a_glossary_holds_for_a_text_and_for_a_dropped_file(server, visit):
    page = visit(server, refusals=[400])
    page.get_by_text("Glossary").click()
    page.get_by_label("Term", exact=True).fill("house")
    page.get_by_label("Its translation").fill("Villa")
    page.get_by_label("Text", exact=True).fill(f"The house is small. {MARKUP}")
    expect(page.locator("output")).to_contain_text(re.compile(f"Villa.*{re.escape(MARKUP)}"))
    dropped = page.evaluate_handle("""() => {
        const transfer = new DataTransfer();
        transfer.items.add(new File(["# The house\\n"], "guide.md"));
        return transfer;
    }""")
    page.locator("output").dispatch_event("drop", {"dataTransfer": dropped})
    name, text = downloaded(page, page.get_by_role("link", name="Download guide.de.md").click)
    assert (name, text[:2], "Villa" in text) == ("guide.de.md", "# ", True)

    choose_files(page, ("notes.xyz", "Hello"), ("en.yml", "en:\n  a: Good morning.\n"))
    expect(page.get_by_role("link", name="Download de.yml")).to_be_visible()
    refusal = httpx.post(
        f"{server.url}/v1/translate/file",
        files={"file": ("notes.xyz", "Hi")},
        data={"target": "de"},
    )
    expect(page.get_by_role("alert")).to_have_text(refusal.json()["error"]["message"])


def test_a_chat_streams_and_can_be_stopped(server, visit, picture):
    page = visit(server, "#generate")
    page.get_by_label("Temperature").fill("0")
    page.get_by_label("Message").fill("What is the capital of France?")
    page.keyboard.press("Enter")
    expect(page.locator(".turn.assistant")).to_contain_text("Paris")
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    page.get_by_text("Attention", exact=True).click()
    expect(page.locator(".heat tbody tr", has_text="Paris").first).to_be_visible()
    page.get_by_label("Most tokens").fill("2000")
    page.get_by_label("Message").fill("Write a very long story about a lighthouse.")
    press(page, "Send")
    expect(page.get_by_text(re.compile(r"\d+ tokens/s · [2-9]\d tokens"))).to_be_visible()
    picture(page, "generate")
    press(page, "Stop")
    expect(page.get_by_role("button", name="Send")).to_be_enabled()
    idle = 'attendant_running_rows{model="smollm2-135m-instruct"} 0.0'
    until(lambda: idle in httpx.get(f"{server.url}/metrics").text, timeout=5)


def test_markup_in_a_reply_stays_text(server, visit):
    page = visit(server, "#generate")

    def held_to_markup(route):
        schema = {"type": "json_schema", "json_schema": {"schema": {"const": MARKUP}}}
        route.continue_(post_data=route.request.post_data_json | {"response_format": schema})

    page.route("**/chat/completions", held_to_markup)
    page.get_by_label("Message").fill(MARKUP)
    press(page, "Send")
    expect(page.locator(".turn")).to_have_text([MARKUP, f'"{MARKUP}"'])
    assert not page.locator("main img").count()


def fitted(page):
    page.get_by_role("button", name="Fit and").click()
    expect(page.get_by_role("status")).to_have_text(re.compile("Preparing|Training|Exporting"))
    expect(page.get_by_text("had not seen")).to_be_visible()
    expect(page.locator("canvas")).to_have_attribute("data-settled", "true")
    expect(page.locator(".with-side h2")).to_be_visible()


def test_the_example_graph_is_fitted_drawn_explained_and_downloaded(server, visit, picture):
    page = visit(server, "#graphs", refusals=[400])
    press(page, "Load the example")
    expect(page.get_by_label("Column of known labels")).to_have_value("field")
    press(page, "Fit and label")
    with page.expect_request(lambda sent: sent.method == "DELETE" and "/jobs/" in sent.url):
        expect(page.get_by_role("status")).to_have_text("Preparing the features")
        press(page, "Cancel")
    fitted(page)
    expect(page.get_by_text(re.compile(r"field: \d+\.\d% right"))).to_be_visible()
    expect(page.locator(".legend")).to_have_text("CVNLPknownpredicted")
    expect(page.get_by_text("Predicted as")).to_be_visible()
    expect(page.get_by_text("Without the graph")).to_be_visible()
    page.get_by_text("Columns: ").click()
    expect(page.get_by_label("Type of title")).to_have_value("text")
    expect(page.get_by_label("Use of title")).to_have_value("feature")
    picture(page, "graphs")
    before, canvas = page.locator(".with-side h2").inner_text(), page.locator("canvas")
    spots = ({"x": x, "y": 250} for x in range(200, 600, 10))
    spot = next(
        s
        for s in spots
        if canvas.hover(position=s) or canvas.get_attribute("title") not in ("", before)
    )
    canvas.click(position=spot)
    expect(page.locator(".with-side h2")).to_have_text(canvas.get_attribute("title"))
    _, text = downloaded(page, lambda: press(page, "Download the CSV"))
    rows = list(csv.DictReader(text.splitlines()))
    assert (len(rows), {row["known"] for row in rows}) == (600, {"true", "false"})

    choose_files(page, ("paper.pdf", "%PDF-1.7 é"))
    expect(page.get_by_role("alert")).to_contain_text("'paper.pdf' is not a graph")
    expect(page.get_by_role("alert")).not_to_contain_text("encoding")
    expect(page.get_by_label(re.compile("Role of"))).to_have_count(2)
    choose_files(
        page, ("wrong.gml", "graph [ node [ id 1 ] node [ id 2 ] edge [ source 1 target 2 ] ]")
    )
    press(page, "Back to papers.csv and citations.csv")
    expect(page.get_by_text("had not seen")).to_be_visible()
    page.goto(f"{server.url}/docs")
    page.go_back()
    expect(page.get_by_text("had not seen")).to_be_visible()
    stored = httpx.get(f"{server.url}/v1/graphs").json()["data"][-1]
    assert stored["expires"] - stored["created"] == pytest.approx(86400, abs=5)


def test_a_graph_is_drawn_before_any_fit_and_searched_by_name(server, visit, picture, data):
    page = visit(server, "#graphs")
    page.locator("input[type=file]").set_input_files(data / "graphs" / "miserables.gexf")
    expect(page.locator("canvas")).to_have_attribute("data-settled", "true")
    expect(page.get_by_label("Column of known labels")).to_have_value("Modularity Class")
    page.get_by_label("Click a node, or find one").fill("JAVER")
    press(page, "Find")
    expect(page.locator(".with-side h2")).to_have_text("Javert")
    expect(page.get_by_text("17 neighbours")).to_be_visible()
    expect(page.locator("canvas")).to_have_attribute("aria-description", re.compile(", 18$"))
    picture(page, "names")


def test_tables_come_one_by_one_and_get_numbers_and_recommendations(showroom, visit, picture):
    users = "".join(
        f"{at},{at % 7},{at % 7 * 10 + at / 8 if at % 5 else ''},{at}.5,U{at}\n" for at in range(60)
    )
    ratings = "".join(
        f"{at},{(at % 4 * 3 + step) % 12}\n" for at in range(60) for step in (0, 1, at % 3)
    )
    page = visit(showroom, "#graphs", refusals=[400, 401])
    page.locator("#key").fill("open-sesame")
    page.keyboard.press("Enter")
    choose_files(page, ("users.csv", f"id,age,spend,lat,name\n{users}"))
    expect(page.get_by_text("Now add a table of edges.")).to_be_visible()
    choose_files(page, ("nodes.csv", f"user_id,film_id\n{ratings}"))
    expect(page.get_by_label("Role of nodes.csv")).to_have_value("edges")
    expect(page.get_by_label("Column of known labels")).to_have_value("users.spend")
    press(page, "Swap")
    expect(page.get_by_label("Role of nodes.csv")).to_have_value("nodes")
    expect(page.get_by_role("alert")).to_be_visible()
    press(page, "Swap")
    expect(page.get_by_role("alert")).to_have_count(0)
    page.get_by_text("Columns: ").click()
    page.get_by_label("Use of users.lat").select_option("unused")
    expect(page.locator("summary", has_text="More options")).to_contain_text(
        '{"users.lat":"ignore"}'
    )
    fitted(page)
    expect(page.get_by_text(re.compile("users.spend: off by"))).to_be_visible()
    expect(page.get_by_text(re.compile(r"Predicted as \d"))).to_be_visible()
    page.get_by_label("Task").select_option("link")
    press(page, "Fit and recommend")
    expect(page.get_by_text("Recommended links")).to_be_visible()
    picture(page, "links")
    choose_files(page, ("more.csv", "user_id,film_id\n1,2\n"))
    expect(page.locator("summary", has_text="More options")).to_have_text("More options")


def test_of_a_large_graph_a_neighbourhood_is_drawn_and_its_markup_stays_text(server, visit):
    names = [MARKUP, *(f"n{at}" for at in range(1, 3100))]
    nodes = "".join(
        f"{name},{at % 2},{['<b>even</b>', 'odd'][at % 2] * (at < 60)}\n"
        for at, name in enumerate(names)
    )
    edges = "".join(f"{name},{names[at - 2]}\n" for at, name in enumerate(names))
    page = visit(server, "#graphs", refusals=[400])
    choose_files(page, ("b.csv", f"source,target\n{edges}"), ("a.csv", f"id,x,label\n{nodes}"))
    fitted(page)
    expect(page.locator(".legend")).to_contain_text("<b>even</b>")
    for node in ("n1501", MARKUP):
        page.get_by_label("Click a node, or find one").fill(node)
        page.keyboard.press("Enter")
        expect(page.locator(".with-side h2")).to_have_text(node)
        expect(page.get_by_text(f"the 500 nodes nearest to {node}")).to_be_visible()
    expect(page.get_by_text("Known as <b>even</b>")).to_be_visible()
    assert not page.locator("main img").count()
    page.get_by_label("Click a node, or find one").fill("nobody")
    press(page, "Find")
    expect(page.get_by_role("alert")).to_contain_text("no node has 'nobody'")


@pytest.mark.thorough
def test_cora_is_drawn_whole(server, visit, picture, data):
    page = visit(server, "#graphs", color_scheme="dark")
    page.locator("input[type=file]").set_input_files(sorted((data / "linqs-cora").iterdir()))
    expect(page.get_by_text("2,708 nodes, 5,278 edges")).to_be_visible()
    fitted(page)
    frames = page.evaluate("""async () => {
        const [canvas, times] = [document.querySelector("canvas"), []];
        for (let frame = 0; frame < 60; frame++) {
            const key = frame % 2 ? "ArrowLeft" : "ArrowRight";
            canvas.dispatchEvent(new KeyboardEvent("keydown", {key}));
            times.push(await new Promise(requestAnimationFrame));
        }
        return 59000 / (times.at(-1) - times[0]);
    }""")
    print(f"Moving Cora: {frames:.0f} frames a second")
    picture(page, "cora")
    expect(page.locator(".legend .dot")).to_have_count(7 + 2)
    expect(page.get_by_text("nodes nearest to")).to_have_count(0)


def test_the_live_tab_shows_a_load(server, visit, picture):
    page = visit(server, "#live")
    press(page, "Load t5-small for 10 s")
    for title in ("Mean latency, ms", "Mean batch size", "Requests a second"):
        expect(page.get_by_label(title).locator(".figure")).to_have_text(re.compile(r"[1-9]"))
    expect(page.locator("tbody tr", has_text="t5-small").locator("td").last).to_have_text(
        re.compile("[1-9]")
    )
    picture(page, "live")


def test_it_works_by_keyboard_at_phone_width_in_the_dark(server, visit, picture):
    page = visit(server, viewport={"width": 360, "height": 740}, color_scheme="dark")
    expect(page.locator(".heat")).to_be_visible()
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(17, 20, 25)"
    page.keyboard.press("Tab")
    for name in ("Generate", "Graphs", "Encoders", "Live", "Translate"):
        page.keyboard.press("ArrowRight")
        expect(page.get_by_role("tabpanel", name=name)).to_be_visible()
        expect(page.get_by_role("tab", name=name)).to_be_focused()
        if name == "Encoders":
            expect(page.locator(".bars > span").first).to_contain_text(re.compile("Otters|Beavers"))
        picture(page, f"phone-{name.lower()}")


def test_with_a_key_each_encoder_does_its_job(server, showroom, visit, picture, tmp_path):
    page = visit(showroom, "#encoders", refusals=[400, 401])
    for key, refusal in (("wrong", "has no API key"), ("open-sesame", "is not valid")):
        expect(page.get_by_role("alert")).to_contain_text(refusal)
        page.keyboard.type(key) if key == "wrong" else page.locator("#key").fill(key)
        page.keyboard.press("Enter")
    expect(page.get_by_role("tab")).to_have_text(["Graphs", "Encoders", "Media", "Live"])
    for title, rows in {
        "Search by meaning": 3,
        "Classify": 3,
        "Rerank": 3,
        "Fill the gap": 5,
    }.items():
        expect(page.get_by_role("form", name=title).locator(".bar")).to_have_count(rows)
    text = f"👨‍👩‍👧 Anna {MARKUP} lives in Oslo"
    for title, route in (("Find names", "entities"), ("Answer a question", "answer")):
        card = page.get_by_role("form", name=title)
        expect(card.locator("mark").first).to_be_visible()
        card.locator("textarea").fill(text)
        with page.expect_response(f"**/{route}") as response:
            card.get_by_role("button", name="Run").click()
        answer = response.value.json()
        spans = (
            [answer["answer"]] if route == "answer" else [e["text"] for e in answer["results"][0]]
        )
        expect(card.locator("mark")).to_have_count(len(spans))
        assert card.locator("mark").evaluate_all("all => all.map(m => m.firstChild.data)") == spans
    card.get_by_text("Attention").click()
    expect(card.locator(".heat td").first).to_be_visible()
    picture(page, "encoders")
    page.get_by_role("tab", name="Live").click()
    expect(page.locator("#live-panel tbody tr")).to_have_count(11)


def test_each_medium_has_its_card(server, showroom, visit, picture, tmp_path):
    page = visit(showroom, "#media", refusals=[400, 401])
    page.locator("#key").fill("open-sesame")
    page.keyboard.press("Enter")

    def drop(title, *names):
        card = page.get_by_label(title)
        card.locator("input[type=file]").set_input_files([tmp_path / name for name in names])
        return card

    (tmp_path / "talk.wav").write_bytes(audio_file(vowels(9)))
    (tmp_path / "clip.webm").write_bytes(video_file(numbered_frames(9), "webm"))
    (tmp_path / "broken.png").write_text("no picture")
    sample_images()[0].save(tmp_path / "photo.webp")
    card = drop("Classify an image", "broken.png", "photo.webp")
    expect(card.get_by_role("alert")).to_contain_text("broken.png")
    expect(card.locator(".bar")).to_have_count(3)
    expect(card.locator("img")).to_have_js_property("naturalWidth", 320)
    page.get_by_label("Least score").fill("0")
    expect(drop("Find objects", "photo.webp").locator(".box")).to_have_count(5)
    expect(drop("Classify a video", "clip.webm").locator(".bar")).to_have_count(3)
    expect(drop("Finish a picture", "photo.webp").locator("img")).to_have_js_property(
        "naturalWidth", 8
    )
    link = drop("Transcribe speech", "talk.wav").get_by_role("link")
    with Client(showroom.url, "open-sesame") as client:
        assert downloaded(page, link.click) == ("talk.srt", client.subtitles(tmp_path / "talk.wav"))
    picture(page, "media")
