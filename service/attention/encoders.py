"""The tokens that an encoder reads for an attention request."""

import asyncio

from attendant.service.attention.job import Job, Tokens
from attendant.service.encoding.reading import Reader
from attendant.service.errors import InvalidRequestError


async def read_for_encoder(reader: Reader, job: Job) -> tuple[Tokens, Tokens]:
    """A target is the second text of a pair."""
    if job.pair:
        raise InvalidRequestError("the model does not translate; leave pair out", param="pair")
    text = job.text if job.target is None else (job.text, job.target)
    passage = await asyncio.to_thread(reader.whole, text)
    ids = passage.ids.tolist()
    return Tokens(ids, reader.passages.pieces(ids), passage.segments.tolist()), Tokens()
