"""How a model's inputs are made. A recipe travels with its model, and finds columns by name."""

from typing import Annotated, Literal

from pydantic import Field

from attendant.core.validation import Frozen
from attendant.graphs.terms import Cut


class Numbers(Frozen):
    """Columns of numbers side by side, or one column of vectors."""

    kind: Literal["numbers"] = "numbers"
    columns: tuple[str, ...]
    vector_width: int | None = None
    treatment: Literal["raw", "scaled", "counts"]
    """`scaled`: centred, scaled, and outliers drawn in. `counts`: each node's to length 1."""
    centers: tuple[float, ...] = ()
    scales: tuple[float, ...] = ()
    gaps: tuple[int, ...] = ()
    """The numbers that get a second input, which says that they are missing."""

    def input_names(self) -> list[str]:
        names = list(self.columns)
        if self.vector_width is not None:
            names = [f"{self.columns[0]}[{index}]" for index in range(self.vector_width)]
        return names + [f"{names[index]} is missing" for index in self.gaps]


class Terms(Frozen):
    """One input for each category, item or word. A node's inputs have length 1."""

    kind: Literal["terms"] = "terms"
    columns: tuple[str]
    cut: Cut | Literal["code"]
    """`code` is a category that is written as a whole number."""
    vocabulary: tuple[str, ...]
    weights: tuple[float, ...]

    def input_names(self) -> list[str]:
        link = "=" if self.cut in ("category", "code") else ":"
        return [f"{self.columns[0]}{link}{term}" for term in self.vocabulary]


Cycle = Literal["year", "week", "day"]


class Dates(Frozen):
    """How late a date is, and where it lies in each cycle, as a point on a circle."""

    kind: Literal["dates"] = "dates"
    columns: tuple[str]
    day_first: bool | None
    """None if no date that the model was fitted on depended on it."""
    center: float
    scale: float
    cycles: tuple[Cycle, ...]
    gaps: bool

    def input_names(self) -> list[str]:
        (column,) = self.columns
        turns = [f"{column} in the {c} ({axis})" for c in self.cycles for axis in ("cos", "sin")]
        return [column, *turns] + [f"{column} is missing"] * self.gaps


class Degree(Frozen):
    """How many edges end at a node."""

    kind: Literal["degree"] = "degree"
    columns: tuple[()] = ()
    steps: tuple[int, ...] = (1, 2, 3, 4, 5, 6, 8, 12, 16, 32, 64, 128)

    def input_names(self) -> list[str]:
        return [f"degree>={step}" for step in self.steps]


class Placement(Frozen):
    """Where each node lies in one particular graph. The values are in a file beside the model."""

    kind: Literal["placement"] = "placement"
    columns: tuple[()] = ()
    fingerprint: str
    names: tuple[str, ...]

    def input_names(self) -> list[str]:
        return list(self.names)


Part = Annotated[Numbers | Terms | Dates | Degree | Placement, Field(discriminator="kind")]


class Recipe(Frozen):
    parts: tuple[Part, ...]
    embedded: tuple[str, ...] = ()
    """Columns of text that the model's own text model turns into vectors, before any part."""
    with_strays: tuple[str, ...] = ()
    """Columns of numbers or dates that held other words too. In them, such a word is a gap."""

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for part in self.parts for column in part.columns))

    @property
    def placement(self) -> Placement | None:
        return next((part for part in self.parts if isinstance(part, Placement)), None)

    def input_names(self) -> list[str]:
        return [name for part in self.parts for name in part.input_names()]

    def plus(self, part: Part) -> "Recipe":
        return self.model_copy(update={"parts": (*self.parts, part)})

    def summary(self) -> list[str]:
        structural = any(not part.columns for part in self.parts)
        return self.columns + ["(structure)"] * structural
