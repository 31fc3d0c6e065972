"""Replies that reserve their cache as they grow, and whether all can still reach their ends.

A chat that names no `max_tokens` may fill the model's context, and few ever do. Reserving all of it
would leave room for two or three. This is the banker's algorithm.
"""

from collections.abc import Collection
from typing import NamedTuple

from attendant.service.engine.decoding import Decoding
from attendant.service.engine.request import Request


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


class Claims(dict[Decoding, Claim]):
    """Both checks favour the reply that needs least, so that one can always go on."""

    def leave_room(self, claim: Claim, budget: int, replacing: Decoding | None = None) -> bool:
        others = [each for decoding, each in self.items() if decoding is not replacing]
        return can_all_end([*others, claim], budget)

    def of(self, request: Request) -> "Claims":
        return Claims((each, claim) for each, claim in self.items() if each.request is request)
