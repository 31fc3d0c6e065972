import gzip
import json
import random
import signal

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file

from attendant.export.pipeline import export_bundle
from attendant.models.training.translation import greedy
from attendant.models.training.translation.checkpoint import CheckpointWriter, Trained
from attendant.models.training.translation.corpus import Corpus, learn_vocabulary
from attendant.models.training.translation.run import Learner, Run, learning_rate
from attendant.models.training.translation.settings import PRESETS, Settings
from attendant.models.transformer.model import Transformer
from attendant.service.cli.main import main
from tests.tiny_barts import corpus

SMALL = "--layers 1 --width 16 --heads 2 --feed-forward 16 --vocabulary 80 --batch-tokens 200"
SHORT = "--steps 6 --checkpoint-steps 2 --average 2 --max-tokens 32 --warmup-steps 2"


@pytest.fixture(autouse=True)
def _handlers():
    before = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    yield
    for number, handler in before.items():
        signal.signal(number, handler)


@pytest.fixture
def train(tmp_path):
    (tmp_path / "a.en").write_text("\n".join(corpus()))
    (tmp_path / "a.de").write_text("\n".join(corpus()).upper())

    def run(out="out", flags="", files=("a.en", "a.de")):
        paths = [str(tmp_path / name) for name in files]
        options = f"{SMALL} {SHORT} {flags}".split()
        return main(["train", "translation", *paths, "--out", str(tmp_path / out), *options])

    return run


def assert_same_weights(one, other):
    torch.testing.assert_close(*(load_file(each / "model.safetensors") for each in (one, other)))


@pytest.mark.parametrize("positions", ["sinusoidal", "learned"])
def test_transformers_runs_the_checkpoint_as_training_does(tmp_path, positions):
    settings = Settings(layers=2, width=16, heads=2, feed_forward=16, positions=positions)
    tokenizer = learn_vocabulary(corpus(), 80)
    writer = CheckpointWriter(settings, tokenizer, Trained(source="en", target="de"))
    torch.manual_seed(0)
    ours = Transformer(writer.blueprint.config).eval()
    for name, weight in ours.named_parameters():
        if weight.requires_grad:
            torch.nn.init.normal_(
                weight, std=0.05 if "bias" in name else 1 if "norm" in name else 0.4
            )
    writer.write(ours.state_dict(), tmp_path)
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained(tmp_path)
    their_tokenizer, texts = transformers.AutoTokenizer.from_pretrained(tmp_path), corpus(4)
    inputs = their_tokenizer(texts, padding=True, return_tensors="pt")
    most = 2 * inputs.input_ids.shape[1] + greedy.EXTRA_TOKENS
    written = theirs.generate(**inputs, max_new_tokens=most, forced_eos_token_id=None)
    assert len(written.unique()) > 3
    expected = their_tokenizer.batch_decode(written, skip_special_tokens=True)
    assert greedy.translate(ours, tokenizer, texts) == expected


def test_a_checkpoint_is_exported_with_its_languages(train, tmp_path):
    assert train(flags="--positions learned --source EN-us --target zh_TW") == 0
    languages = export_bundle(str(tmp_path / "out"), tmp_path / "b").bundle.manifest.languages
    assert (*languages.sources, *languages.targets) == ("en", "zh-Hant")


def test_an_interrupted_run_resumes_to_the_weights_of_an_unbroken_one(
    train, tmp_path, monkeypatch, capsys
):
    assert train("whole") == 0
    step = Learner.step

    def interrupted(self, *arguments):
        if self.steps == 2:
            signal.raise_signal(signal.SIGTERM)
        return step(self, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Learner, "step", interrupted)
        assert train("broken") == 130
    assert train("broken") == 0
    assert "from step 3 of 6" in capsys.readouterr().err
    assert_same_weights(tmp_path / "whole", tmp_path / "broken")


@pytest.mark.parametrize("scores", [(1, 2), (2, 1)])
def test_the_last_checkpoints_are_averaged_unless_that_scores_worse(
    train, tmp_path, monkeypatch, scores
):
    given = iter([0, 0, 0, *scores])
    monkeypatch.setattr(Run, "_validate", lambda _: next(given))
    assert train() == 0
    kept = [torch.load(file) for file in sorted((tmp_path / "out/training").glob("step-*"))]
    before, last = (weights["embedding.weight"] for weights in kept)
    torch.testing.assert_close(
        load_file(tmp_path / "out/model.safetensors")["model.shared.weight"],
        (before + last) / 2 if scores == (1, 2) else last,
    )


def test_files_as_people_save_them_train_the_same_model(train, tmp_path):
    (tmp_path / "b.EN.txt").write_text("\r\n\r\n".join(corpus()), encoding="utf-16")
    (tmp_path / "b.de.gz").write_bytes(gzip.compress("\n\n".join(corpus()).upper().encode()))
    assert train("clean") == train("messy", files=("b.EN.txt", "b.de.gz")) == 0
    assert_same_weights(tmp_path / "clean", tmp_path / "messy")


