"""The Ray Serve application. Import it only once `quiet_ray` has prepared the environment."""

from collections.abc import Mapping
from typing import Any

import ray
from fastapi import FastAPI
from ray import serve
from ray.serve.config import RequestRouterConfig
from ray.serve.context import _get_global_client

from attendant.runtime.bundle.transformer import Bundle
from attendant.runtime.bundles import Bundles
from attendant.service.config.keys import Keys, NodeKeys
from attendant.service.config.schema import Config
from attendant.service.serve.deployments import (
    MAX_ONGOING_REQUESTS,
    QUIET_LOGS,
    check_cluster_capacity,
    local_models,
    make_deployment,
)
from attendant.service.serve.haproxy import check_deadline
from attendant.service.serve.metrics_aggregator import MetricsAggregator
from attendant.service.serve.network import check_exposure
from attendant.service.serve.prefix_router import PrefixRouter
from attendant.service.serve.replicas import BaseReplica, Handle, ModelReplica

NAME = "attendant"
START_TRIES = 3


class IngressReplica(BaseReplica):
    """Takes HTTP requests, and runs the models that have no deployment, which saves a hop."""

    def __init__(
        self,
        config: Config,
        bundles: Bundles,
        keys: Keys | NodeKeys,
        handles: Mapping[str, Handle] | None = None,
        aggregator: Handle | None = None,
    ) -> None:
        self._keys = keys
        found = keys.read() if isinstance(keys, NodeKeys) else keys
        check_exposure(serving_address()[0], config, found)
        check_deadline(config.limits.deadline_s)
        super().__init__(config, bundles, found, handles, aggregator)

    def check_health(self) -> None:
        """Serve calls this every second, so it also picks up changed API keys."""
        if isinstance(self._keys, NodeKeys):
            access = self._services.access
            access.keys = self._keys.reread(access.keys)
        super().check_health()

    def __serve_build_asgi_app__(self) -> FastAPI:
        from attendant.service.api.app import make_api

        return make_api(self._services)

    async def drain(self) -> None:
        await self._services.in_flight.drain()
        await self._services.interrupt_jobs()


def bind(
    config: Config, bundles: Bundles, keys: Keys | None = None, *, on_cluster: bool = False
) -> serve.Application:
    """Build the application: the ingress, the models' own deployments, and a metrics aggregator.

    Without `keys`, each replica reads those of its node. A lone replica needs no aggregator, but
    `on_cluster` a Serve config may add replicas that `config` knows nothing of.
    """
    if ray.is_initialized():
        check_cluster_capacity(config, bundles)
    own = [name for name in config.models if name not in local_models(config)]
    is_alone = not (on_cluster or own or config.deployment.most_replicas > 1)
    aggregator = None if is_alone else _bind_aggregator()
    handles = {
        name: _bind_model(name, config.alone(name), bundles.only(name), aggregator) for name in own
    }
    deployment = make_deployment(
        serve.ingress()(IngressReplica),
        NAME,
        config,
        bundles,
        max_constructor_retry_count=START_TRIES if on_cluster else 1,
    )
    application: serve.Application = deployment.bind(
        config,
        bundles,
        keys or NodeKeys(bool(Keys.from_environment().tenants)),
        handles,
        aggregator,
    )
    return application


def serving_address() -> tuple[str, int]:
    """The host and port that Serve listens on. A cluster's may differ from the config's."""
    client = _get_global_client()
    assert client is not None
    return client.http_config.host or "0.0.0.0", client.http_config.port


def _bind_model(name: str, config: Config, bundles: Bundles, aggregator: object) -> object:
    deployment = make_deployment(
        ModelReplica,
        f"model-{name}",
        config,
        bundles,
        max_constructor_retry_count=START_TRIES,
        max_queued_requests=config.limits.queue_requests,
        request_router_config=_request_router(name, config, bundles),
    )
    return deployment.bind(config, bundles, Keys(), aggregator=aggregator)


def _request_router(name: str, config: Config, bundles: Bundles) -> RequestRouterConfig:
    """Only a decoder has a prefix cache. Other models keep Serve's router."""
    bundle = bundles.by_name[name]
    if not (isinstance(bundle, Bundle) and bundle.manifest.kind == "decoder"):
        return RequestRouterConfig()
    options: dict[str, Any] = {
        "request_router_class": PrefixRouter,
        "request_router_kwargs": {"queue_requests": config.limits.queue_requests},
    }
    return RequestRouterConfig(**options)


def _bind_aggregator() -> object:
    deployment = serve.deployment(
        MetricsAggregator,
        name="metrics",
        ray_actor_options={"num_cpus": 0},
        max_ongoing_requests=MAX_ONGOING_REQUESTS,
        graceful_shutdown_wait_loop_s=0.1,
        health_check_period_s=2,
        logging_config=QUIET_LOGS,
    )
    return deployment.bind()
