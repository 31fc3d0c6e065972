"""The paged back end on the real CUDA provider, over stand-ins for NVIDIA's libraries."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from attendant.core.errors import DeviceError
from attendant.export.pipeline import export_bundle
from attendant.runtime.backends.cuda import Card, check_card
from tests.runtime.backends import cuda_stand_ins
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
OTHERS = [("gpt2", "fp16"), ("gemma2", "bf16"), ("gemma3_text", "bf16"), ("phi3", "int4")]


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return cuda_stand_ins.environment(tmp_path_factory.mktemp("libraries"))


@pytest.mark.parametrize(
    ("family", "precision"),
    [("llama", "bf16"), *(pytest.param(*each, marks=pytest.mark.thorough) for each in OTHERS)],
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
