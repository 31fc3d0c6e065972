"""Whether replies that reserve their cache as they grow can all still reach their ends.

A chat that names no `max_tokens` may fill the model's context, and few ever do. Reserving all of it
would leave room for two or three. This is the banker's algorithm.
"""

from collections.abc import Collection
from typing import NamedTuple


class Claim(NamedTuple):
    held: int
    most: int


def can_all_end(claims: Collection[Claim], budget: int) -> bool:
    """True if they can one after the other, each with what the earlier ones gave back."""
    free = budget - sum(claim.held for claim in claims)
    for held, most in sorted(claims, key=lambda claim: claim.most - claim.held):
        if most - held > free:
            return False
        free += held
    return True
