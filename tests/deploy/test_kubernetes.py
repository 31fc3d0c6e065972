"""The manifests, in a real Kubernetes API server on loopback. It has no operator and no nodes."""

import gzip
import secrets
import ssl
import subprocess
from pathlib import Path

import httpx
import pytest
import yaml

from attendant.service.serve.network import free_ports
from tests.programs import installed, started, until

pytestmark = pytest.mark.thorough

MANIFESTS = sorted((Path(__file__).parents[2] / "deploy" / "kuberay").iterdir())
DEFINITION = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/rayservices.ray.io"
SERVICES = "/apis/ray.io/v1/namespaces/default/rayservices"


def apply(client, path, resource, **params):
    """What `kubectl apply --server-side --validate=strict` sends."""
    return client.patch(
        path,
        content=resource if isinstance(resource, bytes) else yaml.safe_dump(resource),
        params={"fieldManager": "test", "fieldValidation": "Strict", **params},
        headers={"Content-Type": "application/apply-patch+yaml"},
    )


@pytest.fixture(scope="module")
def kubernetes(data, tmp_path_factory):
    etcd, apiserver, openssl = map(installed, ("etcd", "kube-apiserver", "openssl"))
    folder, token = tmp_path_factory.mktemp("kubernetes"), secrets.token_hex(16)
    store, peer, address = (f"127.0.0.1:{port}" for port in free_ports(3))
    (folder / "tokens").write_text(f"{token},test,test,system:masters\n")
    certificate = [openssl, "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=test"]
    certificate += ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", "key", "-out", "cert"]
    subprocess.run(certificate, cwd=folder, check=True, capture_output=True)
    etcd_options = {
        "listen-client-urls": f"http://{store}",
        "advertise-client-urls": f"http://{store}",
        "listen-peer-urls": f"http://{peer}",
        "initial-advertise-peer-urls": f"http://{peer}",
        "initial-cluster": f"default=http://{peer}",
    }
    options = {
        "etcd-servers": f"http://{store}",
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "secure-port": address.split(":")[1],
        "endpoint-reconciler-type": "none",
        "service-cluster-ip-range": "10.0.0.0/24",
        "tls-cert-file": "cert",
        "tls-private-key-file": "key",
        "token-auth-file": "tokens",
        "authorization-mode": "RBAC",
        "service-account-issuer": f"https://{address}",
        "service-account-key-file": "key",
        "service-account-signing-key-file": "key",
    }
    with (
        started([etcd, *flags(etcd_options)], folder / "etcd.log"),
        started([apiserver, *flags(options)], folder / "apiserver.log"),
        httpx.Client(
            base_url=f"https://{address}",
            headers={"Authorization": f"Bearer {token}"},
            verify=ssl.create_default_context(cafile=folder / "cert"),
            timeout=60,
        ) as client,
    ):
        until(lambda: client.get("/api/v1/namespaces/default").is_success)
        definition = gzip.decompress((data / "kuberay/ray.io_rayservices.yaml.gz").read_bytes())
        apply(client, DEFINITION, definition).raise_for_status()
        until(lambda: client.get(SERVICES).is_success)
        # No controller runs that would make it.
        account = {"metadata": {"name": "default"}}
        client.post("/api/v1/namespaces/default/serviceaccounts", json=account).raise_for_status()
        yield client


def flags(options):
    return [f"--{name}={value}" for name, value in options.items()]


@pytest.mark.parametrize("file", MANIFESTS, ids=lambda file: file.stem)
def test_a_manifest_is_accepted_and_a_misspelt_field_is_not(kubernetes, file):
    answer = apply(kubernetes, f"{SERVICES}/attendant", file.read_bytes())
    assert answer.is_success, answer.text
    assert "warning" not in answer.headers
    misspelt = file.read_bytes().replace(b"maxReplicas", b"maxReplica")
    answer = apply(kubernetes, f"{SERVICES}/attendant", misspelt)
    assert answer.is_error
    assert "maxReplica:" in answer.json()["message"]


@pytest.mark.parametrize("file", MANIFESTS, ids=lambda file: file.stem)
def test_each_template_makes_a_pod_of_the_restricted_security_standard(kubernetes, file):
    """The definition checks only a template's types, and not, say, that its volumes exist."""
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"labels": labels}}
    apply(kubernetes, "/api/v1/namespaces/default", namespace).raise_for_status()
    cluster = yaml.safe_load(file.read_text())["spec"]["rayClusterConfig"]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", **group["template"]}
        pod["metadata"]["name"] = "ray"
        answer = apply(kubernetes, "/api/v1/namespaces/default/pods/ray", pod, dryRun="All")
        assert answer.is_success, answer.text
