"""The paged back end's step. On a CPU it runs the same way, with plain attention."""

from collections.abc import Iterator, Sequence
from itertools import accumulate

from attendant.core.errors import DeviceError
from attendant.runtime.backends.base import (
    BLOCK_TOKENS,
    GREEDY,
    Prediction,
    Query,
    StepPlan,
    TokenChoice,
    Traits,
)
from attendant.runtime.backends.cache_sizes import CacheSizes
from attendant.runtime.backends.cuda import half_precision
from attendant.runtime.backends.paged.cache import PagedKVCache
from attendant.runtime.backends.paged.forward import Forward, Part
from attendant.runtime.backends.paged.sampling import DeviceSampler
from attendant.runtime.bundle.transformer import Bundle

PREFILL_TOKENS = {"cuda": 2048, "cpu": BLOCK_TOKENS}


class PagedBackend:
    """A `Backend` that decodes by replaying CUDA graphs, and prefills in a run of its own.

    It runs one step ahead. As soon as it has sampled a step's tokens, it starts the run that reads
    them, and the scheduler prepares the next plan meanwhile. That run is of use to each sequence
    that the plan continues, and harms none that has ended.
    """

    has_encoder = False

    def __init__(self, bundle: Bundle, sizes: CacheSizes, threads: int) -> None:
        self._on_gpu = bundle.device == "cuda"
        if self._on_gpu and bundle.manifest.paged == "bf16" != half_precision():
            raise DeviceError(
                f"this GPU lacks bf16; export {bundle.manifest.source} here, or in fp16"
            )
        self._has_flash_attention = not self._on_gpu or half_precision() == "bf16"
        self.threads = 1 if self._on_gpu else threads
        self.traits = Traits(PREFILL_TOKENS[bundle.device], takes_drafts=False, preempts=True)
        self.cache = PagedKVCache(bundle, sizes)
        self._blocks = self.cache.manager
        self._forward = Forward(bundle, self.cache, sizes.rows, self.threads)
        self._sampler = DeviceSampler(bundle, self._forward)
        self._ahead: dict[Part, int] = {}
        """What the running step computes, and the row of its logits."""

    def warm_up(self) -> None:
        """The largest prefill sets the size of the memory arena, and each kernel is loaded."""
        if self._on_gpu:
            tokens = [0] * min(self.traits.prefill_tokens, self.cache.tokens)
            self.cache.allocate(0, len(tokens))
            self.step(StepPlan({}, [Query(0, tokens)]))
            self.cache.free([0])
            self._sampler.warm_up()
            self._forward.capture_all()

    def step(self, plan: StepPlan) -> dict[int, Prediction]:
        ahead, self._ahead = self._ahead, {}
        parts = {query.row: self._part(query) for query in plan.queries}
        choices = {query.row: _choice(query, parts[query.row]) for query in plan.queries}
        self._forward.wait()
        if copies := self._blocks.take_copies():
            self.cache.copy_blocks(copies)

        def predict(queries: Sequence[Query], ends: Sequence[int]) -> dict[int, Prediction]:
            found = self._sampler.predict(queries, [choices[query.row] for query in queries], ends)
            return {query.row: each for query, each in zip(queries, found, strict=True)}

        done = [query for query in plan.queries if parts[query.row] in ahead]
        output = predict(done, [ahead[parts[query.row]] for query in done])
        for queries in self._runs([query for query in plan.queries if query.row not in output]):
            batch = [parts[query.row] for query in queries]
            is_decoding = all(len(part.tokens) == 1 for part in batch)
            (self._forward.decode if is_decoding else self._forward.run)(batch)
            self._forward.wait()
            output |= predict(queries, [end - 1 for end in accumulate(q.scored for q in queries)])
        for row, part in parts.items():
            self._blocks.lengths[row] = part.end
        self._run_ahead(
            {row: output[row] for row, part in parts.items() if part.end >= part.length}
        )
        return output

    def _part(self, query: Query) -> Part:
        table, past = self._blocks.tables[query.row], self._blocks.lengths[query.row]
        if past + len(query.tokens) > len(table) * self._blocks.block_tokens:
            raise ValueError("a row of the cache has no block for its tokens")
        return Part(tuple(table), past, tuple(query.tokens), query.scored, query.length)

    def _runs(self, queries: Sequence[Query]) -> Iterator[list[Query]]:
        """Cut queries into runs whose logits fit the buffer. Only scored prompts need several.

        Without flash attention, a prefill runs alone: it copies all sequences of its run, each
        padded to the longest.
        """
        if not self._has_flash_attention:
            yield from ([query] for query in queries if len(query.tokens) > 1)
            queries = [query for query in queries if len(query.tokens) == 1]
        run: list[Query] = []
        scored = 0
        for query in queries:
            if (scored := scored + query.scored) > self._forward.most_scored:
                yield run
                run, scored = [], query.scored
            run.append(query)
        if run:
            yield run

    def _run_ahead(self, output: dict[int, Prediction]) -> None:
        parts = [
            self._part(Query(row, [prediction.sampled[0]]))
            for row, prediction in output.items()
            if prediction.sampled
            and self._blocks.lengths[row] < self.cache.tokens
            and self.cache.allocate(row, self._blocks.lengths[row] + 1)
        ]
        if parts:
            self._forward.decode(parts)
            self._ahead = {part: at for at, part in enumerate(parts)}


def _choice(query: Query, part: Part) -> TokenChoice | None:
    """What follows a chunk that does not end its prefill is of no use, so the cheapest will do."""
    if query.choice is None:
        return None
    return query.choice() if part.end >= query.length else GREEDY
