"""Runs the examples in the README and the manual exactly as they are printed.

Requests go to real servers. `attendant export` and `attendant serve` export tiny checkpoints from a
mock hub, and `serve` stops just before it would start or join Ray. `attendant cluster` is checked
by Ray's own parsers. For other programs, only the targets and files that they name are checked.
"""

import importlib.util
import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import click
import docx
import huggingface_hub.constants
import numpy as np
import pytest
import ray.scripts.scripts
import ray.serve.scripts
import torch
import yaml
from ray.serve.schema import ServeDeploySchema
from safetensors.torch import save_file
from torch_geometric.nn.models import GCN

from attendant.export import process
from attendant.export.gcn import process as gcn_process
from attendant.export.images import sample_images
from attendant.service.cli import serve
from attendant.service.cli.main import main, make_parser
from attendant.service.client import Client
from attendant.service.config.sources import validate_config
from attendant.service.serve import launch
from attendant.service.serve.network import free_ports
from tests import mock_hub, tiny, tiny_barts, tiny_decoders, tiny_encoders
from tests.graph_samples import random_arrays
from tests.media_samples import audio_file, numbered_frames, video_file, vowels
from tests.programs import until

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
ADDRESS = "http://127.0.0.1:8000"
QUESTION = {"question": "Who?", "answers": [{"text": "Anna"}]}
FILES = {
    "guide.md": "# Welcome\n",
    "film.srt": "1\n00:00:01,000 --> 00:00:02,000\nGood morning.\n",
    "en.json": '{"save": "Save the file"}',
    "terms.csv": "file,Datei\n",
    "res/values/strings.xml": '<resources><string name="a">Save the file</string></resources>',
    "approved.tmx": '<tmx><body><tu><tuv xml:lang="en"><seg>An otter</seg></tuv>'
    '<tuv xml:lang="de"><seg>Ein Otter</seg></tuv></tu></body></tmx>',
    "reviews.tsv": "text\tlabel\ngood\t1\n",
    "squad.json": json.dumps({"data": [{"paragraphs": [{"context": "Anna", "qas": [QUESTION]}]}]}),
    **dict.fromkeys(("newstest2014.en", "newstest2014.de"), "The house is small.\n"),
    **{
        f"{part}.{side}": "\n".join(tiny_barts.corpus(30))
        for part in ("train", "val")
        for side in ("en", "de")
    },
}
OF_SHOWROOM = ("encoders", "speech", "vision")
RAY_COMMANDS = {"ray": ray.scripts.scripts.cli, "serve": ray.serve.scripts.cli}


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    """Holds the checkpoints and an `ATTENDANT_HOME`, so that each model is exported only once."""
    return tmp_path_factory.mktemp("manual")


@pytest.fixture(scope="module")
def hub(scratch, media):
    """A mock hub with a tiny checkpoint of the right kind for each id that an example serves."""
    t5 = tiny.save_checkpoint(scratch / "tuned", num_layers=1, num_decoder_layers=1)

    def encoder(family, task):
        return tiny_encoders.save_checkpoint(scratch / task, family, task)

    with mock_hub.running() as hub:
        hub.repositories = {
            "google-t5/t5-small": t5,
            "google-t5/t5-base": t5,
            "HuggingFaceTB/SmolLM2-135M-Instruct": tiny_decoders.save_checkpoint(scratch / "llama"),
            "sentence-transformers/all-MiniLM-L6-v2": encoder("bert", "embedding"),
            "dslim/bert-base-NER": encoder("bert", "entities"),
            "google/vit-base-patch16-224": encoder("vit", "image-classification"),
            "openai/whisper-base": media.checkpoint("whisper"),
            "facebook/detr-resnet-50": media.checkpoint("detr"),
            "Helsinki-NLP/opus-mt-de-en": tiny_barts.save_marian(scratch / "de-en", "de", "en"),
            "Helsinki-NLP/opus-mt-en-es": tiny_barts.save_marian(scratch / "en-es", "en", "es"),
        }
        yield hub


