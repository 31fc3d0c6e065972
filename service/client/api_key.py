"""The API key of the client and the commands. It has no flag, which other users could see."""

import os

from attendant.core.errors import InvalidRequestError

API_KEY = "ATTENDANT_API_KEY"


def authorization(given: str | None = None) -> dict[str, str]:
    """Return the header for the given key, or else the environment's. Empty if there is none."""
    key = (os.environ.get(API_KEY, "") if given is None else given).strip()
    if not (key.isascii() and key.isprintable()):
        raise InvalidRequestError(
            f"{'the API key' if given else API_KEY} should be ASCII, on one line"
        )
    return {"Authorization": f"Bearer {key}"} if key else {}
