"""What paragraphs, markup and a glossary cost in BLEU, and where tags land."""

import argparse
import html
import os
import random
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from attendant.service.evaluation.parallel_text import read_parallel_text
from attendant.service.evaluation.remote import post_all
from attendant.service.evaluation.translation import score
from attendant.service.serve.network import free_ports
from loadtests.server import ATTENDANT, running

PARAGRAPH_SENTENCES = 10
GLOSSARY_SENTENCES = 200
LEAST_DICE = 0.5
WORD = re.compile(r"(?<![\w'’.,-])\w+(?![\w'’-]|[.,:]\d)")


def translate(
    url: str, texts: Sequence[str], per_request: int = 32, **options: object
) -> list[str]:
    return post_all(
        url,
        "/v1/translate",
        texts,
        unit="texts",
        per_request=per_request,
        body=lambda some: {"text": some, "source": "en", "target": "de", **options},
        read=lambda answer: [each["text"] for each in answer["translations"]],
    )


def bleu(translated: Sequence[str], references: Sequence[str]) -> str:
    return f"{score(translated, references, 'de').bleu:.2f}"


def paragraphs(lines: Sequence[str]) -> list[str]:
    starts = range(0, len(lines), PARAGRAPH_SENTENCES)
    return [" ".join(lines[start : start + PARAGRAPH_SENTENCES]) for start in starts]


def bold_line(url: str, sources: list[str], references: list[str], plain: list[str]) -> str:
    """A name is a word with a capital inside a sentence, which the reference has as it is."""
    chance = random.Random(0)
    words = [
        chance.choice([*WORD.finditer(line)] or [*re.finditer(r"\S+", line)]) for line in sources
    ]
    marked = [
        "{}<b>{}</b>{}".format(
            *map(html.escape, (w.string[: w.start()], w[0], w.string[w.end() :]))
        )
        for w in words
    ]
    results = translate(url, marked, format="html")
    texts = [html.unescape(re.sub("</?b>", "", result)) for result in results]
    around = [
        [word[0]] == re.findall("<b>(.*?)</b>", result)
        for word, result, reference in zip(words, results, references, strict=True)
        if word[0].isdigit()
        or (word[0][0].isupper() and word.start() > 1 and word[0] in WORD.findall(reference))
    ]
    return (
        f"With a word in <b>: BLEU {bleu(texts, references)}, plain {bleu(plain, references)}; "
        f"the tags are exactly around {sum(around)} of {len(around)} names and numbers"
    )


def glossaries(sources: Sequence[str], references: Sequence[str]) -> list[dict[str, str]]:
    """For each sentence, the nouns of its reference that keep company with one of its words."""
    english = [{w for w in WORD.findall(s) if w.islower() and len(w) > 3} for s in sources]
    german = [{w for w in WORD.findall(r)[1:] if w.istitle()} for r in references]
    counts = Counter(word for words in (*english, *german) for word in words)
    both = Counter((e, g) for es, gs in zip(english, german, strict=True) for e in es for g in gs)

    def dice(pair: tuple[str, str]) -> float:
        return 2 * both[pair] / (counts[pair[0]] + counts[pair[1]]) * (both[pair] > 2)

    found = []
    for es, gs in zip(english, german, strict=True):
        terms: dict[str, str] = {}
        for pair in sorted(
            ((e, g) for e in sorted(es) for g in sorted(gs)), key=dice, reverse=True
        ):
            if dice(pair) >= LEAST_DICE and pair[0] not in terms and pair[1] not in terms.values():
                terms[pair[0]] = pair[1]
        found.append(terms)
    return found


def glossary_line(url: str, sources: list[str], references: list[str], plain: list[str]) -> str:
    terms = glossaries(sources, references)
    having = [index for index, each in enumerate(terms) if each]
    chosen = random.Random(0).sample(having, min(GLOSSARY_SENTENCES, len(having)))
    results = post_all(
        url,
        "/v1/translate",
        chosen,
        unit="sentences",
        per_request=1,
        body=lambda at: {
            "text": sources[at[0]],
            "source": "en",
            "target": "de",
            "glossary": terms[at[0]],
        },
        read=lambda answer: [answer["translations"][0]["text"]],
    )
    wanted, without = [references[at] for at in chosen], [plain[at] for at in chosen]
    kept, anyway = (
        [
            term in text
            for at, text in zip(chosen, texts, strict=True)
            for term in terms[at].values()
        ]
        for texts in (results, without)
    )
    return (
        f"With a glossary: BLEU {bleu(results, wanted)}, and {sum(kept)} of {len(kept)} terms; "
        f"without, {bleu(without, wanted)} and {sum(anyway)}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default=os.environ.get("ATTENDANT_DATA", "."))
    parser.add_argument("--limit", type=int, metavar="N", help="use only the first N sentences")
    args = parser.parse_args()
    stem = args.data / "wmt14" / "newstest2014.en-de"
    sources, references = (
        lines[: args.limit] for lines in read_parallel_text(Path(f"{stem}.en"), Path(f"{stem}.de"))
    )
    with running([ATTENDANT, "serve", "--model", "google-t5/t5-small"], free_ports(1)[0]) as server:
        plain = translate(server.url, sources)
        whole, wanted = translate(server.url, paragraphs(sources), 4), paragraphs(references)
        by_sentence = bleu(paragraphs(plain), wanted)
        print(f"As paragraphs: BLEU {bleu(whole, wanted)}, by sentence {by_sentence}", flush=True)
        print(bold_line(server.url, sources, references, plain), flush=True)
        print(glossary_line(server.url, sources, references, plain))


if __name__ == "__main__":
    main()
