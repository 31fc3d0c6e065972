"""Turns a `deployment` section of the config into Ray Serve's options and autoscaling policy."""

import os
import warnings
from dataclasses import dataclass
from typing import Any

import ray
from ray import serve
from ray._private.state import state
from ray.serve.config import AutoscalingContext

from attendant.core.errors import StartupError
from attendant.runtime.bundle.transformer import Bundle
from attendant.runtime.bundles import Bundles
from attendant.service.config.schema import Config

LOAD = "load"

MAX_ONGOING_REQUESTS = 100_000
"""So high that our queue refuses first. In Ray's, bodies would pile up and delay health checks."""
SURGE_PERCENT = 25
PAST_DEADLINE_S = 5
"""A stopping replica waits this long past the deadline, so that its requests get their 504."""
LOAD_REPORT_S = 1
LOAD_WINDOW_S = 5
QUIET_LOGS = {"enable_access_log": False, "log_level": "WARNING", "encoding": "JSON"}


def scale_by_load(context: AutoscalingContext) -> tuple[float, dict[str, object]]:
    """The autoscaling policy: how many replicas the sequences that they report as `LOAD` need.

    Serve's own counts requests, though one may be a word and another a book at beam 16. A request
    that has reached no replica counts as one sequence. Serve adds the delays and the bounds.
    """
    assert context.config is not None
    reported = (context.aggregated_metrics or {}).get(LOAD, {})
    load = max(sum(reported.values()) + context.total_queued_requests, context.total_num_requests)
    return load / context.config.target_ongoing_requests, {}


@dataclass(frozen=True)
class ReplicaResources:
    """The resources that each replica of a deployment reserves."""

    cpus: float
    gpus: float


def local_models(config: Config) -> list[str]:
    """The models that run in the replicas of `config.deployment`."""
    return [name for name, model in config.models.items() if model.deployment is None]


def reservation(config: Config, bundles: Bundles) -> ReplicaResources:
    """By default, ingress replicas reserve no CPU, since a container may have less than one."""
    devices = {b.device for name, b in bundles.by_name.items() if name in local_models(config)}
    deployment = config.deployment
    return ReplicaResources(deployment.num_cpus or 0, deployment.num_gpus or int("cuda" in devices))


def longest_request_s(config: Config, bundles: Bundles) -> float:
    """A recording's deadline starts anew at each window, so it gets its own length besides."""
    has_speech = any(bundle.manifest.speech for bundle in bundles.of_kind(Bundle).values())
    return config.limits.deadline_s + (config.limits.media_seconds if has_speech else 0)


def make_deployment(
    replica: Any, name: str, config: Config, bundles: Bundles, **options: Any
) -> Any:
    deployment, reserved = config.deployment, reservation(config, bundles)
    if deployment.min_replicas == deployment.most_replicas:
        options["num_replicas"] = deployment.min_replicas
    else:
        options["autoscaling_config"] = {
            "min_replicas": deployment.min_replicas,
            "max_replicas": deployment.most_replicas,
            "target_ongoing_requests": deployment.target_load,
            "upscale_delay_s": deployment.upscale_delay_s,
            "downscale_delay_s": deployment.downscale_delay_s,
            "metrics_interval_s": LOAD_REPORT_S,
            "look_back_period_s": LOAD_WINDOW_S,
            "policy": {"policy_function": scale_by_load},
        }
    with warnings.catch_warnings():
        # Serve deprecates this for a variable that it does not read yet.
        warnings.filterwarnings("ignore", ".*metrics_interval_s")
        return serve.deployment(
            replica,
            name=name,
            ray_actor_options={"num_cpus": reserved.cpus, "num_gpus": reserved.gpus},
            max_ongoing_requests=MAX_ONGOING_REQUESTS,
            max_surge_percent=SURGE_PERCENT if deployment.surge else 0,
            graceful_shutdown_timeout_s=longest_request_s(config, bundles) + PAST_DEADLINE_S,
            graceful_shutdown_wait_loop_s=0.1,
            health_check_period_s=1,
            health_check_timeout_s=5,
            logging_config=QUIET_LOGS,
            **options,
        )


def check_cluster_capacity(config: Config, bundles: Bundles) -> None:
    """Refuse a config that needs more CPUs or GPUs than there are. Serve would wait for ever."""
    if _may_grow():
        return
    own = {name: config.alone(name) for name in config.models if name not in local_models(config)}
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    totals, spare = ({"CPU": 0.0, "GPU": 0.0} for _ in range(2))
    for name, part in {"the server": config, **own}.items():
        reserved = reservation(part, bundles)
        needs = {"CPU": reserved.cpus, "GPU": reserved.gpus}
        if not any(all(node.get(kind, 0) >= needs[kind] for kind in needs) for node in nodes):
            wanted = " and ".join(f"{count:g} {kind}" for kind, count in needs.items() if count)
            most = (f"{max(node.get(kind, 0) for node in nodes):g} {kind}" for kind in needs)
            raise StartupError(
                f"a replica of {name} needs {wanted}, and the most on any node is "
                f"{' and '.join(most)}; add such a node, or ask for less"
            )
        for kind, count in needs.items():
            totals[kind] += count * part.deployment.min_replicas
            spare[kind] = max(spare[kind], 0 if part.deployment.min_replicas else count)
    for kind, total in totals.items():
        if round(total, 4) > (present := sum(node.get(kind, 0) for node in nodes)):
            raise StartupError(
                f"the deployments' min_replicas need {total:g} {kind}, and there are {present:g}; "
                f"lower them, or num_{kind.lower()}s"
            )
        if round(total + spare[kind], 4) > present:
            raise StartupError(
                f"the deployments' min_replicas take {total:g} of {present:g} {kind}, so a model "
                f"that needs {spare[kind]:g} could never start from zero; lower num_{kind.lower()}s"
            )


def _may_grow() -> bool:
    """Whether Ray's autoscaler, or KubeRay, which sets this variable, may add nodes."""
    limits = state.get_cluster_config()
    return "RAY_CLUSTER_NAME" in os.environ or bool(limits and limits.node_group_configs)
