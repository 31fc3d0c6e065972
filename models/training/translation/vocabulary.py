"""One vocabulary of subwords for both languages, learned by byte-pair encoding."""

from collections.abc import Iterable

from tokenizers import (
    Regex,
    Tokenizer,
    decoders,
    models,
    normalizers,
    pre_tokenizers,
    processors,
    trainers,
)

SPECIAL_TOKENS = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}
PAD, END, UNKNOWN = range(3)
START = PAD
"""What the decoder reads first."""


def learn_vocabulary(texts: Iterable[str], size: int) -> Tokenizer:
    """Every character of the texts is kept, even if they alone are more than `size`."""
    names = list(SPECIAL_TOKENS.values())
    tokenizer = Tokenizer(models.BPE(unk_token=names[UNKNOWN]))
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.NFC(), normalizers.Replace(Regex(r"\s+"), " "), normalizers.Strip()]
    )
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Metaspace(), pre_tokenizers.Punctuation()]
    )
    tokenizer.decoder = decoders.Metaspace()
    tokenizer.post_processor = processors.TemplateProcessing(
        ["$A", names[END]], special_tokens=[(names[END], END)]
    )
    trainer = trainers.BpeTrainer(vocab_size=size, special_tokens=names, show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    return tokenizer
