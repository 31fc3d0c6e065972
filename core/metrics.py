"""The Prometheus metrics that a replica keeps."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

SECONDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 100, 300)
ROWS = (1, 2, 4, 8, 16, 32, 64, 128, 256)
MAXIMA = {"attendant_gpu_memory_bytes"}
"""Gauges of something that replicas may share, so that a sum over them would count it twice."""


class Metrics:
    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.requests = self._counter("requests", "HTTP requests answered", "route", "status")
        self.request_seconds = self._histogram(
            "request_seconds", "Time from a request's arrival to its last byte", SECONDS, "route"
        )
        self.errors = self._counter("errors", "Errors, in streams too", "type", "code")
        self.retries = self._counter("retries", "Requests tried on another replica", "model")
        self.tokens = self._counter("tokens", "Tokens read and written", "model", "kind")
        self.queue_seconds = self._histogram(
            "queue_seconds", "Time that a request waited for its first row", SECONDS, "model"
        )
        self.first_token_seconds = self._histogram(
            "first_token_seconds", "Time from queueing to a first token", SECONDS, "model"
        )
        self.between_tokens_seconds = self._histogram(
            "between_tokens_seconds", "Time from one step of a text to its next", SECONDS, "model"
        )
        self.step_seconds = self._histogram(
            "step_seconds", "Time of a step, with the encoding of what joined it", SECONDS, "model"
        )
        self.batch_rows = self._histogram("batch_rows", "Rows in a decoding step", ROWS, "model")
        self.batch_graphs = self._histogram("batch_graphs", "Small graphs that ran as one", ROWS)
        self.waiting = self._gauge("waiting_sequences", "Sentences that wait for a row")
        self.running = self._gauge("running_rows", "Rows of the cache in use")
        self.cache_reserved = self._gauge("cache_reserved_bytes", "Cache promised to running rows")
        self.cache_used = self._gauge("cache_used_bytes", "KV cache blocks in use")
        self.cache_budget = self._gauge("cache_budget_bytes", "The most that the cache may take")
        self.gpu_memory = self._gauge("gpu_memory_bytes", "Memory in use on the model's GPU")
        self.replicas = self._gauge("replicas", "Replicas that have the model loaded")
        self.forwarded = self._gauge("forwarded_requests", "Requests at a model's own deployment")

    async def exposition(self) -> bytes:
        return generate_latest(self.registry)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(name, meaning, labels, "attendant", registry=self.registry)

    def _gauge(self, name: str, meaning: str) -> Gauge:
        return Gauge(name, meaning, ["model"], "attendant", registry=self.registry)

    def _histogram(
        self, name: str, meaning: str, buckets: tuple[float, ...], *labels: str
    ) -> Histogram:
        return Histogram(
            name, meaning, labels, "attendant", registry=self.registry, buckets=buckets
        )


class EngineMetrics:
    """The series of one model, looked up once."""

    def __init__(self, metrics: Metrics, model: str) -> None:
        self.prompt_tokens = metrics.tokens.labels(model, "prompt")
        self.completion_tokens = metrics.tokens.labels(model, "completion")
        self.queue_seconds = metrics.queue_seconds.labels(model)
        self.first_token_seconds = metrics.first_token_seconds.labels(model)
        self.between_tokens_seconds = metrics.between_tokens_seconds.labels(model)
        self.step_seconds = metrics.step_seconds.labels(model)
        self.batch_rows = metrics.batch_rows.labels(model)
        self.waiting = metrics.waiting.labels(model)
        self.running = metrics.running.labels(model)
        self.cache_reserved = metrics.cache_reserved.labels(model)
        self.cache_used = metrics.cache_used.labels(model)
        self.cache_budget = metrics.cache_budget.labels(model)
        self.gpu_memory = metrics.gpu_memory.labels(model)
