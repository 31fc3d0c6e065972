"""The Ray Serve application. Import it only once `quiet_ray` has prepared the environment."""

from collections.abc import Mapping

from fastapi import FastAPI
from ray import serve

from attendant.service.bundles import Bundles, ensure_bundles
from attendant.service.config import Config
from attendant.service.config_sources import validate_config
from attendant.service.graphs.workers import RayWorkers
from attendant.service.http.api import make_api
from attendant.service.http.state import make_services

MAX_ONGOING_REQUESTS = 100_000
"""Far above our own queue's bound: behind Ray's, bodies would pile up and health would wait."""


class Replica:
    """Takes HTTP requests and hosts the models, which saves each request a hop between actors."""

    def __init__(self, config: Config, bundles: Bundles) -> None:
        self._services = make_services(config, bundles, RayWorkers(config.limits.worker_memory_mb))

    def __serve_build_asgi_app__(self) -> FastAPI:
        return make_api(self._services)

    def check_health(self) -> None:
        self._services.catalog.check_health()

    async def drain(self) -> None:
        await self._services.traffic.drain()
        await self._services.graphs.jobs.interrupt()


def build(args: Mapping[str, object]) -> serve.Application:
    """The entry point for a Serve config, whose `args` are Attendant's config."""
    config = validate_config(args)
    return bind(config, ensure_bundles(config))


def bind(config: Config, bundles: Bundles) -> serve.Application:
    deployment = serve.deployment(
        serve.ingress()(Replica),
        name="attendant",
        max_ongoing_requests=MAX_ONGOING_REQUESTS,
        graceful_shutdown_timeout_s=config.limits.deadline_s,
        graceful_shutdown_wait_loop_s=0.1,
        health_check_period_s=2,
        max_constructor_retry_count=1,
        logging_config={"enable_access_log": False, "log_level": "WARNING"},
        # The engines choose their own threads, and a container may have less than one CPU.
        ray_actor_options={"num_cpus": 0},
    )
    application: serve.Application = deployment.bind(config, bundles)
    return application
