"""Converts the SentencePiece model and `vocab.json` of Marian or M2M100 to a fast tokenizer."""

from collections.abc import Collection, Mapping

from sentencepiece import sentencepiece_model_pb2
from tokenizers import (
    AddedToken,
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
)

NEVER = -1e4
"""A Unigram score so low that a piece is chosen only where nothing else covers the text."""


def rebuild_tokenizer(
    serialized: bytes,
    ids: Mapping[str, int],
    special: Collection[str],
    unknown: str,
    template: list[str],
) -> Tokenizer:
    """`template` has the tokens that stand around a text, and `$A` for the text."""
    proto = sentencepiece_model_pb2.ModelProto.FromString(serialized)  # type: ignore[attr-defined]
    scores = {each.piece: each.score for each in proto.pieces if each.type == each.NORMAL}
    named = {token: piece for piece, token in ids.items()}
    pieces = [named.get(token, f"<unused {token}>") for token in range(max(named) + 1)]
    if proto.trainer_spec.model_type == proto.trainer_spec.BPE:
        numbered = {piece: token for token, piece in enumerate(pieces)}
        merges = _merges({piece: score for piece, score in scores.items() if piece in numbered})
        tokenizer = Tokenizer(models.BPE(numbered, merges, unk_token=unknown, fuse_unk=True))
    else:
        scored = [(piece, scores.get(piece, NEVER * len(piece) ** 2)) for piece in pieces]
        tokenizer = Tokenizer(models.Unigram(scored, ids[unknown]))

    steps = [normalizers.Strip(), normalizers.Replace(Regex(" {2,}"), " ")]
    if table := proto.normalizer_spec.precompiled_charsmap:
        steps.insert(0, normalizers.Precompiled(table))
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace()
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.add_special_tokens([AddedToken(name, normalized=False) for name in special])
    tokenizer.post_processor = processors.TemplateProcessing(
        template, special_tokens=[(name, ids[name]) for name in template if name != "$A"]
    )
    return tokenizer


def _merges(scores: Mapping[str, float]) -> list[tuple[str, str]]:
    """The BPE merges, in SentencePiece's order: by the score of the piece that each one makes."""
    return [
        (piece[:cut], piece[cut:])
        for piece in sorted(scores, key=lambda piece: -scores[piece])
        for cut in range(1, len(piece))
        if piece[:cut] in scores and piece[cut:] in scores
    ]
