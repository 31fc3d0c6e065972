"""Converts a checkpoint's tokenizer to run without transformers."""

import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from tokenizers import Tokenizer, processors

from attendant.core.errors import ExportError
from attendant.export.reference import unpadded
from attendant.export.sentencepiece_model import NEVER
from attendant.runtime.bundle.encoder import PairTemplate

QUERY, DOCUMENT = "\ufdd0", "\ufdd1"
"""Stand for the two texts in a chat template. No real text has these characters."""


def tokenizer_json(
    tokenizer: Any, *, reads_mask: bool, lower_case: bool, has_segments: bool
) -> str:
    definition = json.loads(unpadded(tokenizer.backend_tokenizer).to_str())
    for added in definition["added_tokens"]:
        if added["special"] and definition["model"]["type"] == "Unigram":
            # It lists `</s>` as a piece too, and would find that in a text.
            for piece in definition["model"]["vocab"][added["id"] : added["id"] + 1]:
                piece[1] = NEVER
        if reads_mask and added["id"] == tokenizer.mask_token_id:
            added["special"] = False
    if lower_case:
        steps = [{"type": "Lowercase"}, *filter(None, [definition["normalizer"]])]
        definition["normalizer"] = {"type": "Sequence", "normalizers": steps}
    if not has_segments:
        _one_segment(definition["post_processor"])
    return json.dumps(definition, ensure_ascii=False)


def with_pair_template(
    definition: str, render: Callable[[str, str], str]
) -> tuple[str, PairTemplate]:
    """Split the chat template of a decoder that reranks into special tokens and plain words.

    The tokenizer that is returned adds all from the first special token on either side of a text.
    The words next to a text are tokenized with it, as they would be in the whole.
    """
    tokenizer = Tokenizer.from_str(definition)
    before, between, after = _around(render(QUERY, DOCUMENT))
    names = [each.content for each in tokenizer.get_added_tokens_decoder().values()]
    name = "|".join(map(re.escape, sorted(names, key=len, reverse=True))) or "(?!)"

    def split(text: str) -> tuple[str, str, str]:
        """The words before its first special token, all up to its last, and the words after."""
        found = list(re.finditer(name, text))
        start, end = (found[0].start(), found[-1].end()) if found else (len(text.rstrip(" ")),) * 2
        return text[:start], text[start:end], text[end:]

    head, special, query_prefix = split(before)
    opening, query_prefix = (head + special, query_prefix) if special else ("", before)
    query_suffix, middle, document_prefix = split(between)
    document_suffix, *closing = split(after)
    added = {"opening": opening, "middle": middle, "closing": "".join(closing)}
    encoded = {key: tokenizer.encode(text, add_special_tokens=False) for key, text in added.items()}
    tokenizer.post_processor = processors.TemplateProcessing(
        single="opening $A closing",
        pair="opening $A middle $B closing",
        special_tokens=[{"id": k, "ids": e.ids, "tokens": e.tokens} for k, e in encoded.items()],
    )
    template = PairTemplate(
        query=(query_prefix, query_suffix), document=(document_prefix, document_suffix)
    )
    return tokenizer.to_str(), template


def _around(rendered: str) -> Sequence[str]:
    if not (found := re.fullmatch(f"(.*){QUERY}(.*){DOCUMENT}(.*)", rendered, re.DOTALL)):
        raise ExportError("the reranker's chat template does not put a query before a document")
    return found.groups()


def _one_segment(part: Any) -> None:
    """Set every token type in a post-processor to 0, for a model that has only one type."""
    if isinstance(part, dict) and "type_id" in part:
        part["type_id"] = 0
    elif isinstance(part, dict | list):
        for inner in part.values() if isinstance(part, dict) else part:
            _one_segment(inner)
