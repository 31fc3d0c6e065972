"""What the tests of graphs share."""

import asyncio
import pickle


class ThreadWorkers:
    """In place of Ray's. The work is pickled all the same."""

    async def run(self, work, *, here=False):
        return await asyncio.to_thread(pickle.loads(pickle.dumps(work)))
