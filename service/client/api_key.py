"""The key with which the commands call a server. A flag would show it to every user here."""

import os

from attendant.core.errors import InvalidRequestError

API_KEY = "ATTENDANT_API_KEY"


def authorization(given: str | None = None) -> dict[str, str]:
    """The header, if there is a key: the given one, or else the environment's."""
    key = (os.environ.get(API_KEY, "") if given is None else given).strip()
    if not (key.isascii() and key.isprintable()):
        raise InvalidRequestError(
            f"{'the API key' if given else API_KEY} should be ASCII, on one line"
        )
    return {"Authorization": f"Bearer {key}"} if key else {}
