"""Make the network that some settings describe."""

from attendant.graphs.arrays import Adjacency
from attendant.models.gcn.model import GCN
from attendant.models.gcn.sparse import SparseMatrix
from attendant.models.training.gcn.loop import Settings
from attendant.runtime.gcn.config import GcnConfig, Task
from attendant.runtime.gcn.subgraph import whole_field


def network(task: Task, settings: Settings, inputs: int, outputs: int, directed: bool) -> GCN:
    pooled = task == "graph"
    config = GcnConfig(
        task=task,
        widths=(inputs, *settings.hidden) + (() if pooled else (outputs,)),
        head_widths=(settings.hidden[-1], outputs) if pooled else (),
        aggregation=settings.aggregation,
        self_loops=not settings.self_weight,
        self_weight=settings.self_weight,
        directed=directed,
        flow=settings.flow,
    )
    return GCN(config, settings.dropout, settings.input_dropout)


def messages(edges: Adjacency, config: GcnConfig) -> SparseMatrix:
    return SparseMatrix.of(whole_field(edges, config).weights(config))
