"""Refuse what another site's page asks a browser to send, unless the config allows that site.

Leaving out the CORS headers would not do: a browser sends a form or a plain POST without asking.
Nor would checking `Origin` alone: by DNS rebinding, a site's own name can lead to this server.
"""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase

from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.types import Scope

from attendant.core.errors import ForbiddenError, quote

ANY = "*"
EXPOSED_HEADERS = ("X-Request-ID", "Retry-After", "Location", "X-Warnings")
_LOCAL_OR_ADDRESS = re.compile(r"(.+\.)?localhost|\d+(\.\d+){3}|\[.+\]|")
"""No DNS server decides where these lead. Only a client that is no browser sends no name."""


def check_host(scope: Scope, allowed: Collection[str]) -> None:
    name = re.sub(r"\.?(:\d*)?$", "", Headers(scope=scope).get("host", "").lower())
    if _LOCAL_OR_ADDRESS.fullmatch(name) or any(fnmatchcase(name, each) for each in allowed):
        return
    raise ForbiddenError(
        f"a server without API keys does not answer to the name {quote(name)}; "
        "add it to allowed_hosts, or set ATTENDANT_API_KEYS",
        code="host_not_allowed",
    )


def check_origin(scope: Scope, allowed: Collection[str]) -> None:
    headers = Headers(scope=scope)
    if (origin := headers.get("origin")) is None or origin in allowed or ANY in allowed:
        return
    # A proxy may have rewritten Host. Only the browser sets Sec-Fetch-Site.
    site = headers.get("sec-fetch-site")
    if site == "same-origin" or (
        site is None and origin.partition("://")[2] == headers.get("host")
    ):
        return
    raise ForbiddenError(
        f"pages of {quote(origin)} may not call this server; add that origin to cors_origins",
        code="origin_not_allowed",
    )


def cors(allowed: Collection[str]) -> list[Middleware]:
    """What tells a browser that an allowed page may read the answers."""
    if not allowed:
        return []
    return [
        Middleware(
            CORSMiddleware,
            allow_origins=list(allowed),
            allow_methods=[ANY],
            allow_headers=[ANY],
            expose_headers=EXPOSED_HEADERS,
        )
    ]
