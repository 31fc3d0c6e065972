"""Apply a recipe to nodes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from attendant.core.errors import GraphError, quote, quote_all
from attendant.core.warnings import Warnings
from attendant.graphs.arrays import TEXT, Floats, Indices, positions_of
from attendant.graphs.columns import match_columns
from attendant.graphs.dates import DAY_S
from attendant.graphs.features.embedded import Embed, with_vectors
from attendant.graphs.features.recipe import Cycle, Dates, Degree, Numbers, Recipe, Terms
from attendant.graphs.features.values import (
    LARGEST,
    date_list,
    number_matrix,
    term_list,
    vector_matrix,
    without_strays,
    wrong_cell,
)
from attendant.graphs.graph import Graph
from attendant.graphs.nodes import Nodes
from attendant.graphs.overlay import Overlay

BLOCK_CELLS = 2**19
LINEAR_RANGE = 2
"""Scaled numbers grow in proportion up to about here, and by their logarithm beyond."""
CYCLE_S: dict[Cycle, float] = {"year": 365.2425 * DAY_S, "week": 7 * DAY_S, "day": DAY_S}
CYCLE_RADIUS = 0.5
"""Most dates matter only by how late they are, so the cycles start with less of a say."""


class Encoder:
    """`placement` holds a row for each node of the recipe's own graph, in the order of ids."""

    def __init__(
        self, recipe: Recipe, placement: Floats | None = None, embed: Embed | None = None
    ) -> None:
        self._embed = embed
        self.recipe = recipe
        self.names = recipe.input_names()
        self.block_rows = max(BLOCK_CELLS // len(self.names), 256)
        self._columns = recipe.columns
        self._placement = placement
        self._dates = {p.columns[0]: p.day_first for p in recipe.parts if isinstance(p, Dates)}
        self._quantities = {c for p in recipe.parts if isinstance(p, Numbers) for c in p.columns}
        self._vocabularies = [
            pa.array(part.vocabulary, TEXT) if isinstance(part, Terms) else None
            for part in recipe.parts
        ]

    def bind(self, graph: Overlay, warnings: Warnings) -> "Inputs":
        """Check that the graph has what the recipe needs."""
        own = self.recipe.placement
        if own is not None and own.fingerprint != graph.base.fingerprint:
            raise GraphError(
                "this model was fitted on the structure and the known labels of one graph, and "
                "fits no other; fit a model on this graph, or lay new nodes over that one with add",
                param="graph",
                code="model_bound_to_graph",
            )
        added = graph.added and self._needed(graph.added, "the added nodes lack")
        return Inputs(
            self, graph, self._needed(graph.base.nodes, "the graph lacks"), added, warnings
        )

    def _needed(self, nodes: Nodes, subject: str) -> Nodes:
        """Just the recipe's columns, under the recipe's names."""
        found = match_columns(nodes.names, self._columns)
        if lacking := [name for name, own in zip(self._columns, found, strict=True) if own is None]:
            raise GraphError(
                f"{subject} columns that the model needs: {quote_all(lacking)}; "
                f"the columns there are {quote_all(nodes.names)}",
                code="missing_column",
            )
        return replace(nodes, table=nodes.table.select(found).rename_columns(self._columns))

    def encode(self, nodes: Nodes, graph: Overlay, rows: Indices, warnings: Warnings) -> Floats:
        """`nodes` are the graph's `rows`, which lie either all in its base or all outside."""
        if self.recipe.embedded:
            assert self._embed is not None
            nodes = with_vectors(nodes, self.recipe.embedded, self._embed, warnings)
        nodes = without_strays(nodes, self.recipe.with_strays, self._dates, warnings)
        blocks = []
        for part, vocabulary in zip(self.recipe.parts, self._vocabularies, strict=True):
            if isinstance(part, Numbers):
                blocks += _numbers(part, nodes)
            elif isinstance(part, Terms):
                # A code that is a quantity too loses little by being new.
                told = Warnings() if part.columns[0] in self._quantities else warnings
                blocks.append(_terms(part, vocabulary, nodes, told))
            elif isinstance(part, Dates):
                blocks.append(_dates(part, nodes))
            elif isinstance(part, Degree):
                degrees = np.diff(graph.edges_to(rows).indptr)
                blocks.append((degrees[:, None] >= part.steps).astype(np.float32))
            else:
                blocks.append(self._placed(graph.base, rows))
        return blocks[0] if len(blocks) == 1 else np.hstack(blocks)

    def _placed(self, base: Graph, rows: Indices) -> Floats:
        assert self._placement is not None
        if rows[0] >= len(base.nodes):  # A new node is placed by its neighbours' messages alone.
            return np.zeros((len(rows), self._placement.shape[1]), np.float32)
        return np.asarray(self._placement[base.ranks[rows]])


class Inputs:
    """A model's inputs for the nodes of one graph, made when they are asked for."""

    def __init__(
        self, encoder: Encoder, graph: Overlay, base: Nodes, added: Nodes | None, warnings: Warnings
    ) -> None:
        self._encoder, self._graph, self._warnings = encoder, graph, warnings
        self._base, self._added = base, added

    def of(self, rows: Indices) -> Floats:
        """`rows` ascend."""
        old, new = np.split(rows, [np.searchsorted(rows, len(self._base))])
        blocks = [
            self._encoder.encode(nodes.take(part - offset), self._graph, part, self._warnings)
            for nodes, part, offset in ((self._base, old, 0), (self._added, new, len(self._base)))
            if nodes is not None and len(part)
        ]
        return blocks[0] if len(blocks) == 1 else np.vstack(blocks)

    def blocks(self) -> Iterator[Floats]:
        step, count = self._encoder.block_rows, len(self._graph)
        return (
            self.of(np.arange(start, min(start + step, count))) for start in range(0, count, step)
        )


def _numbers(part: Numbers, nodes: Nodes) -> list[Floats]:
    if part.vector_width is None:
        values = number_matrix(nodes, part.columns)
    else:
        values = vector_matrix(nodes, part.columns[0], part.vector_width)
    gaps = np.isnan(values)
    has_gaps = gaps.any()
    if part.treatment == "raw":
        if has_gaps:
            row, place = np.argwhere(gaps)[0]
            column = part.columns[0 if part.vector_width else place]
            raise wrong_cell(nodes, column, row, "filled with numbers for this model")
        return [values]
    if part.treatment == "scaled":
        values -= np.array(part.centers, np.float32)
        with np.errstate(over="ignore"):
            values /= np.array(part.scales, np.float32) * LINEAR_RANGE
    if has_gaps:
        values[gaps] = 0
    values = np.arcsinh(values.clip(-LARGEST, LARGEST, out=values), out=values)
    if part.treatment == "counts":
        return [_unit_rows(values)]
    values *= LINEAR_RANGE
    return [values, gaps[:, part.gaps].astype(np.float32)] if part.gaps else [values]


def _dates(part: Dates, nodes: Nodes) -> Floats:
    seconds = date_list(nodes, part.columns[0], part.day_first)
    inputs = [LINEAR_RANGE * np.arcsinh((seconds - part.center) / (part.scale * LINEAR_RANGE))]
    for cycle in part.cycles:
        angles = 2 * np.pi * seconds / CYCLE_S[cycle]
        inputs += [CYCLE_RADIUS * np.cos(angles), CYCLE_RADIUS * np.sin(angles)]
    if part.gaps:
        inputs.append(np.isnan(seconds))
    return np.asarray(np.nan_to_num(np.stack(inputs, 1)), np.float32)


def _terms(part: Terms, vocabulary: pa.Array, nodes: Nodes, warnings: Warnings) -> Floats:
    (column,) = part.columns
    rows, terms = term_list(nodes, column, part.cut)
    places = positions_of(pc.index_in(terms, vocabulary))
    known = places >= 0
    if part.cut in ("category", "code") and not known.all():
        warnings.add(
            "unknown_categories",
            f"the column {quote(column)} has values that were rare or absent when the model was "
            "fitted; they count as empty",
        )
    values = np.zeros((len(nodes), len(vocabulary)), np.float32)
    values[rows[known], places[known]] = np.array(part.weights, np.float32)[places[known]]
    return _unit_rows(values)


def _unit_rows(values: Floats) -> Floats:
    values /= np.sqrt(np.einsum("ij,ij->i", values, values)).clip(1e-12)[:, None]
    return values
