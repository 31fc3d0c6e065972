"""Our graphs against ONNX Runtime's real CUDA provider, over stand-ins for NVIDIA's libraries."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from attendant.export.pipeline import export_bundle
from tests.runtime.backends import cuda_stand_ins


@pytest.fixture(scope="module")
def rehearse(tmp_path_factory):
    environment = cuda_stand_ins.environment(tmp_path_factory.mktemp("libraries"))

    def run(bundle):
        command = [sys.executable, "-m", "tests.runtime.backends.cuda_rehearsal", bundle.folder]
        root = Path(__file__).parents[3]
        done = subprocess.run(command, env=environment, cwd=root, capture_output=True, text=True)
        return done.stderr if done.returncode else json.loads(done.stdout)

    return run


@pytest.fixture
def whisper_for_cuda(media):
    return media.bundle("whisper", "fp16", "cuda")


@pytest.mark.parametrize(
    ("bundle", "shape_operators"),
    [("for_cuda", ["Concat"] * 2), ("whisper_for_cuda", ["Concat"] * 2), ("rows_for_cuda", [])],
)
def test_every_operator_has_a_kernel_and_attention_takes_our_inputs(
    rehearse, request, bundle, shape_operators
):
    report = rehearse(request.getfixturevalue(bundle))
    assert isinstance(report, dict), report
    assert report["on_cpu"] == shape_operators
    assert report["attention_calls"] >= 8


def test_a_bundle_for_the_cpu_fails_both_checks(rehearse, llama_int8, checkpoint, tmp_path):
    assert {"MatMulIntegerToFloat", "GroupQueryAttention"} <= set(rehearse(llama_int8)["on_cpu"])
    with_weights = export_bundle(str(checkpoint), tmp_path, precision="fp16").bundle
    assert "output_qk optional output is not supported" in rehearse(with_weights)
