"""Features that come from the edges and the known labels alone."""

import numpy as np
from scipy.sparse import diags_array, eye_array

from attendant.graphs.arrays import Adjacency, Floats, Indices

COORDINATES = 32
SMOOTHING_STEPS = 12
SPREADING_STEPS = 20
SPREAD = 0.8
"""The share of a label that moves on at each step. The rest stays where it is known."""


def random_walk(edges: Adjacency) -> Adjacency:
    """Each node's neighbours in either direction, with weights that sum to 1."""
    both = edges.maximum(edges.T)
    degrees = both.sum(1)
    return (diags_array(1 / np.where(degrees > 0, degrees, 1)) @ both).astype(np.float32).tocsr()


def coordinates(walk: Adjacency, rng: np.random.Generator) -> Floats:
    """Noise, smoothed along the edges, so that the nodes of a community come to lie close."""
    lazy = ((walk + eye_array(walk.shape[0])) / 2).astype(np.float32)
    points: Floats = rng.standard_normal((walk.shape[0], COORDINATES), np.float32)
    for _ in range(SMOOTHING_STEPS):
        points = lazy @ points
    points -= points.mean(0)
    points /= np.linalg.norm(points, axis=1, keepdims=True).clip(1e-12)
    return points


def spread_labels(walk: Adjacency, known: Indices, labels: Indices, classes: int) -> Floats:
    """Label propagation. Each row sums to 1, or to 0 where no label reaches."""
    seeds = np.zeros((walk.shape[0], classes), np.float32)
    seeds[known, labels[known]] = 1
    spread: Floats = seeds
    for _ in range(SPREADING_STEPS):
        spread = SPREAD * (walk @ spread) + (1 - SPREAD) * seeds
    spread /= spread.sum(1, keepdims=True).clip(1e-30)
    return spread
