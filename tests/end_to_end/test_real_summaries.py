"""bart-large-cnn with no options, on news from newstest2014, against transformers."""

import shutil

import pytest
import transformers
from sacrebleu import corpus_chrf

from attendant.export.pipeline import export_bundle
from tests.service.tasks.generation.test_defaults import serving, texts

BART = "facebook/bart-large-cnn"
ARTICLES = ((0, 16), (400, 414), (1200, 1214))

pytestmark = pytest.mark.thorough


@pytest.fixture(scope="module")
def articles(newstest):
    return [" ".join(newstest[0][start:end]) for start, end in ARTICLES]


@pytest.fixture(scope="module")
def expected(articles):
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(BART)
    tokenizer = transformers.AutoTokenizer.from_pretrained(BART)
    rows = [model.generate(**tokenizer(text, return_tensors="pt"))[0] for text in articles]
    return tokenizer.batch_decode(
        rows, skip_special_tokens=True, clean_up_tokenization_spaces=False
    )


@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_the_summaries_are_those_of_transformers(articles, expected, tmp_path, precision):
    bundle = export_bundle(BART, tmp_path, precision=precision).bundle
    with serving(source=str(tmp_path)) as http:
        summaries = [texts(http, article)[0] for article in articles]
    shutil.rmtree(tmp_path)
    assert bundle.manifest.precision == precision
    if precision == "fp32":
        assert summaries == expected
    assert corpus_chrf(summaries, [expected]).score > 75
