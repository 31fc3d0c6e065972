"""Refuses a config that needs more CPUs or GPUs than a cluster has. Serve would wait for ever."""

import os

import ray
from ray._private.state import state

from attendant.core.errors import StartupError
from attendant.service.config.schema import Config
from attendant.service.serve.deployments import local_models, reservation
from attendant.service.tasks.registry import Bundles


def check_cluster_capacity(config: Config, bundles: Bundles) -> None:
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
