"""API keys and their tenants. Only the keys' digests are kept, so Ray never sees a key."""

import hashlib
import hmac
import logging
import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Self

from attendant.core.errors import StartupError

DEFAULT_TENANT = "default"
API_KEYS = "ATTENDANT_API_KEYS"
METRICS_KEY = "ATTENDANT_METRICS_KEY"
FILE_SUFFIX = "_FILE"
"""With this after its name, either variable gives the path of a file that holds its value."""

# A tenant's name is a folder's, and a file system may not tell letter cases apart.
_TENANT = re.compile(r"[a-z0-9][a-z0-9_-]{0,62}")
_KEY = re.compile(r"[!-~]+")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Keys:
    """The digests of a server's API keys, and of the key for `/metrics`."""

    tenants: tuple[tuple[bytes, str], ...] = ()
    """Each key's digest, and its tenant. With none, anyone is the default tenant."""
    metrics: bytes | None = None

    @classmethod
    def from_environment(cls) -> Self:
        listed = _setting(API_KEYS)
        entries = [entry.strip() for entry in re.split(r"[,\n]", listed) if entry.strip()]
        if listed and not entries:
            raise StartupError(f"{API_KEYS} is set, and holds no key; give one, or unset it")
        tenants: dict[bytes, str] = {}
        for number, entry in enumerate(entries, start=1):
            place = f"entry {number} of {API_KEYS}"
            tenant, key = _split(entry, place)
            if tenants.setdefault(_checked(key, place), tenant) != tenant:
                raise StartupError(f"{place} repeats the key of another tenant")
        metrics = _setting(METRICS_KEY)
        keys = cls(tuple(tenants.items()), _checked(metrics, METRICS_KEY) if metrics else None)
        if keys.metrics in tenants:
            raise StartupError(f"{METRICS_KEY} is an API key too; give it a value of its own")
        return keys

    @classmethod
    def locked(cls) -> Self:
        """Keys that refuse every request, since no key has an empty digest."""
        return cls(((b"", DEFAULT_TENANT),), b"")

    @cached_property
    def is_multi_tenant(self) -> bool:
        return len({tenant for _, tenant in self.tenants}) > 1

    def tenant_of(self, key: bytes) -> str | None:
        """The key's tenant, or None. It takes constant time, whichever entry the key matches."""
        if not self.tenants:
            return DEFAULT_TENANT
        given = _digest(key)
        matches = [tenant for digest, tenant in self.tenants if hmac.compare_digest(digest, given)]
        return matches[0] if matches else None

    def opens_metrics(self, key: bytes) -> bool:
        if self.metrics is None:
            return self.tenant_of(key) == DEFAULT_TENANT
        return hmac.compare_digest(self.metrics, _digest(key))


@dataclass(frozen=True)
class NodeKeys:
    """Has each replica read the keys on its own node, so that they can be changed there."""

    required: bool
    """Whether the application was deployed with keys. If so, a node without any is an error."""

    def read(self) -> Keys:
        if not (keys := Keys.from_environment()).tenants and self.required:
            raise StartupError(
                f"the server was deployed with API keys, and this node has none; set {API_KEYS} "
                "on every node"
            )
        return keys

    def reread(self, earlier: Keys) -> Keys:
        """Read the keys again. While their file is missing or invalid, all requests are refused."""
        try:
            return self.read()
        except StartupError as error:
            if earlier != Keys.locked():
                logger.error("all keys are refused: %s", error)
            return Keys.locked()


def _setting(name: str) -> str:
    if not (path := os.environ.get(name + FILE_SUFFIX)):
        return os.environ.get(name, "")
    try:
        text = Path(path).read_text(encoding="utf-8-sig", errors="replace")
    except OSError as error:
        raise StartupError(
            f"cannot read the file of {name}{FILE_SUFFIX}: {error.strerror}"
        ) from None
    if not text.strip():
        raise StartupError(f"the file of {name}{FILE_SUFFIX} holds no key")
    return text


def _split(entry: str, place: str) -> tuple[str, str]:
    tenant, colon, key = entry.partition(":")
    if not colon:
        return DEFAULT_TENANT, entry
    if not _TENANT.fullmatch(tenant := tenant.strip()):
        raise StartupError(
            f"in {place}, the tenant before the colon should be up to 63 lower-case letters, "
            "digits, '_' and '-'"
        )
    return tenant, key


def _checked(key: str, place: str) -> bytes:
    if not _KEY.fullmatch(key := key.strip()):
        raise StartupError(f"in {place}, the key should be ASCII without spaces, and not empty")
    return _digest(key.encode())


def _digest(key: bytes) -> bytes:
    return hashlib.sha256(key).digest()
