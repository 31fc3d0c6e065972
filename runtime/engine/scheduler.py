"""The scheduler: decides what a worker runs in each step, and takes in the results.

It touches no tensor. Which prompts join a worker's batch is decided for all workers together, in
`admission.py`.
"""

import math
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence

from attendant.core.errors import AttendantError
from attendant.core.metrics import EngineMetrics
from attendant.runtime.backends.base import BLOCK_TOKENS, Backend, Prediction, RowCopy, StepPlan
from attendant.runtime.engine.admission import Admission
from attendant.runtime.engine.outbox import Outbox
from attendant.runtime.engine.request import BeamSearchOutput, Request, SamplerOutput
from attendant.runtime.engine.sequence import SequenceGroup

MIN_CHUNK_COST = 16
"""A portable graph runs each prefill chunk by itself, which costs at least this many tokens."""
SMALL_BATCH = 3
"""Up to so many sequences a step is bound by memory, and a wrong draft costs next to nothing."""
CREDIT_S = 1.0
"""How far an idle tenant's clock may fall behind the busiest's: enough for a short request."""
TOLERANCE_S = 0.1
FEW_TOKENS = 8
"""A tenant with so few is never left out: they add little to a step that reads all weights."""


class Batch:
    """A worker's running batch: which row of the KV cache holds which beam.

    Live rows are 0, 1, 2... without gaps, so that one run of the decoder serves them all.
    """

    def __init__(self) -> None:
        self.groups: list[SequenceGroup] = []
        self.owners: list[SequenceGroup] = []
        """The group in each row."""

    def add(self, group: SequenceGroup) -> None:
        """Give a group its first row. It gets the others when its beams fork."""
        self.groups.append(group)
        group.rows = [self._new_row(group)]

    def advance(self, group: SequenceGroup, predictions: Sequence[Prediction]) -> list[RowCopy]:
        """Advance a search, and give each new beam a row that holds its parent's tokens.

        A parent's first child takes over its row. Any other takes the row of a beam that died, and
        copies only the tokens in which that differs from its parent.
        """
        old_beams, old_rows = group.search.beams, group.rows
        group.search.advance(predictions)
        parents = [beam.parent for beam in group.search.beams]
        childless = [beam for beam in range(len(old_beams)) if beam not in parents]
        group.rows, copies = [], []
        for parent in parents:
            row = old_rows[parent]
            if row not in group.rows:
                group.rows.append(row)
                continue
            if childless:
                dead = childless.pop()
                common = _common_length(old_beams[parent].tokens, old_beams[dead].tokens)
                copy = RowCopy(row, old_rows[dead], len(group.prompt.start) + common)
            else:
                copy = RowCopy(row, self._new_row(group))
            group.rows.append(copy.to_row)
            copies.append(copy)
        return copies

    def remove(self, leaving: Collection[SequenceGroup]) -> tuple[list[RowCopy], range]:
        """Remove groups. Returns the moves that fill the gaps, and the rows left empty."""
        self.groups = [group for group in self.groups if group not in leaving]
        live = {row for group in self.groups for row in group.rows}
        emptied = range(len(live), len(self.owners))
        gaps = [row for row in range(len(live)) if row not in live]
        copies = list(map(RowCopy, (row for row in emptied if row in live), gaps))
        for copy in copies:
            owner = self.owners[copy.to_row] = self.owners[copy.from_row]
            owner.rows[owner.rows.index(copy.from_row)] = copy.to_row
        del self.owners[len(live) :]
        return copies, emptied

    def _new_row(self, owner: SequenceGroup) -> int:
        self.owners.append(owner)
        return len(self.owners) - 1


def _common_length(first: Sequence[int], second: Sequence[int]) -> int:
    pairs = enumerate(zip(first, second, strict=True))
    return next((index for index, (one, other) in pairs if one != other), len(first))


