"""Decode a sentence again, in other ways, until its translation is sound."""

from collections.abc import Iterator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from itertools import islice, pairwise

from attendant.models.notices import Notice
from attendant.service.engine.engine import Engine
from attendant.service.engine.request import Hypothesis, SearchOptions
from attendant.service.errors import InvalidRequestError
from attendant.service.translation import notices
from attendant.service.translation.guard import RUN
from attendant.service.translation.marks import Marked
from attendant.service.translation.plan import Planner, has_words
from attendant.service.translation.rendering import Draft, render
from attendant.service.translation.segments import Span, halves, trimmed
from attendant.service.translation.tags import Kind
from attendant.service.translation.units import Unit, fits, unit_of

WIDER_BEAM = 4
MOST_CUTS = 2
"""How often a sentence is halved."""
GAIN = 1.2
"""Parts are better than a short whole only if they give this many times its tokens."""


@dataclass(frozen=True, slots=True)
class Rendered:
    versions: Sequence[str]
    tokens: int
    notices: Sequence[Notice] = ()


@dataclass(frozen=True)
class Mender:
    engine: Engine
    planner: Planner
    search: SearchOptions
    deadline: float
    alternatives: int = 0
    trusts: bool = field(default=False, kw_only=True)
    """Whether a loop or a gap is only reported, so that the result is the model's own."""

    def choose(self, unit: Unit, hypotheses: Sequence[Hypothesis]) -> Rendered | list[Draft]:
        """The best sound translation. If there is none, the drafts that `mend` starts from."""
        drafts: list[Draft] = []
        rest = (render(self.planner, unit, hypothesis) for hypothesis in hypotheses)
        for draft in rest:
            if draft.fault is None or (self.trusts and draft.fault != "marks"):
                others = (o.text for o in rest if o.text and (self.trusts or o.fault is None))
                return self._accepted(draft, list(islice(others, self.alternatives)))
            drafts.append(draft)
        return drafts

    async def mend(self, unit: Unit, drafts: list[Draft], cuts: int = 0) -> Rendered:
        """Without drafts, this is a part's first try."""
        span, is_fragment = (0, len(unit.marked.text)), unit.sentence.is_fragment
        for marked, attempt, search in self._tries(unit, drafts):
            again = unit_of(self.planner, marked, span, attempt, is_fragment=is_fragment)
            found = self.choose(again, await self._decode(again, search))
            if isinstance(found, Rendered):
                return found
            drafts += found
        usable = [draft for draft in drafts if draft.text]
        whole = min(usable, key=_badness, default=None)
        if spans := _parts(unit, drafts, whole, cuts):
            joined = await self._in_parts(unit, spans, cuts + 1)
            if whole is None or _is_better(joined, whole):
                return joined
        if whole is None:
            return Rendered(
                [unit.marked.written()], 0, [notices.not_translated(unit.marked.plain())]
            )
        return self._accepted(whole)

    def _accepted(self, draft: Draft, others: Sequence[str] = ()) -> Rendered:
        versions = [draft.text or draft.unit.marked.written(), *others]
        found = notices.for_draft(draft, self.planner.manifest.unknown_token)
        return Rendered(versions, len(draft.hypothesis.tokens), list(found))

    def _tries(
        self, unit: Unit, drafts: list[Draft]
    ) -> Iterator[tuple[Marked, int, SearchOptions]]:
        """Stand-ins and searches. `drafts` grows between one and the next."""
        marked, search = unit.marked, self.search
        if not drafts:
            yield marked, 0, search
        for atoms in (_least_lost(drafts), None):
            if (insisting := marked.insisting(atoms)).marks != list(marked.marks):
                yield (marked := insisting), 0, search
        if unit.form.atoms:
            yield marked, 1, search
        faults, unknown = {draft.fault for draft in drafts}, self.planner.manifest.unknown_token
        search = replace(search, beam_size=max(search.beam_size, min(WIDER_BEAM, self.engine.rows)))
        if "loop" in faults:
            search = replace(search, unique_run=RUN)
        if "unknown" in faults and unknown is not None:
            search = replace(search, banned=(*search.banned, unknown))
        if search != self.search:
            yield marked, 0, search

    async def _decode(self, unit: Unit, search: SearchOptions) -> Sequence[Hypothesis]:
        if not fits(self.planner, unit):
            return ()
        decoded = self.engine.decode([unit.sentence.prompt], search, self.deadline)
        try:
            async with aclosing(decoded):
                return await anext(decoded)
        except InvalidRequestError:  # The cache has no room for the wider beam.
            return ()

    async def _in_parts(self, unit: Unit, spans: Sequence[Span], cuts: int) -> Rendered:
        marked, view = unit.marked, unit.marked.view()
        texts, done, tokens = list[str](), 0, 0
        found = [notices.in_parts(marked.plain())]
        for span in (trimmed(view, span) for span in spans):
            if not has_words(view[slice(*span)]):
                continue
            part = unit_of(self.planner, marked, span)
            rendered = await self.mend(part, [], cuts)
            start, stop = part.sentence.span
            ending = view[stop:].strip()
            texts += marked[done, start].written(), _unended(rendered.versions[0], part, ending)
            found += (notice for notice in rendered.notices if notice.code != found[0].code)
            done, tokens = stop, tokens + rendered.tokens
        return Rendered(["".join(texts) + marked[done, len(view)].written()], tokens, found)


def _parts(unit: Unit, drafts: Sequence[Draft], whole: Draft | None, cuts: int) -> list[Span]:
    """Around the atoms that get lost, else around every mark; in half if there is a translation."""
    marked = unit.marked
    if whole is not None or not marked.marks:
        is_mendable = whole is None or whole.fault != "unknown"
        return halves(marked.view()) if is_mendable and cuts < MOST_CUTS else []
    offsets = marked.offsets
    if (lost := _least_lost(drafts)) and cuts < MOST_CUTS:
        atoms = [at for at in offsets if marked.text[at] == Kind.ATOM]
        offsets = [atoms[index] for index in lost]
    return [(start + 1, stop) for start, stop in pairwise([-1, *offsets, len(marked.text)])]


def _least_lost(drafts: Sequence[Draft]) -> Sequence[int]:
    return min((draft.lost for draft in drafts if draft.lost), key=len, default=())


def _badness(draft: Draft) -> tuple[int, int]:
    """A lacking letter is the least harm, and a loop the most."""
    length = len(draft.hypothesis.tokens)
    if draft.fault == "loop":
        return 2, length
    return (1, -length) if draft.fault == "dropped" else (0, 0)


def _is_better(joined: Rendered, whole: Draft) -> bool:
    return whole.fault == "loop" or joined.tokens >= GAIN * len(whole.hypothesis.tokens)


def _unended(translated: str, part: Unit, following: str) -> str:
    """Models end what they take for a sentence."""
    is_added = following and not part.form.text.endswith(".")
    return translated.removesuffix(".") if is_added and not part.marked.marks else translated
