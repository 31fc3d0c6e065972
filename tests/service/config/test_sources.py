import re
from pathlib import Path

import pytest

from attendant.core.errors import StartupError
from attendant.service.config.schema import Config
from attendant.service.config.sources import load_config

ROOT = Path(__file__).parents[3]
CLEAN = "# Für uns\nport: 9000\nlimits: {texts: 5}\nmodels:\n  mine:\n    source: a/b\n"


@pytest.fixture
def file(tmp_path):
    (tmp_path / "config.yaml").write_text(CLEAN, encoding="utf-8")
    return tmp_path / "config.yaml"


def test_the_defaults():
    config = load_config()
    assert (config.host, config.port, list(config.models)) == (
        "127.0.0.1",
        8000,
        ["t5-small", "smollm2-135m-instruct", "all-minilm-l6-v2", "citations"],
    )


def test_flags_beat_the_environment_which_beats_the_file(file, monkeypatch):
    assert load_config(file, port=None).port == 9000
    monkeypatch.setenv("ATTENDANT_PORT", "9001")
    monkeypatch.setenv("ATTENDANT_LIMITS_DEADLINE_S", "2.5")
    config = load_config(file)
    assert (config.port, config.limits.deadline_s, config.limits.texts) == (9001, 2.5, 5)
    assert load_config(file, port=9002).port == 9002


def test_a_kubernetes_service_link_is_not_a_port(monkeypatch):
    monkeypatch.setenv("ATTENDANT_PORT", "tcp://attendant:80")
    assert load_config().port == 8000


def test_model_flags_replace_the_models(file):
    config = load_config(file, models=["google/Flan-T5-small", "x=./My Model/"], precision="fp32")
    assert {name: (model.source, model.precision) for name, model in config.models.items()} == {
        "flan-t5-small": ("google/Flan-T5-small", "fp32"),
        "x": ("./My Model/", "fp32"),
    }
    with pytest.raises(StartupError, match="two models are named 'b'"):
        load_config(models=["a/b", "c/B"])


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(file, encoding):
    expected = load_config(file)
    file.write_bytes(CLEAN.replace("\n", "\r\n").encode(encoding))
    assert load_config(file) == expected


@pytest.mark.parametrize("text", ["", "limits:\n  # texts: 5\n"])
def test_empty_sections_mean_the_defaults(file, text):
    file.write_text(text)
    assert load_config(file) == Config()


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("prot: 1", "unknown field 'prot'; did you mean 'port'?"),
        ("limits: {deadline: 1}", "did you mean 'deadline_s'?"),
        ("models: {a: {source: b, cache: 1}}", "'models.a.cache'; did you mean 'cache_mb'?"),
        ("models: {a: {precision: int8}}", "models.a.source is required"),
        ("models: {a: {source: b, precision: int2}}", "'int8' or 'int4'"),
        ("models: {a: {source: b, languages: [german]}}", "such as en-de"),
        ("models: {a: {source: b, prompt: 'go: '}}", "name it in languages"),
        ("models: {a/b: {source: b}}", "a model's name"),
        ("models: [a]", "models should be an object"),
        ("port: 70000", "65535"),
        ("port: 1\nport: 2", "line 2: the key 'port' is repeated"),
        ("port: 1\n\thost: a", "line 2"),
        ("- port", "should hold keys"),
        ("host: !!python/object/apply:os.getcwd []", "line 1"),
    ],
)
def test_a_fault_is_named_in_one_line(file, text, said):
    file.write_text(text)
    with pytest.raises(StartupError, match=re.escape(said)) as caught:
        load_config(file)
    assert "\n" not in str(caught.value)


def test_the_example_config_is_valid():
    assert len(load_config(ROOT / "deploy" / "attendant.yaml").models) == 2
