import asyncio
import time
from concurrent.futures import ThreadPoolExecutor

import anyio

from attendant.service.store.scratch import Scratch


def test_a_folder_is_removed_even_after_its_request_was_cancelled():
    async def leave():
        loop, scratch = asyncio.get_running_loop(), Scratch()
        loop.set_default_executor(busy := ThreadPoolExecutor(1))
        busy.submit(time.sleep, 0.1)
        with anyio.CancelScope() as scope:
            scope.cancel()
            folder = scratch.path
            await scratch.remove()
        await asyncio.sleep(0.3)
        return folder

    assert not asyncio.run(leave()).exists()
