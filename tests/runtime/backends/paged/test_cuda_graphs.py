"""The paged back end on the real CUDA provider, over stand-ins for NVIDIA's libraries."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from attendant.core.errors import DeviceError
from attendant.export.pipeline import export_bundle
from attendant.runtime.backends.cache_sizes import ACTIVATION_BYTES
from attendant.runtime.backends.cuda import Card, check_card
from attendant.runtime.backends.kv_tensors import DevicePages
from attendant.runtime.bundle.transformer import open_bundle
from tests.decoding import Sampled, Workers
from tests.runtime.backends import cuda_stand_ins, over_stand_ins
from tests.tiny_decoders import VOCABULARY, save_checkpoint

HARMLESS = (
    "Launch",
    "CallConfiguration",
    "GetLastError",
    "FuncSetAttribute",
    "EndCapture",
    "MemsetAsync",
    "MemcpyAsync",
)
"""A copy between the host and the device would show as bytes."""
OTHERS = [
    ("llama", "bf16"),
    ("gpt2", "fp16"),
    ("gemma2", "bf16"),
    ("gemma3_text", "bf16"),
    ("phi3", "int4"),
]


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return cuda_stand_ins.environment(tmp_path_factory.mktemp("libraries"))


@pytest.mark.parametrize(
    ("family", "precision"),
    [("qwen3", "bf16"), *(pytest.param(*each, marks=pytest.mark.thorough) for each in OTHERS)],
)
def test_a_decoding_step_is_one_replay_without_synchronisation(
    environment, tmp_path, family, precision
):
    checkpoint = str(save_checkpoint(tmp_path / family, family))
    export_bundle(checkpoint, tmp_path / "out", precision=precision, device="cuda")
    command = [sys.executable, "-m", "tests.runtime.backends.paged.cuda_trace", tmp_path / "out"]
    root = Path(__file__).parents[4]
    done = subprocess.run(command, env=environment, cwd=root, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)

    assert list(report["on_cpu"].values()) == [[], [], []]
    assert report["captured"]["__cudaLaunchKernel"] > 20
    assert [name for name in report["captured"] if not any(ok in name for ok in HARMLESS)] == []
    assert report["greedy"]["cudaGraphLaunch"] == report["sampled"]["cudaGraphLaunch"] == 1
    assert [name for name in report["greedy"] if "Kernel" in name or "cublas" in name] == []
    assert report["sampled"]["bytes to the host"] < 4 * VOCABULARY


def megabytes_as_load_grows(folder):
    bundle, count = open_bundle(Path(folder)), cuda_stand_ins.counter()
    bundle, taken = replace(bundle, device="cuda"), []

    def note():
        taken.append(count()["bytes allocated"] // 2**20)

    workers = Workers(bundle, rows=256, cache_bytes=2**26, threads=1)
    workers.each[0].warm_up()
    note()
    for n in range(1, 64):
        Sampled(workers, [5] * n, 80, (n,), ignore_eos=True, temperature=1, top_p=0.8)
        workers.step()
    assert len(workers.each[0].scheduler.batch.groups) == 63
    note()
    DevicePages(600 * 2**20)
    note()
    return taken


def test_the_card_gives_no_more_memory_than_was_planned(tmp_path):
    checkpoint = str(save_checkpoint(tmp_path / "in", vocab_size=50_000, num_hidden_layers=1))
    export_bundle(checkpoint, tmp_path / "out", device="cuda")
    warm, loaded, more = over_stand_ins.call(tmp_path, megabytes_as_load_grows, tmp_path / "out")
    assert loaded <= 1.1 * warm < ACTIVATION_BYTES / 2**20
    assert more - loaded == 600


@pytest.mark.parametrize(
    ("card", "words"),
    [
        (Card((7, 0), 13000), "capability 7.0"),
        (Card((10, 0), 13000), "capability 10.0"),
        (Card((9, 0), 12040), r"runs CUDA 12\.4.*version 580"),
    ],
)
def test_a_card_or_driver_that_the_wheel_lacks_is_refused(card, words):
    check_card(Card((8, 7), 13010))
    with pytest.raises(DeviceError, match=words):
        check_card(card)
