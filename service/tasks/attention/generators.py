"""The tokens that a model which writes text reads for an attention request."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import aclosing, suppress
from dataclasses import dataclass

from attendant.core.errors import ContextLengthError, InvalidRequestError
from attendant.core.language_pairs import Pair, among, listing, pair_among, tag_of
from attendant.runtime.bundle.transformer import Manifest
from attendant.runtime.engine.engine import Engine
from attendant.runtime.engine.request import Bans, Prompt, SearchOptions
from attendant.runtime.tokenizer import Tokenizer
from attendant.runtime.vocabulary import Vocabulary
from attendant.service.tasks.attention.request import AttentionRequest, Tokens
from attendant.service.tasks.translation.plan import Planner


@dataclass(frozen=True)
class GeneratorReader:
    engine: Engine
    manifest: Manifest
    tokenizer: Tokenizer
    vocabulary: Vocabulary
    prompts: Mapping[Pair, str]

    async def read(self, job: AttentionRequest) -> tuple[Tokens, Tokens]:
        """Without a target, the decoder reads what it writes itself, greedily."""
        shape = self.manifest.shape
        if job.pair and not self.prompts:
            raise InvalidRequestError("the model does not translate; leave pair out", param="pair")
        if self.manifest.kind == "decoder":
            ids = await asyncio.to_thread(
                self.vocabulary.encode, job.text + (job.target or ""), marks=True
            )
            return Tokens(), self._tokens(ids, "input", shape.max_target_tokens)
        prompt, target = await asyncio.to_thread(self._prompt, job)
        source = self._tokens(prompt.source_ids, "input", shape.max_source_tokens)
        if target is not None:
            written = await asyncio.to_thread(self._as_written, target)
        else:
            search = SearchOptions(bans=Bans(suppressed=self.manifest.banned_tokens))
            async with aclosing(self.engine.decode([prompt], search, job.deadline)) as decoded:
                written = (await anext(decoded))[0].tokens[:-1]
        return source, self._tokens([*prompt.start, *written], "target", shape.max_target_tokens)

    def _prompt(self, job: AttentionRequest) -> tuple[Prompt, str | None]:
        """As `/v1/translate` would ask, where the model translates. And the target's text."""
        pairs, target = list(self.prompts), job.target
        if job.pair:
            wanted = pair_among(job.pair, pairs)
            if wanted not in pairs:
                raise InvalidRequestError(
                    f"the model has no pair {job.pair}; it has {listing(pairs) or 'none'}",
                    param="pair",
                    code="unsupported_language",
                )
            pairs = [wanted]
        elif into := _into(target, pairs):
            pairs, target = into, None
        is_prompted = any(
            prefix and job.text.startswith(prefix) for prefix in self.prompts.values()
        )
        language, into_language = pairs[0] if pairs else ("", "")
        prefix = "" if is_prompted or not pairs else self.prompts[pairs[0]]
        planner = Planner(self.tokenizer, self.manifest, language, prefix, into_language)
        return planner.exactly(job.text).prompt, target

    def _as_written(self, text: str) -> Sequence[int]:
        """All of it as text, and without the marks that a source would get."""
        marks = self.tokenizer.target.encode("").ids
        return [token for token in self.tokenizer.target.encode(text).ids if token not in marks]

    def _tokens(self, ids: Sequence[int], field: str, most: int) -> Tokens:
        if len(ids) > most:
            raise ContextLengthError(field, len(ids), most)
        if not ids:
            raise InvalidRequestError(f"{field} holds no token", param=field)
        tokenizer = self.tokenizer.target if field == "target" else self.tokenizer
        return Tokens(list(ids), tokenizer.pieces(ids))


def _into(target: str | None, pairs: Sequence[Pair]) -> list[Pair]:
    """Those that write the language, if `target` is the code of one."""
    with suppress(ValueError):
        language = among(tag_of(target or ""), dict.fromkeys(pair.target for pair in pairs))
        return [pair for pair in pairs if pair.target == language]
    return []
