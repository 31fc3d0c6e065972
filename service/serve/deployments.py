"""From a `deployment` of the config to Ray Serve's options."""

import warnings
from dataclasses import dataclass
from typing import Any

from ray import serve

from attendant.service.config.schema import Config
from attendant.service.serve.autoscaling import by_load
from attendant.service.tasks.registry import Bundles

MAX_ONGOING_REQUESTS = 100_000
"""Far above our own queue's bound: behind Ray's, bodies would pile up and health would wait."""
SURGE_PERCENT = 25
PAST_DEADLINE_S = 5
"""So that a request which a stopping replica holds ends by its own deadline, with a 504."""
LOAD_REPORT_S = 1
LOAD_WINDOW_S = 5
QUIET_LOGS = {"enable_access_log": False, "log_level": "WARNING", "encoding": "JSON"}


@dataclass(frozen=True)
class Reservation:
    """Of each replica."""

    cpus: float
    gpus: float


def hosted(config: Config) -> list[str]:
    """The models that run in the replicas of `config.deployment`."""
    return [name for name, model in config.models.items() if model.deployment is None]


def reservation(config: Config, bundles: Bundles) -> Reservation:
    """Unless told to, HTTP replicas reserve no CPU: a container may have less than one."""
    devices = {each.device for name, each in bundles.transformers.items() if name in hosted(config)}
    deployment = config.deployment
    return Reservation(deployment.num_cpus or 0, deployment.num_gpus or int("cuda" in devices))


def deployment_of(replica: Any, name: str, config: Config, bundles: Bundles, **options: Any) -> Any:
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
            "policy": {"policy_function": by_load},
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
