import sys

import pytest

from attendant.runtime.backends.base import Query, RowCopy
from attendant.runtime.backends.variants import runs_native
from tests.decoding import make_backend, resident_bytes


def test_a_copy_continues_like_its_original(int8, form):
    backend = make_backend(form(int8), rows=4, threads=2)
    backend.encode({0: [5, 6, 7, 1], 1: [9] * 30})
    backend.decode([Query(0, [0, 10]), Query(1, [0, 20, 21, 22, 23, 24, 25])])
    backend.cache.copy([RowCopy(0, 1), RowCopy(0, 3)])
    backend.decode([Query(0, [11, 12]), Query(1, [11, 12]), Query(3, [30, 31])])
    backend.cache.copy([RowCopy(0, 3, shared=2)])

    original, moved, forked = backend.decode([Query(row, [13]) for row in (0, 1, 3)])
    assert original == moved == forked


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux takes pages back at once")
def test_memory_follows_the_tokens_and_is_given_back(int8, form):
    backend = make_backend(form(int8), rows=64, threads=2)
    cache = backend.cache
    assert resident_bytes(cache) == 0

    backend.encode({0: [5] * 300, 1: [6] * 10, 2: [6] * 10})
    backend.decode([Query(0, [0] * 200), Query(1, [0]), Query(2, [0])])
    long, short = cache.row_bytes(300, 200), cache.row_bytes(10, 1)
    assert resident_bytes(cache) == cache.used_bytes() == long + 2 * short

    cache.copy([RowCopy(2, 0)])
    shared = cache.source.row_bytes(10) * runs_native(form(int8))
    assert cache.stale_bytes() == long - short + shared
    cache.free([2])
    assert (resident_bytes(cache), cache.stale_bytes()) == (2 * short, 0)
    moved, untouched = backend.decode([Query(0, [7]), Query(1, [7])])
    assert moved == untouched
