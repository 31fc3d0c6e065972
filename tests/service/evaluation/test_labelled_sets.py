from types import SimpleNamespace

import pytest

from attendant.core.errors import InvalidRequestError
from attendant.service.evaluation import answers, classification
from attendant.service.evaluation.classification import Example, read_examples

EXAMPLES = [Example(('Good, "very"',), "1"), Example(("Bäd",), "no")]


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ('text,label\n"Good, ""very""",1\nBäd,no\n', "utf-8"),
        (
            'My labels\r\n\r\nLabel;ID;Sentence\r\n1;a;"Good, ""very"""\r\n;;\r\nno;b;Bäd',
            "utf-8-sig",
        ),
        ('text\tlabel\nGood, "very"\t1\n\nBäd\tno', "utf-16"),
        ('"text"\t"label"\n"Good, ""very"""\t1\nBäd\tno', "utf-8"),
    ],
)
def test_a_table_is_read_however_it_was_saved(tmp_path, text, encoding):
    (tmp_path / "set").write_bytes(text.encode(encoding))
    assert read_examples(tmp_path / "set") == EXAMPLES


def test_a_stray_quote_between_tabs_swallows_no_row(tmp_path):
    (tmp_path / "set").write_text('a\tb\tlabel\n"So\tit\t1\nwas\tsaid\t0\n')
    assert [each.texts for each in read_examples(tmp_path / "set")] == [
        ('"So', "it"),
        ("was", "said"),
    ]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("text,class\na,1", "needs a header"),
        ("Title\ntext,label\na,1\nb,c,0", "line 4: expected 2 cells"),
        ("a,b,c,label\n1,2,3,4", "one or two columns"),
        ("text,label\n", "no rows"),
    ],
)
def test_a_faulty_table_is_told_why(tmp_path, text, words):
    (tmp_path / "set").write_text(text)
    with pytest.raises(InvalidRequestError, match=words):
        read_examples(tmp_path / "set")


def test_labels_match_by_name_or_number_and_score_as_in_scikit_learn(monkeypatch):
    from sklearn.metrics import f1_score

    found = ["NO", "YES", "YES", "YES", "NO"]
    monkeypatch.setattr(
        classification, "model_card", lambda *_: SimpleNamespace(id="m", labels=["NO", "YES"])
    )
    monkeypatch.setattr(classification, "post_all", lambda *_, **__: found)
    scores = classification.measure(
        "", [Example(("",), x) for x in ("0", "yes", "1", "No", "0")], None
    )
    assert scores.accuracy == 0.8
    assert scores.macro_f1 == pytest.approx(
        f1_score(["NO", "YES", "YES", "NO", "NO"], found, average="macro")
    )
    with pytest.raises(InvalidRequestError, match="'2' is none"):
        classification.measure("", [Example(("",), "2")], None)


def test_answers_score_without_articles_case_and_punctuation():
    assert answers.score("The Red fox.", ["a dog", "red fox"]) == (1, 1)
    assert answers.score("red red fox", ["red dog", "cat"]) == (0, pytest.approx(0.4))


def test_the_public_samples_are_read_whole(data):
    assert len(read_examples(data / "glue/SST-2/dev.tsv")) == 872
    assert len(read_examples(data / "glue/MNLI/dev_matched_1000.tsv")) == 1000
    assert len(answers.read_questions(data / "squad/dev-v1.1-300.json")) == 300
    with pytest.raises(InvalidRequestError, match="not in the format"):
        answers.read_questions(data / "glue/SST-2/dev.tsv")
