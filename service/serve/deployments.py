"""Turns a `deployment` section of the config into Ray Serve's options and autoscaling policy."""

import warnings
from dataclasses import dataclass
from typing import Any

from ray import serve
from ray.serve.config import AutoscalingContext

from attendant.service.config.schema import Config
from attendant.service.tasks.registry import Bundles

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
    devices = {
        each.device for name, each in bundles.transformers.items() if name in local_models(config)
    }
    deployment = config.deployment
    return ReplicaResources(deployment.num_cpus or 0, deployment.num_gpus or int("cuda" in devices))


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
            graceful_shutdown_timeout_s=config.limits.deadline_s + PAST_DEADLINE_S,
            graceful_shutdown_wait_loop_s=0.1,
            health_check_period_s=1,
            health_check_timeout_s=5,
            logging_config=QUIET_LOGS,
            **options,
        )
