"""The user's options for reading a graph, and the limits on its size."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PrivateAttr

from attendant.core.errors import GraphTooLargeError
from attendant.core.text import codec_named
from attendant.core.validation import Frozen
from attendant.graphs.schema import GraphSchema, as_type_name

DELIMITER_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def _delimiter(text: str) -> str:
    delimiter = DELIMITER_NAMES.get(text.lower(), text)
    if len(delimiter) != 1 or not delimiter.isascii() or delimiter in '"\r\n\0':
        raise ValueError("should be one character, or tab, space, comma or semicolon")
    return delimiter


Encoding = Annotated[str, AfterValidator(codec_named)]
TypeName = Annotated[str, Field(pattern=r"\S"), AfterValidator(as_type_name)]
EndType = TypeName | dict[str, TypeName] | None


GivenType = Literal["number", "category", "date", "text", "list", "vector", "ignore"]
ColumnTypes = Annotated[
    dict[str, GivenType] | None,
    Field(
        description="The types of some columns, in place of what they look like: "
        "number, category, date, text, list, vector or ignore.",
        examples=[{"mcc": "category"}],
    ),
]


class StrictOptions(BaseModel):
    # With a limit on its length, pydantic also refuses a string that holds half a surrogate pair.
    model_config = ConfigDict(
        frozen=True, extra="forbid", coerce_numbers_to_str=True, str_max_length=65536
    )


class EdgeReading(Frozen):
    """How a model's training edges were interpreted. Graphs sent to it are read the same way."""

    directed: bool
    """The default for a graph whose file does not declare it."""
    weighted: bool
    """If false, weights are ignored, and an edge counts as often as it is listed."""
    single_loops: bool
    """Whether only the last of a node's self-loops counts."""
    weight_column: str | None = None
    """The default weight column, for a graph that has it."""
    graph_schema: GraphSchema = GraphSchema()
    """The types that a graph's tables are matched with. No others are inferred."""


class GraphOptions(StrictOptions):
    """The options that apply to a graph in any format."""

    _reading: EdgeReading | None = PrivateAttr(None)

    id_column: str | None = Field(None, description="The column of the nodes' ids.")
    source_column: str | None = Field(None, description="The column where edges start.")
    target_column: str | None = Field(None, description="The column where edges end.")
    source_type: EndType = Field(
        None, description="The type of the nodes where edges start, or one for each edge table."
    )
    target_type: EndType = Field(
        None, description="The type of the nodes where edges end. Each type has ids of its own."
    )
    weight_column: str | None = Field(
        None, description="The column of the edges' weights, or `none` to use no weights."
    )
    directed: bool | None = Field(
        None, description="By default what the file declares, or else false."
    )
    on_duplicate: Literal["error", "first"] = Field(
        "error", description="What to do with node rows that have one id and different values."
    )
    on_missing_node: Literal["error", "add"] = Field(
        "error", description="What to do with an edge to a node that the node table lacks."
    )
    graph_column: str | None = Field(
        None, description="The column that says which of many graphs a node belongs to."
    )
    column_types: ColumnTypes = None

    @property
    def reading(self) -> EdgeReading | None:
        """The edge reading of the model that the graph is for. A request cannot set it."""
        return self._reading

    def read_as(self, reading: EdgeReading | None) -> Self:
        """Return these options with a model's edge reading applied."""
        ignores_weights = reading is not None and not reading.weighted
        options = self.model_copy(update={"weight_column": "none"} if ignores_weights else {})
        options._reading = reading
        return options


class ReadOptions(GraphOptions):
    """`GraphOptions`, and those that only files need."""

    smiles_column: str | None = Field(
        None, description="The column of a table of molecules. By default the one named `smiles`."
    )
    header: bool | None = Field(None, description="Whether a table's first row names its columns.")
    delimiter: Annotated[str, AfterValidator(_delimiter)] | None = Field(
        None, description="What separates a table's cells: a character, `tab` or `space`."
    )
    decimal: Literal[".", ","] | None = Field(None, description="A table's decimal mark.")
    encoding: Encoding | None = Field(
        None, description="A text file's encoding. By default Unicode, or else Windows-1252."
    )


@dataclass(frozen=True)
class SizeLimits:
    upload_bytes: int = 2 * 2**30
    graph_nodes: int = 10_000_000
    graph_edges: int = 100_000_000
    graph_columns: int = 100_000

    def check(self, *, size: int = 0, nodes: int = 0, edges: int = 0, columns: int = 0) -> None:
        for count, unit, key in (
            (size, "bytes once unpacked", "upload_bytes"),
            (nodes, "nodes", "graph_nodes"),
            (edges, "edges", "graph_edges"),
            (columns, "columns", "graph_columns"),
        ):
            if count > (most := getattr(self, key)):
                raise GraphTooLargeError(
                    f"the graph has more than {most:,} {unit}; send less, or raise limits.{key}",
                    code="graph_too_large",
                )
