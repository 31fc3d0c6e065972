"""What the load tests send, when they are given nothing else."""

import random

SENTENCES = (
    "Good morning.",
    "The meeting has been moved to Thursday afternoon.",
    "Please check your order before you pay.",
    "After a week of heavy rain, the river rose above its banks and closed the old bridge.",
    "The new library will open in the spring, with room for twice as many books.",
    "Nobody had expected the small team from the coast to reach the final.",
    "If the parcel has not arrived by Monday, we will send another one free of charge.",
    "Prices rose more slowly this year, although rents in the larger cities kept climbing, "
    "according to figures that were published on Tuesday.",
)
TOPICS = ("tides", "sourdough", "compound interest", "glaciers", "chess openings", "bird migration")
REQUESTS = ("Explain {} to a child.", "List five facts about {}.", "Write a short poem about {}.")
TITLES = (
    "Robust decoding for machine translation",
    "Sparse attention for object detection",
    "Simple pretraining for noisy labels",
)
SMALL_NODES = 20


def small_graph(chance: random.Random) -> dict[str, object]:
    """A tree of papers, for the model `citations`."""
    nodes = [{"id": node, "title": chance.choice(TITLES)} for node in range(SMALL_NODES)]
    edges = [[node, chance.randrange(node)] for node in range(1, SMALL_NODES)]
    return {"nodes": nodes, "edges": edges}
