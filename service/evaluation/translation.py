"""Have a server translate a test set, and score the result with sacrebleu."""

import unicodedata
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import httpx
from sacrebleu.metrics.bleu import BLEU
from sacrebleu.metrics.chrf import CHRF
from tqdm import tqdm

from attendant.models.errors import first_line
from attendant.service.errors import InvalidRequestError, UnavailableError
from attendant.service.translation.languages import language_of

LINES_PER_REQUEST = 32
REQUESTS_AT_ONCE = 3
"""So that the server's batch stays full while one request waits for its longest sentence."""


@dataclass(frozen=True)
class Scores:
    sentences: int
    bleu: float
    chrf: float
    bleu_signature: str
    chrf_signature: str


def translate_all(
    url: str,
    sources: Sequence[str],
    *,
    target: str,
    source: str = "auto",
    model: str | None = None,
    beam_size: int | None = None,
) -> list[str]:
    """Each line reaches the model whole, so that scores compare with other engines'."""
    options = {"target": target, "source": source, "model": model, "beam_size": beam_size}
    route = f"{url if '://' in url else f'http://{url}'}".rstrip("/") + "/v1/translate"

    def translate(first: int) -> list[str]:
        lines = sources[first : first + LINES_PER_REQUEST]
        try:
            response = client.post(route, json={"text": lines, "split_sentences": False, **options})
            answer = response.json()
            if response.is_success:
                return [translation["text"] for translation in answer["translations"]]
            refusal = answer["error"]["message"]
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise UnavailableError(
                f"no answer from {url} ({first_line(error)}); start the server, or give --url"
            ) from None
        except (ValueError, LookupError, TypeError):
            raise UnavailableError(
                f"{url} does not answer as Attendant does; check --url"
            ) from None
        raise InvalidRequestError(f"the server refused the lines from {first + 1} on: {refusal}")

    translated: list[str] = []
    with (
        httpx.Client(timeout=httpx.Timeout(None, connect=10)) as client,
        ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool,
        tqdm(total=len(sources), unit=" sentences", disable=None, leave=False) as progress,
    ):
        for texts in pool.map(translate, range(0, len(sources), LINES_PER_REQUEST)):
            translated += texts
            progress.update(len(texts))
    return translated


def score(translated: Sequence[str], references: Sequence[str], target: str) -> Scores:
    # sacrebleu's tokenisers for Japanese and Korean need MeCab, so those are scored by character.
    tokenizer = {"zh": "zh", "ja": "char", "ko": "char"}.get(language_of(target))
    bleu, chrf = BLEU(tokenize=tokenizer), CHRF()
    # macOS may save "ü" as two code points, which would never match a model's one.
    ours, theirs = (
        [unicodedata.normalize("NFC", line) for line in lines] for lines in (translated, references)
    )
    return Scores(
        sentences=len(ours),
        bleu=bleu.corpus_score(ours, [theirs]).score,
        chrf=chrf.corpus_score(ours, [theirs]).score,
        bleu_signature=str(bleu.get_signature()),
        chrf_signature=str(chrf.get_signature()),
    )
