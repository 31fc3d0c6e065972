"""The examples of the README and the manual, run against real servers as they are printed.

What would start a server, need a cluster or take minutes is parsed or looked up instead.
"""

import importlib.util
import json
import re
import shlex
import subprocess
from pathlib import Path

import docx
import pytest
import yaml

from attendant.export.encoders.samples import sample_images
from attendant.service.cli.main import main, make_parser
from attendant.service.client import Client
from attendant.service.config.sources import validate_config
from tests.tiny_barts import corpus

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ADDRESS = "http://127.0.0.1:8000"
QUESTION = {"question": "Who?", "answers": [{"text": "Anna"}]}
FILES = {
    "guide.md": "# Welcome\n",
    "film.srt": "1\n00:00:01,000 --> 00:00:02,000\nGood morning.\n",
    "en.json": '{"save": "Save the file"}',
    "terms.csv": "file,Datei\n",
    "reviews.tsv": "text\tlabel\ngood\t1\n",
    "squad.json": json.dumps({"data": [{"paragraphs": [{"context": "Anna", "qas": [QUESTION]}]}]}),
    **dict.fromkeys(("newstest2014.en", "newstest2014.de"), "The house is small.\n"),
    **{
        f"{part}.{side}": "\n".join(corpus(30))
        for part in ("train", "val")
        for side in ("en", "de")
    },
}
ONLY_PARSED = ("serve", "cluster", "export")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """With the files that the examples take a reader to have."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setenv("ATTENDANT_API_KEY", "open-sesame")
    for name, text in FILES.items():
        Path(name).write_text(text)
    sample_images()[0].save("photo.jpg")
    (report := docx.Document()).add_paragraph("The house is small.")
    report.save("report.docx")


class Shell:
    def __init__(self, url):
        self.url, self.graph = url, "GRAPH"

    def run(self, line):
        words = shlex.split(
            line.replace(ADDRESS, self.url).replace("GRAPH", self.graph), comments=True
        )
        while re.match("[A-Z_]+=", words[0]):
            del words[0]
        return getattr(self, f"_{Path(words[0]).name}")(*words[1:]) or ""

    def _curl(self, *words):
        command = ["curl", "-sS", "--fail-with-body", "-H", "Authorization: Bearer open-sesame"]
        done = subprocess.run([*command, *words], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        self.graph = next(iter(re.findall("graph-[0-9a-f]{24}", done.stdout)), self.graph)
        for job in re.findall("job-[0-9a-f]{24}", done.stdout):
            with Client(self.url) as client:  # Other tests list the models of this store.
                client.delete_model(client.wait(job).model)
        return done.stdout

    def _attendant(self, *words):
        if "url" in make_parser().parse_args(words):
            words += ("--url", self.url)
        if words[:2] == ("train", "translation"):
            words += ("--steps", "1")
        assert words[0] in ONLY_PARSED or main(words) == 0

    def _make(self, *words):
        subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True, capture_output=True)

    def _python(self, flag, module, *_):
        assert importlib.util.find_spec(module)

    def _kubectl(self, *words):
        assert all(
            (ROOT / word).exists() for word in words if word.endswith((".yaml", ".py", ".txt"))
        )

    _locust = _pip = _export = _kubectl


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_work(page, server, showroom, folder):
    url = showroom.url if page.name == "encoders.md" else server.url
    shell, names = Shell(url), {}
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S):
        if language == "python":
            exec(block.replace(ADDRESS, url), names)
        elif language == "yaml":
            validate_config(yaml.safe_load(block))
        elif language == "sh":
            for line in re.split(r"\n(?=\S)", block.replace("\\\n", "").strip()):
                shell.run(line)
        elif language == "console":
            for example in block.split("$ ")[1:]:
                line, _, shown = example.partition("\n")
                printed = shell.run(line)
                assert all(part.strip() in printed for part in shown.split("...")), printed
        else:
            assert language in ("", "json")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text()):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        assert target.exists(), link
        titles = re.findall(r"^#+ (.*)", target.read_text(), re.M) if anchor else ()
        assert not anchor or anchor in {
            re.sub(r"[^\w -]", "", t.lower()).replace(" ", "-") for t in titles
        }, link
