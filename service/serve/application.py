"""The Ray Serve application. Import it only once `quiet_ray` has prepared the environment."""

from collections.abc import Mapping

import ray
from fastapi import FastAPI
from ray import serve
from ray.serve.context import _get_global_client

from attendant.service.api.app import make_api
from attendant.service.config.keys import Keys, NodeKeys
from attendant.service.config.schema import Config
from attendant.service.serve.capacity import check_room
from attendant.service.serve.deployments import (
    MAX_ONGOING_REQUESTS,
    QUIET_LOGS,
    deployment_of,
    hosted,
)
from attendant.service.serve.metrics_aggregator import MetricsAggregator
from attendant.service.serve.network import check_exposure
from attendant.service.serve.quiet_ray import check_deadline
from attendant.service.serve.replicas import BaseReplica, Handle, ModelReplica
from attendant.service.tasks.registry import Bundles

NAME = "attendant"
START_TRIES = 3


class Replica(BaseReplica):
    """Takes HTTP requests. Hosting a model here saves each request a hop between actors."""

    def __init__(
        self,
        config: Config,
        bundles: Bundles,
        keys: Keys | NodeKeys,
        handles: Mapping[str, Handle] | None = None,
        ledger: Handle | None = None,
    ) -> None:
        self._keys = keys
        found = keys.read() if isinstance(keys, NodeKeys) else keys
        check_exposure(serving_address()[0], config, found)
        check_deadline(config.limits.deadline_s)
        super().__init__(config, bundles, found, handles, ledger)

    def check_health(self) -> None:
        """Serve calls this every second."""
        if isinstance(self._keys, NodeKeys):
            access = self._services.access
            access.keys = self._keys.reread(access.keys)
        super().check_health()

    def __serve_build_asgi_app__(self) -> FastAPI:
        return make_api(self._services)

    async def drain(self) -> None:
        await self._services.in_flight.drain()
        await self._services.graphs.jobs.interrupt()


def bind(
    config: Config, bundles: Bundles, keys: Keys | None = None, *, on_cluster: bool = False
) -> serve.Application:
    """Without `keys`, each replica has those of its node.

    `on_cluster`, a Serve config may add replicas that `config` knows nothing of.
    """
    if ray.is_initialized():
        check_room(config, bundles)
    own = [name for name in config.models if name not in hosted(config)]
    is_alone = not (on_cluster or own or config.deployment.most_replicas > 1)
    ledger = None if is_alone else _ledger()
    handles = {name: _model(name, config.alone(name), bundles.only(name), ledger) for name in own}
    deployment = deployment_of(
        serve.ingress()(Replica),
        NAME,
        config,
        bundles,
        max_constructor_retry_count=START_TRIES if on_cluster else 1,
    )
    application: serve.Application = deployment.bind(
        config, bundles, keys or NodeKeys(bool(Keys.from_environment().tenants)), handles, ledger
    )
    return application


def serving_address() -> tuple[str, int]:
    """Where Serve listens, which a cluster may have settled before we came."""
    client = _get_global_client()
    assert client is not None
    return client.http_config.host or "0.0.0.0", client.http_config.port


def _model(name: str, config: Config, bundles: Bundles, ledger: object) -> object:
    deployment = deployment_of(
        ModelReplica,
        f"model-{name}",
        config,
        bundles,
        max_constructor_retry_count=START_TRIES,
        max_queued_requests=config.limits.queue_requests,
    )
    return deployment.bind(config, bundles, Keys(), ledger=ledger)


def _ledger() -> object:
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
