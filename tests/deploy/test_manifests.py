import gzip
import re
from pathlib import Path

import jsonschema
import pytest
import yaml
from ray.serve.schema import ServeDeploySchema

from attendant.core.errors import StartupError
from attendant.service.config.schema import Limits
from attendant.service.config.sources import load_config, validate_config
from attendant.service.serve.haproxy import HARD_STOP, check_deadline
from attendant.service.serve.quiet_ray import (
    cluster_environment,
    quiet_environment,
)

ROOT = Path(__file__).parents[2]
DEPLOY = ROOT / "deploy"
MANIFESTS = ["kuberay/cpu.yaml", "kuberay/gpu.yaml"]


def read(name):
    return yaml.safe_load((DEPLOY / name).read_text())


def closed(schema):
    """Kubernetes drops an unknown field without a word. Here it is a fault."""
    if not isinstance(schema, dict):
        return schema
    inner = {key: closed(schema[key]) for key in ("items", "additionalProperties") if key in schema}
    if "properties" in schema:
        properties = {name: closed(each) for name, each in schema["properties"].items()}
        inner |= {"properties": properties, "additionalProperties": False}
    return schema | inner


@pytest.fixture(scope="module")
def definition(data):
    text = gzip.decompress((data / "kuberay/ray.io_rayservices.yaml.gz").read_bytes())
    whole = yaml.load(text, yaml.CSafeLoader)
    (version,) = (each for each in whole["spec"]["versions"] if each["name"] == "v1")
    return jsonschema.Draft7Validator(closed(version["schema"]["openAPIV3Schema"]))


@pytest.mark.parametrize("name", MANIFESTS)
def test_a_manifest_follows_kuberays_definition(definition, name):
    definition.validate(manifest := read(name))
    manifest["spec"]["rayClusterConfig"]["workerGroupSpecs"][0]["maxReplica"] = 1
    assert not definition.is_valid(manifest)


@pytest.mark.parametrize("name", [*MANIFESTS, "serve.yaml"])
def test_a_serve_config_follows_rays_schema_and_ours(name):
    whole = read(name)
    whole = yaml.safe_load(whole["spec"]["serveConfigV2"]) if "spec" in whole else whole
    (application,) = ServeDeploySchema.model_validate(whole).applications
    assert whole.keys() <= ServeDeploySchema.model_fields.keys()
    config = validate_config(application.args)
    assert (config.store is not None, config.allow_unauthenticated) == (True, False)
    assert (config.device_of("t5-small") == "cuda") == ("gpu" in name)


@pytest.mark.parametrize("name", MANIFESTS)
def test_each_pod_starts_ray_quietly_with_probes_and_not_as_root(name):
    cluster = read(name)["spec"]["rayClusterConfig"]
    assert f"ray=={cluster['rayVersion']}\n" in (ROOT / "constraints.txt").read_text()
    assert cluster["authOptions"]["mode"] == "token"
    (autoscaler,) = cluster["autoscalerOptions"]["args"]
    assert "attendant cluster $KUBERAY_GEN_AUTOSCALER_START_CMD" in autoscaler
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = group["template"]["spec"]
        (container,) = pod["containers"]
        assert pod["securityContext"]["runAsNonRoot"]
        assert "attendant cluster $KUBERAY_GEN_RAY_START_CMD" in container["command"][-1]
        assert container.keys() >= {"readinessProbe", "livenessProbe"}


@pytest.mark.parametrize("name", MANIFESTS)
def test_an_update_cuts_no_request_and_keys_follow_the_secret(name):
    spec = read(name)["spec"]
    (application,) = yaml.safe_load(spec["serveConfigV2"])["applications"]
    deadline_s = validate_config(application["args"]).limits.deadline_s
    assert spec["rayClusterDeletionDelaySeconds"] > deadline_s
    cluster = spec["rayClusterConfig"]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = group["template"]["spec"]
        (container,) = pod["containers"]
        (volume,) = (each["name"] for each in pod["volumes"] if "secret" in each)
        (mount,) = (each for each in container["volumeMounts"] if each["name"] == volume)
        variables = {each["name"]: each["value"] for each in container["env"]}
        assert variables["ATTENDANT_API_KEYS_FILE"] == f"{mount['mountPath']}/ATTENDANT_API_KEYS"


def test_a_node_refuses_a_deadline_that_its_proxy_would_cut(monkeypatch):
    monkeypatch.setenv("RAY_AUTH_TOKEN", "secret")
    monkeypatch.setenv(HARD_STOP, cluster_environment()[HARD_STOP])
    check_deadline(Limits().deadline_s + Limits().media_seconds)
    with pytest.raises(StartupError, match=f"{HARD_STOP}=100060"):
        check_deadline(100_000)


@pytest.mark.parametrize("name", ["Dockerfile", "Dockerfile.cuda"])
def test_an_image_keeps_ray_quiet_and_is_not_root(name, tmp_path):
    text = (DEPLOY / name).read_text()
    settings = dict(re.findall(r"(RAY_\w+)=(\S+)", text))
    assert len(settings) == 3
    assert settings.items() <= quiet_environment(tmp_path).items()
    assert "echo '{}' > /home/attendant/ray_bootstrap_config.yaml" in text
    assert re.findall(r"^USER (.*)", text, re.M) == ["1000"]


def test_compose_mounts_files_that_exist():
    services = read("compose.yaml")["services"]
    sources = [each.split(":")[0] for service in services.values() for each in service["volumes"]]
    assert [(DEPLOY / each).exists() for each in sources if each.startswith(".")] == [True] * 4


def test_the_example_config_loads():
    assert list(load_config(DEPLOY / "attendant.yaml").models) == ["t5-base", "t5-small"]