@pytest.fixture
def folder(scratch, tmp_path, monkeypatch):
    """Changes to a folder with the files that the examples expect a reader to have."""
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    sample_images()[0].save("photo.jpg")
    Path("talk.mp3").write_bytes(audio_file(vowels(2), "mp3"))
    Path("clip.mp4").write_bytes(video_file(numbered_frames(4)))
    (report := docx.Document()).add_paragraph("The house is small.")
    report.save("report.docx")
    Path("checkpoints").symlink_to(scratch)
    shutil.copytree(ROOT / "deploy", "deploy")

    torch.manual_seed(0)
    model, graph = GCN(5, 16, 2, 3).eval(), random_arrays(80)
    logits = model(torch.from_numpy(graph.x), torch.from_numpy(graph.edge_index)).detach()
    torch.save(model.state_dict(), "gcn.pt")
    save_file(model.state_dict(), "gcn.safetensors")
    np.savez("sample.npz", x=graph.x, edge_index=graph.edge_index, logits=logits)
    Path("gcn.yaml").write_text("conv: GCNConv")


@pytest.fixture
def shell(folder, hub, scratch, monkeypatch):
    """A `Shell` whose commands reach only the mock hub and a local store, and never start Ray."""
    monkeypatch.setenv("ATTENDANT_API_KEY", "open-sesame")
    monkeypatch.setenv("ATTENDANT_HOME", str(scratch / "home"))
    monkeypatch.setenv("ATTENDANT_STORE", str(scratch / "store"))
    monkeypatch.setenv("ATTENDANT_PORT", str(free_ports(1)[0]))
    for name, value in {
        "ENDPOINT": hub.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": hub.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(scratch / "cache"),
    }.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
    for module in (process, gcn_process):
        monkeypatch.setattr(module, "run_exporter", export_in_this_process)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr(serve, "require_gpu", lambda: None)
    monkeypatch.setattr(launch, "launch", lambda *_: None)
    monkeypatch.setattr(launch, "join", lambda *_, detach: None)
    monkeypatch.setattr("os.execve", check_ray_command)
    monkeypatch.delattr("ray.init")
    shell = Shell(monkeypatch)
    yield shell
    for name in shell.fitted:  # Other tests list the models of this server.
        with Client(shell.url) as client:
            client.delete_model(name)


def export_in_this_process(module, source, arguments):
    """A subprocess would spend seconds on importing torch for every export."""
    importlib.import_module(module)._child(source, *arguments)


def check_ray_command(_program, words, _environment):
    """Parses a `ray` or `serve` command line, and any Serve config in it, without running it."""
    program, name, *arguments = words
    group = RAY_COMMANDS[Path(program).name]
    _, command, _ = group.resolve_command(click.Context(group), [name])
    if file := command.make_context(name, arguments).params.get("config_or_import_path"):
        config = yaml.safe_load(Path(file).read_text())
        assert config.keys() <= ServeDeploySchema.model_fields.keys(), "Serve would ignore a key"
        for application in ServeDeploySchema.model_validate(config).applications:
            assert application.import_path == "attendant.service.app:build"
            validate_config(application.args)


