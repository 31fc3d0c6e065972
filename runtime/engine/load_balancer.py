"""Which of a model's workers a waiting prompt should join."""

from collections.abc import Collection, Sequence

from attendant.runtime.engine.request import Request

MIN_WORKER_ROWS = 4
"""With fewer rows for each worker, reading the weights is the cost, and one worker does it once."""


class LoadBalancer:
    """Deals out the waiting prompts for one round of admission.

    It gets each worker's rows and source lengths, and the rows that all requests would fill.
    """

    def __init__(
        self, rows: Sequence[int], sources: Sequence[Collection[int]], demand: int
    ) -> None:
        self._rows, self._demand = list(rows), demand
        self._longest = [max(lengths, default=0) for lengths in sources]

    def assigns(self, request: Request, worker: int) -> bool:
        """Whether a request's next prompt is for this worker. One worker takes all of a light load.

        A lone sentence goes where the longest one would then end soonest. So long sentences gather
        in a small batch with quick steps, which shortens the tail of the latency.
        """
        rows, length = self._rows, len(request.prompts[0].source)
        if self._demand < MIN_WORKER_ROWS * len(rows):
            return rows[worker] == max(rows)
        if len(request.prompts) > 1 or not length:
            return rows[worker] < self._demand / len(rows)
        times = [max(length, most) * (n + 1) for most, n in zip(self._longest, rows, strict=True)]
        if times[worker] > min(times):
            self.add(times.index(min(times)), request)  # That one will take it at its next step.
        return times[worker] == min(times)

    def add(self, worker: int, request: Request) -> None:
        self._rows[worker] += request.options.beam_size
        self._longest[worker] = max(self._longest[worker], len(request.prompts[0].source))
