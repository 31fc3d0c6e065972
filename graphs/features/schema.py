"""The feature schema, saved with a model: which columns it reads, and how each becomes inputs."""

from typing import Annotated, Literal

from pydantic import Field

from attendant.core.validation import Frozen
from attendant.graphs.cells import Tokenization


class NumericFeature(Frozen):
    """Several numeric columns, or one column of vectors."""

    kind: Literal["numbers"] = "numbers"
    columns: tuple[str, ...]
    vector_width: int | None = None
    treatment: Literal["raw", "scaled", "counts"]
    """`scaled` standardises and compresses outliers. `counts` L2-normalises each node's row."""
    centers: tuple[float, ...] = ()
    scales: tuple[float, ...] = ()
    gaps: tuple[int, ...] = ()
    """The indices of the numbers that also get a missing-value indicator."""

    def input_names(self) -> list[str]:
        names = list(self.columns)
        if self.vector_width is not None:
            names = [f"{self.columns[0]}[{index}]" for index in range(self.vector_width)]
        return names + [f"{names[index]} is missing" for index in self.gaps]


class TermFeature(Frozen):
    """A weighted multi-hot encoding of categories, list items or words, L2-normalised per node."""

    kind: Literal["terms"] = "terms"
    columns: tuple[str]
    cut: Tokenization | Literal["code"]
    """How a cell is split into terms. A `code` is a category written as an integer."""
    vocabulary: tuple[str, ...]
    weights: tuple[float, ...]

    def input_names(self) -> list[str]:
        link = "=" if self.cut in ("category", "code") else ":"
        return [f"{self.columns[0]}{link}{term}" for term in self.vocabulary]


Cycle = Literal["year", "week", "day"]


class DateFeature(Frozen):
    """A scaled timestamp, and the cosine and sine of its phase in each cycle."""

    kind: Literal["dates"] = "dates"
    columns: tuple[str]
    day_first: bool | None
    """Whether `03/04` is 3 April. None if no training date was ambiguous."""
    center: float
    scale: float
    cycles: tuple[Cycle, ...]
    gaps: bool

    def input_names(self) -> list[str]:
        (column,) = self.columns
        turns = [f"{column} in the {c} ({axis})" for c in self.cycles for axis in ("cos", "sin")]
        return [column, *turns] + [f"{column} is missing"] * self.gaps


class DegreeFeature(Frozen):
    """A node's in-degree, as one indicator for each threshold in `steps`."""

    kind: Literal["degree"] = "degree"
    columns: tuple[()] = ()
    steps: tuple[int, ...] = (1, 2, 3, 4, 5, 6, 8, 12, 16, 32, 64, 128)

    def input_names(self) -> list[str]:
        return [f"degree>={step}" for step in self.steps]


class PositionalEncoding(Frozen):
    """Features precomputed for each node of one graph, which ties the model to that graph.

    Stored formats call it `placement`. Its values are in a file beside the model.
    """

    kind: Literal["placement"] = "placement"
    columns: tuple[()] = ()
    fingerprint: str
    names: tuple[str, ...]
    appended: int = 0
    """How many nodes had been appended to the stored graph when the model was fitted."""

    def input_names(self) -> list[str]:
        return list(self.names)


class EdgeFeature(Frozen):
    """Statistics of the edges of one type that have a node at one end."""

    kind: Literal["edges"] = "edges"
    columns: tuple[()] = ()
    edge_type: str
    end: Literal["source", "target", "both"]
    recipe: "FeatureSchema"
    """How one edge's columns are encoded."""
    centers: tuple[float, ...] = ()
    scales: tuple[float, ...] = ()

    def ordered_inputs(self) -> list[int]:
        """An edge's inputs that have a maximum, minimum and spread: all but terms."""
        kinds = [part.kind for part in self.recipe.parts for _ in part.input_names()]
        return [place for place, kind in enumerate(kinds) if kind != "terms"]

    def input_names(self) -> list[str]:
        names = self.recipe.input_names()
        inputs = [f"count of {self.edge_type}", *(f"mean of {name}" for name in names)]
        for statistic in ("maximum", "minimum", "spread"):
            inputs += [f"{statistic} of {names[place]}" for place in self.ordered_inputs()]
        return [name if self.end == "both" else f"{name} (as {self.end})" for name in inputs]


Feature = Annotated[
    NumericFeature | TermFeature | DateFeature | DegreeFeature | PositionalEncoding | EdgeFeature,
    Field(discriminator="kind"),
]


class FeatureSchema(Frozen):
    """A model's features, in the order of its inputs. Stored formats call it `recipe`."""

    parts: tuple[Feature, ...]
    embedded: tuple[str, ...] = ()
    """Text columns that are replaced by their embeddings before the features are computed."""
    with_strays: tuple[str, ...] = ()
    """Numeric or date columns that had invalid cells in training. There, those count as missing."""

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for part in self.parts for column in part.columns))

    @property
    def placement(self) -> PositionalEncoding | None:
        return next((part for part in self.parts if isinstance(part, PositionalEncoding)), None)

    def input_names(self) -> list[str]:
        return [name for part in self.parts for name in part.input_names()]

    def with_features(self, *parts: Feature) -> "FeatureSchema":
        return self.model_copy(update={"parts": (*self.parts, *parts)})

    def edge_parts(self) -> list[Feature]:
        """The features of single edges, which the `EdgeFeature`s aggregate."""
        recipes = {p.edge_type: p.recipe for p in self.parts if isinstance(p, EdgeFeature)}
        return [part for recipe in recipes.values() for part in recipe.parts]

    def summary(self) -> list[str]:
        """List the columns used, and `(structure)` if some feature comes from the edges."""
        of_edges = dict.fromkeys(name for part in self.edge_parts() for name in part.columns)
        structural = any(part.kind in ("degree", "placement") for part in self.parts)
        return [*self.columns, *of_edges] + ["(structure)"] * structural


EdgeFeature.model_rebuild()