class Shell:
    """Runs the command lines of one page. Each program is a method."""

    def __init__(self, monkeypatch):
        self.url, self.graph, self.fitted = None, "GRAPH", []
        self._monkeypatch = monkeypatch

    def run(self, line):
        line = line.replace(ADDRESS, str(self.url)).replace("GRAPH", self.graph)
        words = shlex.split(line, comments=True)
        while re.match("[A-Z_]+=", words[0]):
            del words[0]
        return getattr(self, f"_{Path(words[0]).name}")(*words[1:]) or ""

    def _curl(self, *words):
        command = ["curl", "-sS", "--fail-with-body", "-H", "Authorization: Bearer open-sesame"]
        done = subprocess.run([*command, *words], capture_output=True, text=True)
        assert done.returncode == 0, done.stdout + done.stderr
        self.graph = next(iter(re.findall("graph-[0-9a-f]{24}", done.stdout)), self.graph)
        for job in re.findall("job-[0-9a-f]{24}", done.stdout):
            with Client(self.url) as client:
                if words[0].endswith("/file"):
                    assert until(lambda: client.job(job).result).filename  # noqa: B023
                else:
                    self.fitted.append(client.wait(job).model)
        if words[0].endswith("/v1/models") and "-F" in words:
            self.fitted.append(json.loads(done.stdout)["id"])
        return done.stdout

    def _attendant(self, *words):
        if "url" in make_parser().parse_args(words):
            words += ("--url", self.url)
        if words[:2] == ("train", "translation"):
            words += ("--steps", "1")
        if main(words) != 0:
            pytest.fail("the command failed")

    def _export(self, *assignments):
        for assignment in assignments:
            self._monkeypatch.setenv(*assignment.split("=", 1))

    def _make(self, *words):
        subprocess.run(["make", "--dry-run", *words], cwd=ROOT, check=True, capture_output=True)

    def _python(self, flag, module, *_):
        assert importlib.util.find_spec(module)

    def _kubectl(self, *words):
        assert all(
            (ROOT / word).exists() for word in words if word.endswith((".yaml", ".py", ".txt"))
        )

    _locust = _pip = _kubectl


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_work(page, server, showroom, home, scratch, shell):
    shell.url, names = (showroom if page.stem in OF_SHOWROOM else server).url, {}
    for trained in home.glob("bundles/citations-*"):  # Saves training that model again.
        shutil.copytree(trained, scratch / "home/bundles" / trained.name, dirs_exist_ok=True)
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.M | re.S):
        if language == "python":
            exec(block.replace(ADDRESS, shell.url), names)
        elif language == "yaml":
            validate_config(yaml.safe_load(block))
            Path("attendant.yaml").write_text(block)
        elif language == "sh":
            for line in re.split(r"\n(?=[^\s#])", block.replace("\\\n", "").strip()):
                shell.run(line)
        elif language == "console":
            for example in block.split("$ ")[1:]:
                line, _, shown = example.partition("\n")
                printed = shell.run(line)
                assert all(part.strip() in printed for part in shown.split("...")), printed
        else:
            assert language in ("", "json", "text")


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("serve --precision int3", "invalid choice: 'int3'"),
        ("serve --port 70000", "the config is invalid: port"),
        ("serve --languages de-qq", "qq is not the code of a language"),
        ("serve --config missing.yaml", "missing.yaml"),
        ("serve --config misspelt.yaml", "deadline_seconds"),
        ("serve --model google-t5/t5-bass", "t5-bass is neither a folder nor a model"),
        ("serve --model ./checkpoints/missing", "missing is neither a folder"),
        ("serve --address HEAD:6379 --host 0.0.0.0", "set ATTENDANT_API_KEYS"),
        ("export google-t5/t5-small --device gpu", "invalid choice: 'gpu'"),
        ("export google-t5/t5-bass", "t5-bass is neither a folder nor a model"),
        ("export gcn.pt --graph-config misspelt.yaml --check sample.npz", "misspelt.yaml"),
        ("export gcn.pt --graph-config gcn.yaml --check missing.npz", "missing.npz"),
        ("cluster ray begin --head", "No such command 'begin'"),
        ("cluster ray start --haed", "No such option"),
        ("cluster ray start --head --port many", "'many' is not a valid integer"),
        ("cluster serve deploy deploy/missing.yaml", "deploy/missing.yaml"),
        ("cluster serve deploy misspelt.yaml", "Serve would ignore a key"),
        ("cluster serve deploy misspelt-args.yaml", "max_replica"),
    ],
)
def test_a_wrong_example_fails(command, complaint, shell, capsys):
    Path("misspelt.yaml").write_text("limits: {deadline_seconds: 60}")
    serve_config = Path("deploy/serve.yaml").read_text()
    Path("misspelt-args.yaml").write_text(serve_config.replace("max_replicas", "max_replica"))
    shell.run("export RAY_AUTH_TOKEN=SECRET")
    with pytest.raises(
        (pytest.fail.Exception, AssertionError, SystemExit, click.UsageError)
    ) as failure:
        shell.run(f"attendant {command}")
    assert complaint in f"{failure.value} {capsys.readouterr().err}"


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
