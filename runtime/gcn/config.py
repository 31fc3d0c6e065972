"""The architecture of a graph convolutional network."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from attendant.core.validation import Frozen
from attendant.graphs.graph import Flow

GraphTask = Literal["node", "link", "graph"]
Aggregation = Literal["symmetric", "sum", "mean", "max"]
Activation = Literal["relu", "leaky_relu", "elu", "gelu", "tanh", "sigmoid", "none"]


class GcnConfig(Frozen):
    task: GraphTask = "node"
    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=2)]
    """The number of input features, followed by each layer's output width."""
    head_widths: tuple[PositiveInt, ...] = ()
    """The output widths of the linear layers after the last convolution, or after pooling."""
    aggregation: Aggregation = "symmetric"
    self_loops: bool = True
    """Whether a node without a self-loop is given one, of weight 1."""
    self_weight: bool = False
    """Whether a node's own state has a separate weight matrix, like GraphSAGE's root weight."""
    edge_weights: bool = True
    unit_length: bool = False
    """Whether each layer's output is L2-normalised."""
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
        """Whether the activation follows this convolution: always, unless its output is final."""
        return layer < self.depth - 1 or bool(self.head_widths)

    @property
    def embedding_layer(self) -> int:
        """The last convolution whose output is not already the logits."""
        logits_last = self.task == "node" and not self.head_widths
        return max(self.depth - 1 - logits_last, 0)
