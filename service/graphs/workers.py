"""Processes for work that is long or may take much memory."""

import os
import resource
import sys
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import psutil

from attendant.models.errors import AttendantError
from attendant.service.errors import TooLargeError, UnavailableError

NICENESS = 10

Result = TypeVar("Result")


class Workers(Protocol):
    async def run(self, work: Callable[[], Result], *, here: bool = False) -> Result:
        """Cancelling the call ends the work. With `here`, it can read this machine's files."""


class RayWorkers:
    """Each piece of work is a Ray task, in a process that ends with it and frees its memory."""

    def __init__(self, memory_mb: int | None) -> None:
        self._memory_mb = memory_mb

    async def run(self, work: Callable[[], Result], *, here: bool = False) -> Result:
        import ray
        from ray.exceptions import RayError, RayTaskError
        from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

        node = ray.get_runtime_context().get_node_id()
        place = NodeAffinitySchedulingStrategy(node, soft=False) if here else "SPREAD"
        # No CPU is reserved: the work yields the cores to serving, and Ray may count none at all.
        task: Any = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(_confined)
        reference = task.options(scheduling_strategy=place).remote(work, self._memory_mb)
        try:
            outcome: Result | AttendantError = await reference
        except RayTaskError:
            raise
        except RayError:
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


def _confined(work: Callable[[], Result], memory_mb: int | None) -> Result | AttendantError:
    """Runs in the worker. A user's error is returned, or Ray would wrap and log it."""
    os.nice(NICENESS)
    memory_mb = memory_mb or psutil.virtual_memory().total // 2 // 2**20
    if sys.platform == "linux":
        most = psutil.Process().memory_info().data + memory_mb * 2**20
        resource.setrlimit(
            resource.RLIMIT_DATA, (most, resource.getrlimit(resource.RLIMIT_DATA)[1])
        )
    try:
        return work()
    except AttendantError as error:
        return error
    except Exception as error:
        if not isinstance(error, MemoryError) and "allocate" not in str(error):
            raise
    return TooLargeError(
        f"the work needs more than {memory_mb:,} MB of memory; "
        "send less, or raise limits.worker_memory_mb",
        code="out_of_memory",
    )