def test_pairs_that_cannot_be_used_are_counted(train, tmp_path, capsys):
    (tmp_path / "c.en").write_text("\n".join(["", "a", "cat " * 40, "a"]))
    (tmp_path / "c.de").write_text("\n".join(["A", "", "A", "A"]))
    assert train(files=("c.en", "c.de"), flags=f"--validation {tmp_path}/a.en {tmp_path}/a.de") == 0
    assert "2 have an empty side and 1 are longer than 32 tokens" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"files": ("a.en", "short.de")}, "has 200 lines and"),
        ({"files": ("a.en", "short.de")}, "short.de has 2;"),
        ({"files": ("short.de", "short.de"), "flags": "--source en"}, "too few"),
        ({"files": ("a.en", "a.en")}, "both sides are en"),
        ({"files": ("a.en", "a.src")}, "give --target"),
        ({"flags": "--source english"}, "--source should be a language code"),
        ({"flags": "--heads 3"}, "3 heads cannot share"),
        ({"flags": "--width 30"}, "a multiple of 8"),
        ({"flags": "--dropout 1"}, "--dropout should be less than 1"),
        ({"flags": "--learning-rate 1e30"}, "diverged"),
        ({"out": "."}, "no run"),
    ],
)
def test_a_mistake_is_named(train, tmp_path, capsys, options, words):
    (tmp_path / "short.de").write_text("a\nb")
    (tmp_path / "training").mkdir()
    (tmp_path / "a.src").write_text("\n".join(corpus()))
    assert train(**options) == 1
    assert words in capsys.readouterr().err


def test_a_run_is_resumed_only_as_it_began(train, tmp_path, capsys):
    assert train() == 0
    assert train(flags="--dropout 0.3", files=("a.de", "a.en")) == 1
    assert "dropout 0.1, the pair en-de, other text" in capsys.readouterr().err
    assert train(flags="--steps 8") == 0
    assert "from step 6 of 8" in capsys.readouterr().err
    assert train() == 1
    assert "past that already" in capsys.readouterr().err
    (tmp_path / "out/training/state.pt").unlink()
    assert train() == 1
    assert "holds a model" in capsys.readouterr().err
    (tmp_path / "out/training/state.pt").write_bytes(b"broken")
    assert train() == 1
    (tmp_path / "out/training/plan.json").write_text(json.dumps({"format_version": 2}))
    assert train() == 1
    damaged, newer = capsys.readouterr().err.splitlines()
    assert "is damaged" in damaged
    assert "upgrade Attendant" in newer


def test_an_epoch_has_each_pair_once_in_batches_within_the_budget():
    chance = random.Random(0)
    pairs = [("a " * chance.randint(1, 30), "b " * chance.randint(1, 30)) for _ in range(300)]
    text = Corpus.of(learn_vocabulary(["a b"], 10), pairs)
    batches, seen = text.batches(np.arange(300), 100, seed=0), []
    while len(seen) < 300:
        rows = next(batches)
        assert max(side.padded(rows).numel() for side in (text.sources, text.targets)) <= 100
        seen += rows.tolist()
    assert sorted(seen) == list(range(300))


@pytest.mark.parametrize("step", [1, 2000, 4000, 100_000])
def test_the_base_preset_has_the_papers_schedule(step):
    papers = 512**-0.5 * min(step**-0.5, step * 4000**-1.5)
    assert learning_rate(PRESETS["base"], step) == pytest.approx(papers, rel=0.01)


def test_a_batch_in_several_passes_learns_what_one_pass_does(train, tmp_path, monkeypatch):
    monkeypatch.setattr(f"{Run.__module__}._multiplies_bfloat16", lambda _: False)
    assert train("one", "--dropout 0") == 0
    monkeypatch.setattr(f"{Run.__module__}.PASS_TOKENS", 60)
    assert train("many", "--dropout 0") == 0
    one, many = (load_file(tmp_path / name / "model.safetensors") for name in ("one", "many"))
    torch.testing.assert_close(
        one["model.shared.weight"], many["model.shared.weight"], atol=1e-4, rtol=0
    )


def test_pairs_that_are_trained_on_are_not_scored(tmp_path):
    (tmp_path / "training").mkdir()
    pairs, scored = [(line, line.upper()) for line in corpus()], []
    settings = PRESETS["tiny"].model_copy(update={"vocabulary": 80, "layers": 1, "width": 32})
    validation, languages = (
        [pairs[0], ("a new one", "A NEW ONE")],
        Trained(source="en", target="de"),
    )
    run = Run(pairs, validation, languages, settings, tmp_path, lambda _, r: scored.extend(r) or 0)
    run.finish()
    assert (scored, run.warnings[-1].code) == (["A NEW ONE"], "pairs_seen")


def test_a_corpus_in_another_encoding(train, tmp_path, capsys):
    (tmp_path / "b.de").write_bytes("\n".join(f"ü {line}" for line in corpus()).encode("cp1252"))
    assert train(flags="--encoding utf-8", files=("a.en", "b.de")) == 1
    assert "b.de, line 1: it is not utf-8" in capsys.readouterr().err
