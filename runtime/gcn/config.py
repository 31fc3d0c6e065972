"""The shape of a graph convolutional network."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from attendant.core.validation import Frozen
from attendant.graphs.graph import Flow

Task = Literal["node", "link", "graph"]
Aggregation = Literal["symmetric", "sum", "mean", "max"]
Activation = Literal["relu", "leaky_relu", "elu", "gelu", "tanh", "sigmoid", "none"]


class GcnConfig(Frozen):
    task: Task = "node"
    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=2)]
    """Of the inputs, and then of each convolution's output."""
    head_widths: tuple[PositiveInt, ...] = ()
    """Of the linear layers that follow the convolutions, or the pooling of a graph."""
    aggregation: Aggregation = "symmetric"
    self_loops: bool = True
    """A node that has no edge to itself is given one, of weight 1."""
    self_weight: bool = False
    """A node's own state enters through a matrix of its own."""
    edge_weights: bool = True
    unit_length: bool = False
    """Each convolution's output is scaled to length 1."""
    activation: Activation = "relu"
    directed: bool = False
    """Whether it was trained on a directed graph. A link from a to b then differs from b to a."""
    flow: Flow = "source_to_target"

    @property
    def depth(self) -> int:
        return len(self.widths) - 1

    @property
    def outputs(self) -> int:
        return (self.widths + self.head_widths)[-1]

    def activates(self, layer: int) -> bool:
        return layer < self.depth - 1 or bool(self.head_widths)

    @property
    def embedding_layer(self) -> int:
        """The last convolution whose output is not already the logits."""
        logits_last = self.task == "node" and not self.head_widths
        return max(self.depth - 1 - logits_last, 0)
