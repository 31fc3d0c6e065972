"""Features that come from the edges and the known labels alone."""

import numpy as np
from scipy.sparse import diags_array, eye_array

from attendant.graphs.arrays import Adjacency, Floats

COORDINATES = 32
SMOOTHING_STEPS = 12
PROPAGATION_STEPS = 20
ALPHA = 0.8
"""The share of a label that spreads to neighbours at each step of label propagation."""


def random_walk_matrix(edges: Adjacency) -> Adjacency:
    """Return the row-normalised adjacency matrix of the graph, taken as undirected."""
    both = edges.maximum(edges.T)
    degrees = both.sum(1)
    return (diags_array(1 / np.where(degrees > 0, degrees, 1)) @ both).astype(np.float32).tocsr()


def diffusion_coordinates(walk: Adjacency, rng: np.random.Generator) -> Floats:
    """Embed nodes by smoothing random noise along the edges, so that a community lies close."""
    lazy = ((walk + eye_array(walk.shape[0])) / 2).astype(np.float32)
    points: Floats = rng.standard_normal((walk.shape[0], COORDINATES), np.float32)
    for _ in range(SMOOTHING_STEPS):
        points = lazy @ points
    points -= points.mean(0)
    points /= np.linalg.norm(points, axis=1, keepdims=True).clip(1e-12)
    return points


def propagate_labels(walk: Adjacency, seeds: Floats) -> Floats:
    """Spread one-hot labels. Each row sums to 1, or to 0 where no label reaches."""
    spread: Floats = seeds
    for _ in range(PROPAGATION_STEPS):
        spread = ALPHA * (walk @ spread) + (1 - ALPHA) * seeds
    spread /= spread.sum(1, keepdims=True).clip(1e-30)
    return spread
