"""Runs fits and the parsing of large uploads as Ray tasks, each in a process of its own."""

import asyncio
import os
import secrets
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import psutil

from attendant.core.errors import (
    AttendantError,
    DiskFullError,
    JobInterruptedError,
    TooLargeError,
    UnavailableError,
)
from attendant.core.system import is_disk_full, usable_memory

Result = TypeVar("Result")

NICENESS = 10
HEAD = "node:__internal_head__"
"""The resource by which Ray marks the head node."""


class RayWorkers:
    """Runs each piece of work as a Ray task, in a process that then ends and frees its memory."""

    def __init__(self, memory_mb: int | None) -> None:
        self._memory_mb = memory_mb
        self._raylet = os.getppid()
        self._turn = secrets.randbelow(2**16)  # So that replicas do not all begin with one node.

    async def run(self, work: Callable[[], Result], *, here: bool = False) -> Result:
        import ray
        from ray.exceptions import NodeDiedError, RayError, RayTaskError
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        node = ray.get_runtime_context().get_node_id()
        if not here:
            nodes = nodes_for_fits(await asyncio.to_thread(ray.nodes)) or [node]
            self._turn += 1
            node = nodes[self._turn % len(nodes)]
        place = NodeAffinitySchedulingStrategy(node, soft=not here)
        # No CPU is reserved: the work yields the cores to serving, and Ray may count none at all.
        task: Any = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(_run_limited)
        reference = task.options(scheduling_strategy=place).remote(work, self._memory_mb)
        try:
            outcome: Result | AttendantError = await reference
        except RayTaskError:
            raise
        except RayError as error:
            # Workers die with their node's raylet, which leaves this process to another parent.
            if isinstance(error, NodeDiedError) or os.getppid() != self._raylet:
                raise JobInterruptedError from None
            raise UnavailableError(
                "the worker process died, perhaps for lack of memory; try again, or send less",
                code="worker_died",
            ) from None
        except BaseException:
            ray.cancel(reference, force=True)
            raise
        if isinstance(outcome, AttendantError):
            raise outcome
        return outcome


def nodes_for_fits(nodes: Sequence[Mapping[str, Any]]) -> list[str]:
    """The live nodes, without the head if possible: if it runs out of memory, the cluster ends."""
    alive = [node for node in nodes if node["Alive"]]
    workers = [node for node in alive if HEAD not in node["Resources"]]
    return sorted(node["NodeID"] for node in workers or alive)


def _run_limited(work: Callable[[], Result], memory_mb: int | None) -> Result | AttendantError:
    """Run at low priority, with limited memory. Our errors are returned, or Ray would log them."""
    os.nice(NICENESS)
    memory_mb = memory_mb or usable_memory() // 2 // 2**20
    if sys.platform == "linux":
        import resource

        most = psutil.Process().memory_info().data + memory_mb * 2**20
        limits = resource.getrlimit(resource.RLIMIT_DATA)
        resource.setrlimit(resource.RLIMIT_DATA, (most, limits[1]))
    try:
        return work()
    except Exception as error:
        if is_disk_full(error):
            return DiskFullError()
        if isinstance(error, AttendantError):
            return error
        if not isinstance(error, MemoryError) and "allocate" not in str(error):
            raise
    finally:
        if sys.platform == "linux":  # Or Ray might lack the memory to send the outcome back.
            resource.setrlimit(resource.RLIMIT_DATA, limits)
    return TooLargeError(
        f"the work needs more than {memory_mb:,} MB of memory; "
        "send less, or raise limits.worker_memory_mb",
        code="out_of_memory",
    )