class Scheduler:
    def __init__(
        self, worker: int, admission: Admission, backend: Backend, metrics: EngineMetrics
    ) -> None:
        self._worker, self._admission, self._metrics = worker, admission, metrics
        self.cache, self._has_encoder = backend.cache, backend.has_encoder
        self._traits = backend.traits
        self.batch = Batch()
        self._joining: list[SequenceGroup] = []
        self._scheduled: Sequence[SequenceGroup] = []
        self._fair_share = _FairShare()
        self._shortest_first = False
        self._outbox = Outbox()

    @property
    def is_alone(self) -> bool:
        """Whether the model's other workers have nothing to run."""
        return self._admission.worker_rows[self._worker] == self._admission.reserved.rows

    def admit(self, timeout_s: float) -> bool:
        """Add waiting prompts to the batch. Returns whether it has any sequence.

        An empty batch waits up to `timeout_s` for one.
        """
        self._joining = self._admission.admit(self._worker, 0 if self.batch.groups else timeout_s)
        for group in self._joining:
            self.batch.add(group)
            group.short_context = self.cache.short_context
            group.prefill_tokens = self._traits.prefill_tokens
            self._metrics.prompt_tokens.inc(len(group.prompt.source) or len(group.prompt.start))
            if group.index == 0:
                self._metrics.queue_seconds.observe(time.monotonic() - group.request.submitted)
        return bool(self.batch.groups)

    def schedule(self) -> StepPlan:
        """Plan a step: a token for each decoding sequence, and about one chunk of prefill."""
        for group in self.batch.groups:
            if group.outgrows_short_context:
                self._preempt(group)
        runnable = [
            group
            for group in self.batch.groups
            if group.computed < group.capacity or self._admission.extend(group)
        ]
        if self._traits.preempts:
            runnable = self._allocate(runnable)
        self._scheduled = groups = self._limit_prefill(self._fair_share.choose(runnable))
        takes_drafts = self._traits.takes_drafts and not self._has_encoder
        draft_factor = 0 if not takes_drafts else 3 if len(groups) <= SMALL_BATCH else 1
        queries = [query for group in groups for query in group.queries(draft_factor)]
        queries.sort(key=lambda query: query.row)
        if queries:
            self._metrics.batch_rows.observe(len(queries))
        joining = self._joining if self._has_encoder else ()
        self._fair_share.start(groups)
        return StepPlan({group.rows[0]: group.prompt.source for group in joining}, queries)

    def update(
        self, output: Mapping[int, Prediction], failure: Callable[[str | None], AttendantError]
    ) -> None:
        """Advance each scheduled sequence by its prediction, and retire those that have ended.

        `failure` makes the error for a request on which the model has failed.
        """
        forks = []
        for group in self._scheduled:
            if group.is_finished:
                continue
            try:
                forks += self._advance(group, [output[row] for row in group.rows])
            except AttendantError as error:
                group.request.fail(error)
            except Exception:
                group.request.fail(failure(group.request.id))
        self.cache.copy(forks)
        self._fair_share.charge()
        self.retire()

    def retire(self) -> bool:
        """Free the rows of what has ended, failed or been cancelled. Returns whether any remain."""
        if leaving := {group for group in self.batch.groups if group.is_finished}:
            moves, emptied = self.batch.remove(leaving)
            self.cache.copy(moves)
            self.cache.free(emptied)
            for group in leaving:
                self._admission.release(self._worker, group)
        self._outbox.deliver(self._admission.requests if self.batch.groups else 0)
        return bool(self.batch.groups)

    def split(self, plan: StepPlan) -> Iterator[tuple[Request, StepPlan]]:
        """A plan cut into one for each sequence group whose request is still open."""
        for group in self.batch.groups:
            if not group.request.closed:
                sources = {row: plan.sources[row] for row in group.rows if row in plan.sources}
                queries = [query for query in plan.queries if query.row in group.rows]
                yield group.request, StepPlan(sources, queries)

    def _allocate(self, groups: Sequence[SequenceGroup]) -> list[SequenceGroup]:
        """Find cache for this step, the oldest group first. Returns the groups that have it.

        A group that decodes takes it from the newest one that does, which is computed again later.
        A prefill takes it from no one, and waits in order until all of it fits.
        """
        decoding = [group for group in groups if not group.prefill_left]
        for group in groups:
            while not group.prefill_left and not self._has_room(group, group.computed + 1):
                self._preempt(decoding.pop())
        for group in groups:
            if not group.is_allocated:
                self._restore_prefix(group)
                group.is_allocated = self._has_room(group, len(group.prefills[0]))
                if not group.is_allocated:
                    self.cache.free(group.rows)
                    group.computed = 0
                    break
        return [group for group in groups if group.is_allocated]

    def _has_room(self, group: SequenceGroup, length: int) -> bool:
        return all(self.cache.allocate(row, length) for row in group.rows)

    def _preempt(self, group: SequenceGroup) -> None:
        self.cache.free(group.rows)
        group.recompute()

    def _limit_prefill(self, groups: Sequence[SequenceGroup]) -> list[SequenceGroup]:
        """Chunked prefill: keep all that decode, and of the others as many as fit a step.

        The oldest and the shortest prompt go first in turn, so that neither waits for long.
        """
        chosen = [group for group in groups if group.prefill_left <= 1]
        prefilling = [group for group in groups if group.prefill_left > 1]
        if not prefilling:
            return chosen
        self._shortest_first = not self._shortest_first
        if self._shortest_first:
            prefilling.sort(key=lambda group: group.prefill_left)
        tokens = 0
        for group in prefilling:
            self._restore_prefix(group)
            tokens += max(len(group.next_chunk()), MIN_CHUNK_COST)
            if tokens > self._traits.prefill_tokens:
                break
            chosen.append(group)
        return chosen

    def _restore_prefix(self, group: SequenceGroup) -> None:
        if group.scores_prompt:
            return  # The prefix cache holds no logits.
        # The prompt's last token has to be computed, for its prediction.
        hashes = group.block_hashes[: (len(group.prefills[0]) - 1) // BLOCK_TOKENS]
        restored = self.cache.restore_prefix(group.rows[0], hashes)
        if not group.recomputed:
            group.cached_tokens = restored + (group.cached_tokens if group.computed else 0)
        group.computed += restored

    def _advance(self, group: SequenceGroup, predictions: Sequence[Prediction]) -> list[RowCopy]:
        """Deliver what a group has produced. Returns the copies that fork its new beams."""
        if not all(math.isfinite(prediction.log_probs[0]) for prediction in predictions):
            raise FloatingPointError("the model's scores are not finite")
        if group.prefill_left:
            if not group.recomputed:
                group.search.observe_prefill(group.computed, predictions[0])
            group.computed += len(group.next_chunk())
            # After each chunk, so that others with this prefix need not wait for the prompt's end.
            self.cache.save_prefix(group.rows[0], group.block_hashes)
            if group.prefill_left:
                return []
        else:
            group.computed += 1
        forks = self.batch.advance(group, predictions)
        self._observe_latency(group)
        if output := group.search.output(group.index, group.cached_tokens):
            best = output.hypotheses[0] if isinstance(output, BeamSearchOutput) else output
            self._metrics.completion_tokens.inc(len(best.tokens))
            if isinstance(output, SamplerOutput):
                group.sampled += (token.id for token in output.tokens)
            self._outbox.add(group, output)
            if predictions[0].after_drafts:
                group.computed += len(best.tokens) - 1
                for row in group.rows:
                    self.cache.accept(row, len(best.tokens) - 1)
        return forks

    def _observe_latency(self, group: SequenceGroup) -> None:
        now = time.monotonic()
        if group.last_token_time is not None:
            self._metrics.between_tokens_seconds.observe(now - group.last_token_time)
        elif group.index == 0:
            self._metrics.first_token_seconds.observe(now - group.request.submitted)
        group.last_token_time = now


class _FairShare:
    """Shares a worker's time among tenants, so that one's large batch does not slow another.

    This is fair queuing by a virtual clock, as in Sheng et al. (2024), counted in seconds.
    """

    def __init__(self) -> None:
        self._used: dict[str | None, float] = {}
        self._floor = self._began = 0.0
        self._tokens: Counter[str | None] = Counter()

    def choose(self, groups: Sequence[SequenceGroup]) -> Sequence[SequenceGroup]:
        """Leave out the tenants that have had more time than another, and would slow this step."""
        if len({group.request.tenant for group in groups}) < 2:
            return groups
        tokens = _tokens_by_tenant(groups)
        fair = min(map(self._clock, tokens)) + TOLERANCE_S
        due = {each for each in tokens if self._clock(each) <= fair or tokens[each] <= FEW_TOKENS}
        return [group for group in groups if group.request.tenant in due]

    def start(self, groups: Sequence[SequenceGroup]) -> None:
        self._tokens = _tokens_by_tenant([g for g in groups if g.request.tenant is not None])
        self._began = time.monotonic()

    def charge(self) -> None:
        """Divide the time since `start` among the step's tenants, by their tokens."""
        seconds = time.monotonic() - self._began
        for tenant, count in self._tokens.items():
            self._used[tenant] = self._clock(tenant) + seconds * count / self._tokens.total()
        self._floor = max(self._used.values(), default=0) - CREDIT_S

    def _clock(self, tenant: str | None) -> float:
        return max(self._used.get(tenant, self._floor), self._floor)


def _tokens_by_tenant(groups: Sequence[SequenceGroup]) -> Counter[str | None]:
    tokens: Counter[str | None] = Counter()
    for group in groups:
        tokens[group.request.tenant] += len(group.next_chunk()) or len(group.rows)
    return tokens
