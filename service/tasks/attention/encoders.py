"""The tokens that an encoder reads for an attention request."""

import asyncio

from attendant.core.errors import InvalidRequestError
from attendant.service.tasks.attention.request import AttentionRequest, Tokens
from attendant.service.tasks.encoders.reading import Reader


async def read_for_encoder(reader: Reader, job: AttentionRequest) -> tuple[Tokens, Tokens]:
    """A target is the second text of a pair."""
    if job.pair:
        raise InvalidRequestError("the model does not translate; leave pair out", param="pair")
    text = job.text if job.target is None else (job.text, job.target)
    passage = await asyncio.to_thread(reader.whole, text)
    ids = passage.ids.tolist()
    return Tokens(ids, reader.passages.pieces(ids), passage.segments.tolist()), Tokens()
