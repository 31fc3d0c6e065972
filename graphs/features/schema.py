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

    def input_names(self) -> list[str]:
        return list(self.names)


Feature = Annotated[
    NumericFeature | TermFeature | DateFeature | DegreeFeature | PositionalEncoding,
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

    def with_feature(self, part: Feature) -> "FeatureSchema":
        return self.model_copy(update={"parts": (*self.parts, part)})

    def summary(self) -> list[str]:
        """List the columns used, and `(structure)` if some feature comes from the edges."""
        structural = any(not part.columns for part in self.parts)
        return self.columns + ["(structure)"] * structural
