"""Deletes from the store, now and then, what has expired or was left behind by a crash."""

import asyncio
import logging
from collections.abc import Collection
from dataclasses import replace
from typing import NoReturn

from attendant.service.store.downloads import sweep_downloads
from attendant.service.store.jobs import sweep_jobs
from attendant.service.store.scratch import sweep_scratch
from attendant.service.store.store import Store

SWEEP_S = 600
logger = logging.getLogger(__name__)


class StoreSweeper:
    def __init__(self, store: Store) -> None:
        self._store = store
        self.tenants = {store.tenant}
        """Those to sweep for. Requests add theirs, since keys may be added at any time."""

    async def run(self, tenants: Collection[str]) -> NoReturn:
        self.tenants.update(tenants)
        while True:
            try:
                await asyncio.to_thread(sweep_scratch)
                for tenant in list(self.tenants):
                    store = replace(self._store, tenant=tenant)
                    await asyncio.to_thread(sweep_jobs, store)
                    await asyncio.to_thread(store.expire)
                    await asyncio.to_thread(store.sweep)
                await asyncio.to_thread(sweep_downloads, self._store)  # These are no tenant's.
            except Exception:
                logger.exception("the store was not swept")
            await asyncio.sleep(SWEEP_S)
