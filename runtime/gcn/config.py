"""The architecture of a graph convolutional network."""

from typing import Annotated, Literal

from pydantic import Field, PositiveInt

from attendant.core.validation import Frozen
from attendant.graphs.graph import Flow

GraphTask = Literal["node", "link", "graph", "embedding"]
Aggregation = Literal["symmetric", "sum", "mean", "max", "attention"]
Activation = Literal["relu", "leaky_relu", "elu", "gelu", "tanh", "sigmoid", "none"]


class AttentionHeads(Frozen):
    count: PositiveInt = 1
    concat: bool = True
    """Whether the heads' outputs lie side by side. Otherwise they are averaged."""


class GcnConfig(Frozen):
    task: GraphTask = "node"
    widths: Annotated[tuple[PositiveInt, ...], Field(min_length=2)]
    """The number of input features, followed by each layer's output width."""
    head_widths: tuple[PositiveInt, ...] = ()
    """The output widths of the linear layers after the last convolution, or after pooling."""
    leading_width: PositiveInt | None = None
    """The output width of a linear layer before the first convolution, if there is one."""
    leading_activation: bool = True
    aggregation: Aggregation = "symmetric"
    attention: tuple[AttentionHeads, ...] = ()
    """With the aggregation `attention`, each layer's heads."""
    negative_slope: float = 0.2
    """That of the leaky ReLU on attention scores."""
    layer_norms: int = 0
    """How many convolutions, from the first, are followed by a layer norm."""
    layer_norm_eps: float = 1e-5
    link_score: Literal["cosine", "dot"] = "cosine"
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

    @property
    def splits_states(self) -> bool:
        """Whether a link's source uses the first half of its state, and its target the second."""
        return self.directed and self.task == "link" and self.link_score == "cosine"

    def input_width(self, layer: int) -> int:
        return self.widths[layer] if layer else self.leading_width or self.widths[0]

    def message_width(self, layer: int) -> int:
        """The width of a layer's weight matrix: that of its output, before heads are averaged."""
        heads = self.attention[layer] if self.attention else AttentionHeads()
        return self.widths[layer + 1] * (1 if heads.concat else heads.count)

    def activates(self, layer: int) -> bool:
        """Whether the activation follows this convolution: always, unless its output is final."""
        return layer < self.depth - 1 or bool(self.head_widths)

    @property
    def embedding_layer(self) -> int:
        """The last convolution whose output is not already the logits."""
        logits_last = self.task == "node" and not self.head_widths
        return max(self.depth - 1 - logits_last, 0)
