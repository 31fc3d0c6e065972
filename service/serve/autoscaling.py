"""How many replicas a deployment needs. Serve's controller runs this, and adds delays and bounds.

Serve would count requests, though one may be a word and another a book at beam 16.
"""

from ray.serve.config import AutoscalingContext

LOAD = "load"


def by_load(context: AutoscalingContext) -> tuple[float, dict[str, object]]:
    """Replicas report their `LOAD`. A request that has reached none of them counts as one row."""
    assert context.config is not None
    reported = (context.aggregated_metrics or {}).get(LOAD, {})
    load = max(sum(reported.values()) + context.total_queued_requests, context.total_num_requests)
    return load / context.config.target_ongoing_requests, {}
