"""A graph's schema: its types of node and edge, and how a node of a typed graph is named.

A typed (heterogeneous) graph is stored as one plain graph. A node's id there is `TYPE:ID`, a column
is `TYPE.COLUMN`, and the column `type` holds each node's type.
"""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from attendant.core.errors import GraphError, quote, quote_all
from attendant.core.validation import Frozen
from attendant.graphs.arrays import TEXT, Cells

TYPE_COLUMN = "type"
PLAIN_EDGES = "edges"
"""The edge type of a graph that has one type of node and one table of edges."""
_FILE_ENDINGS = re.compile(r"(?i)(\.(csv|tsv|tab|txt|dat|parquet|pq|xlsx|json|sif|gz))+$")


class NodeType(Frozen):
    name: str
    id_column: str | None = None
    """None if the type has no table, and its nodes are those that edges name."""
    columns: tuple[str, ...] = ()


class EdgeType(Frozen):
    name: str
    ends: tuple[str, str]
    """The source and target columns."""
    source_types: tuple[str, ...] = ()
    """Usually one. With several, an id decides. With none, the graph's nodes have no types."""
    target_types: tuple[str, ...] = ()
    columns: tuple[str, ...] = ()


class GraphSchema(Frozen):
    node_types: tuple[NodeType, ...] = ()
    """Empty if all nodes are of one type."""
    edge_types: tuple[EdgeType, ...] = ()
    """Empty if the adjacency matrix says all that there is to say about the edges."""

    @property
    def type_names(self) -> tuple[str, ...]:
        return tuple(each.name for each in self.node_types)

    def linked_types(self, name: str) -> list[str]:
        """Return the node types that share an edge type with this one."""
        linked: list[str] = []
        for edges in self.edge_types:
            linked += edges.target_types if name in edges.source_types else ()
            linked += edges.source_types if name in edges.target_types else ()
        return list(dict.fromkeys(linked))

    def find_type(self, wanted: str, param: str) -> str:
        """Return the node type that a request means. An unknown one is an error in `param`."""
        if (found := match_type(self.type_names, wanted)) is None:
            known = f"its types are {quote_all(self.type_names)}"
            raise GraphError(
                f"{param} is {quote(wanted)}, which the graph lacks; "
                + (known if self.node_types else "its nodes have no types"),
                param=param,
                code="missing_type",
            )
        return found


def type_of_file(name: str) -> str:
    """A table's type is its file's name, without folders and endings."""
    return as_type_name(_FILE_ENDINGS.sub("", re.split(r"[/\\]", name)[-1]) or name)


def as_type_name(name: str) -> str:
    return name.strip().replace(":", "_")


def match_type(names: Sequence[str], wanted: str) -> str | None:
    """Find a type by its name, or else the only one that differs in case, number or a prefix."""
    if wanted in names:
        return wanted
    alike = [name for name in names if same_noun(name.rpartition(".")[2], wanted)]
    return alike[0] if len(alike) == 1 else None


def same_noun(one: str, other: str) -> bool:
    return bool(one and other and singulars(one) & singulars(other))


def singulars(noun: str) -> set[str]:
    """Return the noun in lower case, and what it could be the English plural of."""
    noun = noun.casefold()
    return {noun, noun.removesuffix("s"), noun.removesuffix("es"), re.sub("ies$", "y", noun)}


def typed_ids(types: str | Cells, ids: Cells) -> Cells:
    types = pa.scalar(types, TEXT) if isinstance(types, str) else types
    return pc.binary_join_element_wise(types, ids, pa.scalar(":", TEXT))


def split_ids(ids: Cells) -> tuple[Cells, Cells]:
    """Undo `typed_ids`: return the types, and the ids as the user wrote them."""
    parts = pc.split_pattern(ids, ":", max_splits=1)
    return pc.list_element(parts, 0), pc.list_element(parts, 1)
