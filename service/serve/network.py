"""Finds free ports, and checks the address that the server is to listen on."""

import errno
import ipaddress
import secrets
import socket
from itertools import islice

from attendant.core.errors import StartupError
from attendant.service.config.keys import API_KEYS, Keys
from attendant.service.config.schema import Config

UNCLAIMED_PORTS = range(20_000, 30_000)
"""Neither Ray nor the system hands these out, so one stays free until our server binds it."""


def free_ports(count: int) -> list[int]:
    # Not by the shared generator, which two processes may have seeded alike.
    shuffled = secrets.SystemRandom().sample(UNCLAIMED_PORTS, len(UNCLAIMED_PORTS))
    return list(islice(filter(_is_free, shuffled), count))


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True


def listening_address(config: Config) -> str:
    """The IP address for `config.host`, if the server may and can listen there."""
    try:
        found = socket.getaddrinfo(config.host, config.port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise StartupError(f"the host {config.host!r} is not an address; try 127.0.0.1") from None
    family, *_, address = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    host = str(address[0])
    check_exposure(host, config, Keys.from_environment())
    try:
        socket.create_server((host, config.port), family=family).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise StartupError(
                f"port {config.port} is in use on {config.host}; choose another with --port"
            ) from None
        raise StartupError(f"cannot listen on {config.host}: {error.strerror}") from None
    return host


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def check_exposure(host: str, config: Config, keys: Keys) -> None:
    """Refuse to listen beyond loopback without API keys, unless the config allows it."""
    if not (is_loopback(host) or keys.tenants or config.allow_unauthenticated):
        raise StartupError(
            f"on {host}, anyone who can reach this machine could use the server; set {API_KEYS}, "
            "or add --allow-unauthenticated (in a config, allow_unauthenticated) if that is meant"
        )


def url_of(host: str, port: int) -> str:
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"
