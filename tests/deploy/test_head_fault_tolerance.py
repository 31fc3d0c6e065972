"""A head node is killed and replaced, with the variables that KubeRay sets for the manifests."""

import time

import httpx
import pytest

from tests.cluster import Node, local_cluster
from tests.programs import until

pytestmark = pytest.mark.thorough


def test_a_new_head_takes_over_the_replicas_that_still_run(llama_int8, tmp_path):
    (state := tmp_path / "gcs").mkdir()
    variables = {
        "RAY_gcs_storage": "rocksdb",
        "RAY_gcs_storage_path": str(state),
        "RAY_gcs_rpc_server_reconnect_timeout_s": "600",
    }
    # A logical GPU keeps the replica off the head.
    deployment = {"num_cpus": 0, "num_gpus": 1}
    model = {"source": str(llama_int8.folder), "device": "cpu", "deployment": deployment}
    body = {"model": "m", "prompt": "Take one.", "max_tokens": 8, "temperature": 0}

    def choices():
        answer = httpx.post(f"{cluster.url}/v1/completions", json=body, timeout=30)
        return answer.is_success and answer.json()["choices"]

    with local_cluster(**variables) as cluster:
        cluster.add_nodes(1)
        cluster.deploy({"store": str(tmp_path / "store"), "models": {"m": model}})
        right, replicas = until(choices), cluster.replicas("model-m")

        command = cluster.head.process.args
        cluster.head.kill()
        killed = time.monotonic()
        liveness = f"http://127.0.0.1:{cluster.workers[0].agent_port}/api/local_raylet_healthz"
        assert httpx.get(liveness, timeout=5).is_success  # Or Kubernetes would end the workers.
        (cluster.folder / "ray_current_cluster").unlink()  # A new pod has none of the old's files.
        options = command[command.index("--head") :]
        cluster.head = Node(cluster.folder, cluster.environment, *options)
        cluster.head.wait()

        assert until(choices, 300) == right
        print(f"An answer came {time.monotonic() - killed:.0f} s after the head was killed")
        assert cluster.replicas("model-m") == replicas
