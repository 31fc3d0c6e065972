"""Have a server answer the questions of a file in SQuAD's format, and score it as SQuAD does."""

import re
import string
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from pydantic import BaseModel, Field, ValidationError

from attendant.core.errors import InvalidRequestError
from attendant.core.validation import field_path, plain_message
from attendant.service.evaluation.parallel_text import read_text
from attendant.service.evaluation.remote import model_card, post_all

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


class _Answer(BaseModel):
    text: str


class _Question(BaseModel):
    question: str
    answers: list[_Answer] = Field(min_length=1)


class _Paragraph(BaseModel):
    context: str
    qas: list[_Question]


class _Article(BaseModel):
    paragraphs: list[_Paragraph]


class _Squad(BaseModel):
    data: list[_Article]


@dataclass(frozen=True)
class SquadQuestion:
    question: str
    context: str
    answers: Sequence[str]


@dataclass(frozen=True)
class AnswerScores:
    """The means of SQuAD's two metrics, each from 0 to 1."""

    model: str
    questions: int
    exact_match: float
    f1: float


def read_questions(file: Path, encoding: str | None = None) -> list[SquadQuestion]:
    try:
        squad = _Squad.model_validate_json(read_text(file, encoding))
    except ValidationError as error:
        fault = error.errors()[0]
        raise InvalidRequestError(
            f"{file} is not in the format of SQuAD 1.1: "
            f"{field_path(fault['loc']) or 'its text'}: {plain_message(fault)}"
        ) from None
    questions = [
        SquadQuestion(each.question, paragraph.context, [answer.text for answer in each.answers])
        for article in squad.data
        for paragraph in article.paragraphs
        for each in paragraph.qas
    ]
    if not questions:
        raise InvalidRequestError(f"{file} holds no question")
    return questions


def measure(url: str, questions: Sequence[SquadQuestion], model: str | None) -> AnswerScores:
    name = model_card(url, model, "answer").id
    found = post_all(
        url,
        "/v1/answer",
        questions,
        unit="questions",
        per_request=1,
        body=lambda part: {"model": name, "question": part[0].question, "context": part[0].context},
        read=lambda answer: [answer["answer"]],
    )
    scores = [score(ours, each.answers) for ours, each in zip(found, questions, strict=True)]
    return AnswerScores(name, len(scores), *map(fmean, zip(*scores, strict=True)))


def score(answer: str, references: Sequence[str]) -> tuple[float, float]:
    """Exact match, and the best F1 over words, of one answer against its references."""
    ours, all_theirs = _words(answer), list(map(_words, references))
    overlaps = (
        2 * (Counter(ours) & Counter(theirs)).total() / max(len(ours) + len(theirs), 1)
        for theirs in all_theirs
    )
    return float(ours in all_theirs), max(overlaps)


def _words(text: str) -> list[str]:
    """Normalize as SQuAD does: lower case, without punctuation and articles."""
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_NO_PUNCTUATION)).split()
