"""The entry point that a Ray Serve config names: `attendant.service.app:build`."""

from collections.abc import Mapping

from ray import serve

from attendant.service.config.sources import validate_config
from attendant.service.serve.application import bind
from attendant.service.serve.bundles import share_bundles
from attendant.service.store.store import check_store


def build(args: Mapping[str, object]) -> serve.Application:
    """The application for the config in `args`. Models that the store lacks are exported first."""
    config = validate_config(args)
    check_store(config)
    return bind(config, share_bundles(config), on_cluster=True)
