import pytest

from attendant.runtime.backends.base import BLOCK_TOKENS, Query
from attendant.runtime.backends.kv_tensors import layout_of, token_bytes
from attendant.runtime.backends.prefix_cache import PrefixCache
from attendant.runtime.engine.sequence import block_hashes
from tests.decoding import make_backend
from tests.tiny_decoders import random_prompt


class Rows:
    def __init__(self, bundle, blocks):
        self.backend = make_backend(bundle, rows=2, threads=1)
        self.prefixes = PrefixCache(bundle, blocks * BLOCK_TOKENS * token_bytes(*layout_of(bundle)))

    def keep(self, prompt):
        self.backend.encode({0: ()})
        self.backend.decode([Query(0, prompt)])
        self.prefixes.save(block_hashes(prompt), self.backend.cache.target, 0)

    def restore(self, prompt):
        self.backend.encode({1: ()})
        return self.prefixes.restore(block_hashes(prompt), self.backend.cache.target, 1)


def test_a_restored_row_goes_on_like_the_one_that_was_read(llama_int8, form):
    rows, prompt = Rows(form(llama_int8), blocks=8), random_prompt(192)
    rows.keep(prompt)
    assert rows.restore(prompt) == 192
    read, restored = rows.backend.decode([Query(0, [5]), Query(1, [5])])
    assert read == restored


def test_a_block_counts_only_after_the_same_beginning(llama_int8):
    rows, prompt = Rows(llama_int8, blocks=8), random_prompt(200)
    rows.keep(prompt)
    assert rows.restore((*prompt[:130], 0, *prompt[131:])) == 128
    assert rows.restore((0, *prompt[1:])) == rows.restore(prompt[64:]) == 0


def test_the_ends_of_the_prompts_unused_longest_go_first(llama_int8):
    rows = Rows(llama_int8, blocks=5)
    first, second, third = (random_prompt(128, seed) for seed in range(3))
    rows.keep(first)
    rows.keep(second)
    rows.restore(first)
    rows.keep(third)
    assert [rows.restore(prompt) for prompt in (first, second, third)] == [128, 64, 128]


@pytest.mark.parametrize("blocks", [0, 1, 3])
def test_of_a_prompt_past_the_budget_the_beginning_is_kept(llama_int8, blocks):
    rows = Rows(llama_int8, blocks)
    for seed in range(2):
        rows.keep(prompt := random_prompt(400, seed))
        assert rows.restore(prompt) == blocks * BLOCK_TOKENS
