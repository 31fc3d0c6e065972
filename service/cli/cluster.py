"""Run `ray` or `serve` with the settings that keep Ray quiet and Serve's request path cheap."""

import argparse
import os
import shutil
import sysconfig

from attendant.core.errors import StartupError
from attendant.service.config.schema import Limits
from attendant.service.serve.haproxy import SENDING_S
from attendant.service.serve.quiet_ray import cluster_environment


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--loopback", action="store_true", help="for a cluster of one node, on this machine"
    )
    parser.add_argument("program", choices=["ray", "serve"])
    parser.add_argument("arguments", nargs=argparse.REMAINDER, metavar="...", help="its arguments")


def run(args: argparse.Namespace) -> None:
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    if (program := shutil.which(args.program, path=path)) is None:
        raise StartupError(f"Ray's program {args.program} is not installed")
    environment = {**os.environ, **cluster_environment(loopback=args.loopback)}
    if "--head" not in args.arguments:  # The head never falls idle, so it would wait it all out.
        drain_s = Limits().deadline_s + SENDING_S
        environment.setdefault("RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S", f"{drain_s:g}")
    os.execve(program, [program, *args.arguments], environment)
