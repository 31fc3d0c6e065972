"""t5-small on newstest2014, against transformers."""

import pytest
import transformers

from attendant.export.pipeline import export_bundle
from attendant.runtime.tokenizer import Tokenizer
from tests.decoding import Workers, decode, without_padding

SOURCE = "google-t5/t5-small"
MAX_TOKENS = 200


@pytest.fixture(scope="module")
def prompts(newstest, thorough):
    lines = newstest[0][::15][: 200 if thorough else 20]
    return sorted((f"translate English to German: {line}" for line in lines), key=len)


@pytest.fixture(scope="module")
def bundles(tmp_path_factory, newstest):
    return {
        name: export_bundle(SOURCE, tmp_path_factory.mktemp(name), precision=name).bundle
        for name in ("fp32", "int8")
    }


@pytest.mark.parametrize("beam_size", [1, 4])
def test_fp32_gives_the_tokens_of_transformers(bundles, prompts, beam_size):
    tokenizer = transformers.AutoTokenizer.from_pretrained(SOURCE)
    model = transformers.T5ForConditionalGeneration.from_pretrained(SOURCE)
    search = {"length_penalty": 1.0, "early_stopping": True} if beam_size > 1 else {}
    expected = []
    for first in range(0, len(prompts), 10):
        batch = tokenizer(prompts[first : first + 10], padding=True, return_tensors="pt")
        rows = model.generate(**batch, num_beams=beam_size, max_new_tokens=MAX_TOKENS, **search)
        expected += map(without_padding, rows)

    ours = Tokenizer(bundles["fp32"])
    decoded = decode(
        Workers(bundles["fp32"], rows=128),
        [ours.encode(prompt).ids for prompt in prompts],
        beam_size=beam_size,
        max_tokens=MAX_TOKENS,
    )

    same = sum(best.tokens == tokens for (best, *_), tokens in zip(decoded, expected, strict=True))
    print(f"beam {beam_size}: {same} of {len(prompts)} are the same")
    assert same >= 0.99 * len(prompts)


@pytest.mark.parametrize("beam_size", [1, 4])
def test_int8_gives_the_same_alone_as_in_a_batch(bundles, prompts, beam_size):
    workers, tokenizer = Workers(bundles["int8"], rows=128), Tokenizer(bundles["int8"])
    sources = [tokenizer.encode(prompt).ids for prompt in prompts[:: len(prompts) // 12]]
    options = {"beam_size": beam_size, "max_tokens": MAX_TOKENS}
    alone = [decode(workers, [source], **options)[0] for source in sources]
    assert decode(workers, sources, **options) == alone


@pytest.mark.thorough
def test_bart_gives_the_tokens_of_transformers(newstest, tmp_path):
    """Its code is Marian's and M2M100's too, whose weights are not checked."""
    source, room = "facebook/bart-large-cnn", 24
    bundle = export_bundle(source, tmp_path, precision="fp32").bundle
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    model = transformers.BartForConditionalGeneration.from_pretrained(source)
    plain = {"min_length": 0, "no_repeat_ngram_size": 0, "forced_eos_token_id": None}
    workers, start = Workers(bundle, rows=4), bundle.manifest.start_tokens
    for first, beam_size in ((0, 1), (100, 1), (200, 4), (300, 4)):
        text = " ".join(newstest[0][first : first + 5])
        search = {"num_beams": beam_size, "length_penalty": 1.0, "early_stopping": beam_size > 1}
        inputs = tokenizer(text, return_tensors="pt")
        (expected,) = model.generate(**inputs, **plain, **search, max_new_tokens=room + 1).tolist()
        ids = Tokenizer(bundle).encode(text).ids
        ((best, *_),) = decode(workers, [ids], beam_size=beam_size, max_tokens=room, start=start)
        assert [*start, *best.tokens] == expected
