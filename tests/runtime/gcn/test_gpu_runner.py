"""The GPU's way of running a GCN: on the CPU, over stand-ins for CUDA, and on a real card."""

import shutil
import tarfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import onnx
import pytest

from attendant.core.errors import DeviceError
from attendant.graphs.overlay import Overlay
from attendant.runtime.backends.cuda import count_gpus
from attendant.runtime.gcn import gpu
from attendant.runtime.gcn.bundle import open_graph_bundle
from attendant.runtime.gcn.device import DeviceSession
from attendant.runtime.gcn.gpu import GpuGcnRunner
from attendant.runtime.gcn.runner import GcnInput, GcnRunner
from attendant.runtime.gcn.subgraph import k_hop_subgraph
from attendant.service.config.schema import Config
from attendant.service.serve.bundles import ensure_bundles
from attendant.service.serve.deployments import reservation
from attendant.service.tasks.graphs.models import GraphModel, GraphModelRegistry
from tests.graph_samples import random_arrays, random_bundle, read
from tests.runtime.backends import over_stand_ins
from tests.runtime.backends.cuda_rehearsal import left_to_the_cpu

ON_GPU = [pytest.mark.gpu, pytest.mark.skipif(not count_gpus(), reason="there is no GPU")]
CONFIGS = {
    "symmetric": {"widths": (5, 64, 64, 3), "layer_norms": 1, "activation": "gelu"},
    "mean": {
        "self_loops": False,
        "self_weight": True,
        "unit_length": True,
        "activation": "sigmoid",
    },
    "max": {"self_loops": False, "widths": (5, 4, 6, 3), "activation": "elu"},
    "sum": {"widths": (5, 4), "head_widths": (6, 3), "leading_width": 7, "activation": "tanh"},
    "attention": {"self_loops": False, "attention": ({"count": 2}, {"count": 3, "concat": False})},
}


@pytest.fixture(scope="module")
def bundles(tmp_path_factory):
    return {
        name: random_bundle(tmp_path_factory.mktemp(name), aggregation=name, **config)
        for name, config in CONFIGS.items()
    }


def input_of(runner, targets=None):
    """A weighted graph with a hub, and with nodes that no edge reaches."""
    arrays, leaves = random_arrays(300, edges=500), np.arange(1, 150)
    arrays = replace(arrays, edge_index=np.hstack([arrays.edge_index, [leaves, 0 * leaves]]))
    weights = 0.5 + np.arange(arrays.edge_index.shape[1]) % 3 / 2
    graph = Overlay(read(arrays.npz(edge_weight=weights), directed=True))
    subgraph = k_hop_subgraph(graph, runner.config, targets)
    return GcnInput.of(subgraph, arrays.x[subgraph.nodes])


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=ON_GPU)])
@pytest.mark.parametrize("name", CONFIGS)
@pytest.mark.parametrize("targets", [None, np.array([0, 7, 299])])
def test_the_results_are_those_of_the_cpu(bundles, name, targets, device, monkeypatch):
    monkeypatch.setattr(gpu, "BLOCK_CELLS", 512)
    runner = GpuGcnRunner(replace(bundles[name], device=device))
    gcn_input = input_of(runner, targets)
    expected = GcnRunner(bundles[name]).run(gcn_input, embeddings=True)
    with ThreadPoolExecutor(2) as pool:
        found = runner.run_on_device(
            gcn_input, lambda blocks: list(pool.map(lambda run: run(), blocks)), embeddings=True
        )
    np.testing.assert_allclose(found.states, expected.states, rtol=1e-4, atol=1e-4)
    np.testing.assert_allclose(found.embeddings, expected.embeddings, rtol=1e-4, atol=1e-4)


def test_so_are_those_of_the_first_releases_bundle(tmp_path):
    with tarfile.open(Path(__file__).parents[2] / "release" / "files.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    runner = GpuGcnRunner(open_graph_bundle(tmp_path / "bundles" / "gcn"))
    subgraph = input_of(runner).subgraph
    features = np.random.default_rng(0).standard_normal((300, runner.config.widths[0]), np.float32)
    gcn_input = GcnInput.of(subgraph, features)
    found, expected = runner.run_on_device(gcn_input), runner.run(gcn_input)
    np.testing.assert_allclose(found.states, expected.states, atol=1e-4)


def test_it_needs_no_files_once_loaded(bundles, tmp_path):
    copy = open_graph_bundle(shutil.copytree(bundles["symmetric"].folder, tmp_path / "copy"))
    runner = GpuGcnRunner(copy)
    shutil.rmtree(copy.folder)
    found, expected = (run(input_of(runner)) for run in (runner.run_on_device, runner.run))
    np.testing.assert_allclose(found.states, expected.states, atol=1e-4)


@pytest.mark.skipif(count_gpus() > 0, reason="this machine has a GPU")
def test_only_a_large_subgraph_goes_to_the_gpu(bundles, monkeypatch):
    runner = GraphModel("m", "", replace(bundles["sum"], device="cuda")).runner
    gcn_input = input_of(runner)
    assert len(runner.run(gcn_input).states) == 300
    monkeypatch.setattr(gpu, "MIN_EDGES", gcn_input.subgraph.edges.nnz)
    with pytest.raises(DeviceError, match="no NVIDIA GPU"):
        runner.run(gcn_input)


def test_a_subgraph_that_does_not_fit_runs_on_the_cpu(bundles, monkeypatch, caplog):
    runner = GpuGcnRunner(bundles["sum"])
    expected = runner.run(input_of(runner)).states
    monkeypatch.setattr(gpu, "MIN_EDGES", 0)

    def out_of_memory(session, rows, width):
        raise RuntimeError("CUDA failure 2: out of memory")

    monkeypatch.setattr(DeviceSession, "zeros", out_of_memory)
    np.testing.assert_array_equal(runner.run(input_of(runner)).states, expected)
    assert "does not fit" in caplog.text


def test_a_fitted_model_runs_on_the_device_of_its_replica(bundles):
    store = Mock(blob=lambda *_: nullcontext(bundles["sum"].folder))
    runners = (GraphModelRegistry({}, on).find(store, "m").runner for on in ("cpu", "cuda"))
    assert list(map(type, runners)) == [GcnRunner, GpuGcnRunner]


@pytest.mark.parametrize(
    ("model", "ingress", "device", "reserved"),
    [
        ({}, {}, "cpu", 0),
        ({}, {"num_gpus": 0.5}, "cuda", 0.5),
        ({"device": "cpu"}, {"num_gpus": 1}, "cpu", 1),
        ({"device": "cuda"}, {}, "cuda", 1),
        ({"deployment": {"num_gpus": 1}}, {}, "cuda", 0),
        ({"deployment": {}}, {"num_gpus": 1}, "cpu", 1),
    ],
)
def test_the_config_chooses_the_device(bundles, model, ingress, device, reserved):
    source = str(bundles["sum"].folder)
    config = Config(models={"m": {"source": source, **model}}, deployment=ingress)
    found = ensure_bundles(config)
    assert (found.by_name["m"].device, reservation(config, found).gpus) == (device, reserved)


def rehearse(*folders):
    """The operators without a CUDA kernel, and the shape of each model's result."""
    on_cpu, shapes = [], []
    for folder in map(Path, folders):
        for file in sorted(folder.glob("*.onnx")):
            on_cpu += left_to_the_cpu(onnx.load(file))
        runner = GpuGcnRunner(replace(open_graph_bundle(folder), device="cuda"))
        shapes.append(runner.run_on_device(input_of(runner)).states.shape)
    return on_cpu, shapes


@pytest.mark.thorough
def test_cuda_has_every_kernel_but_elu_and_takes_our_inputs(bundles, tmp_path):
    folders = [bundle.folder for bundle in bundles.values()]
    on_cpu, shapes = over_stand_ins.call(tmp_path, rehearse, *folders)
    assert on_cpu == ["Elu"] * 2
    assert shapes == [[300, each.manifest.card.config.widths[-1]] for each in bundles.values()]
