"""Small random Marian, M2M100, NLLB, mBART, BART and MADLAD checkpoints, laid out as real ones."""

import io
import json
import random

import sentencepiece
import tokenizers
import torch
import transformers
from safetensors.torch import save_file
from transformers.models.mbart50 import tokenization_mbart50 as mbart50

WORDS = "the a is house cat sleeps train late We She bought 12 eggs. Größe été ¿qué? Hello, world!"
SHAPE = {
    "d_model": 48,
    "encoder_layers": 2,
    "decoder_layers": 3,
    "encoder_attention_heads": 3,
    "decoder_attention_heads": 3,
    "encoder_ffn_dim": 64,
    "decoder_ffn_dim": 64,
    "max_position_embeddings": 128,
    "init_std": 0.15,
}


def corpus(count=200, seed=0):
    chance = random.Random(seed)
    return [" ".join(chance.choices(WORDS.split(), k=chance.randint(1, 9))) for _ in range(count)]


def save_marian(folder, source="de", target="en", targets=(), own_head=False):
    """The vocabulary is of both sides, numbered apart from SentencePiece's own numbers."""
    folder.mkdir(parents=True)
    pieces = _train(folder / "source.spm", corpus(), "unigram")
    pieces += _train(folder / "target.spm", [line.upper() for line in corpus()], "unigram")
    names = ["</s>", "<unk>", *(f">>{code}<<" for code in targets), *sorted(set(pieces)), "<pad>"]
    _write(folder / "vocab.json", {name: token for token, name in enumerate(names)})
    _write(folder / "tokenizer_config.json", {"source_lang": source, "target_lang": target})
    pad = len(names) - 1
    config = transformers.MarianConfig(
        **SHAPE,
        vocab_size=len(names),
        pad_token_id=pad,
        decoder_start_token_id=pad,
        activation_function="swish",
        scale_embedding=True,
    )
    model = _random(transformers.MarianMTModel, config)
    if own_head:  # The config still says that it is tied.
        model.lm_head.weight = torch.nn.Parameter(torch.randn_like(model.lm_head.weight) * 0.15)
    model.config.save_pretrained(folder)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    return folder


def save_marian_with_two_vocabularies(folder, source="fi", target="et"):
    """Each side has its own numbers and embedding. The target has more tokens, in capitals."""
    folder.mkdir(parents=True)
    read = _train(folder / "source.spm", corpus(), "unigram")
    written = _train(folder / "target.spm", [line.upper() for line in corpus()], "unigram")
    sides = {
        "vocab.json": ["</s>", "<unk>", "<pad>", *sorted(read)],
        "target_vocab.json": ["</s>", "Ж", "<pad>", *"ЗИК", *sorted(written), *"ЛМНОПРСТ", "<unk>"],
    }
    for file, names in sides.items():
        _write(folder / file, {name: token for token, name in enumerate(names)})
    settings = {"source_lang": source, "target_lang": target, "separate_vocabs": True}
    _write(folder / "tokenizer_config.json", settings)
    config = transformers.MarianConfig(
        **SHAPE,
        vocab_size=len(sides["vocab.json"]),
        decoder_vocab_size=len(sides["target_vocab.json"]),
        share_encoder_decoder_embeddings=False,
        pad_token_id=2,
        decoder_start_token_id=2,
        activation_function="swish",
        scale_embedding=True,
    )
    _random(transformers.MarianMTModel, config).save_pretrained(folder)
    return folder


def save_mbart(folder, tokenizer_class=transformers.MBart50Tokenizer, only_target=None):
    folder.mkdir(parents=True)
    pieces = _train(folder / "sentencepiece.bpe.model", corpus(), "unigram")
    (folder / "sentencepiece.bpe.model").unlink()
    special = [(name, 0.0) for name in ("<s>", "<pad>", "</s>", "<unk>")]
    codes = [(code, 0.0) for code in mbart50.FAIRSEQ_LANGUAGE_CODES]
    tokenizer = tokenizer_class(vocab=[*special, *((piece, -3.0) for piece in pieces), *codes])
    tokenizer.save_pretrained(folder)
    config = transformers.MBartConfig(
        **SHAPE,
        vocab_size=len(tokenizer),
        activation_function="relu",
        scale_embedding=True,
        decoder_start_token_id=2,
    )
    model = _random(transformers.MBartForConditionalGeneration, config)
    if only_target:
        model.generation_config.forced_bos_token_id = tokenizer.convert_tokens_to_ids(only_target)
    model.save_pretrained(folder)
    return folder


def save_madlad(folder):
    """A T5 that starts with `<unk>`, and stores no `shared`: only the decoder's name for it."""
    folder.mkdir(parents=True)
    pieces = _train(folder / "spiece.model", corpus(), "unigram")
    (folder / "spiece.model").unlink()
    tags = ["da", "is", "fr", "fr_CA", "zh", "zh_Hant", "Latn", "CA", "translate", "en_xx_simple"]
    names = ["<unk>", "<s>", "</s>", *(f"<2{tag}>" for tag in tags)]
    scored = [(name, 0.0) for name in names] + [
        (piece, -3.0) for piece in dict.fromkeys(["▁", *pieces])
    ]
    tokenizer = tokenizers.Tokenizer(tokenizers.models.Unigram(scored, 0))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    tokenizer.decoder = tokenizers.decoders.Metaspace()
    tokenizer.add_special_tokens(names[:3])
    tokenizer.post_processor = tokenizers.processors.TemplateProcessing(
        "$A </s>", special_tokens=[("</s>", 2)]
    )
    tokenizer.save(str(folder / "tokenizer.json"))
    special = {"unk_token": "<unk>", "pad_token": "<s>", "eos_token": "</s>", "extra_ids": 0}
    _write(folder / "tokenizer_config.json", {"tokenizer_class": "T5Tokenizer", **special})
    settings = {
        "model_type": "t5",
        "architectures": ["T5ForConditionalGeneration"],
        "vocab_size": len(scored),
        **{"d_model": 48, "d_kv": 16, "d_ff": 64, "num_heads": 2, "num_layers": 2},
        **{"decoder_start_token_id": 0, "pad_token_id": 1, "eos_token_id": 2},
        "feed_forward_proj": "gated-gelu",
        "tie_word_embeddings": False,
    }
    _write(folder / "config.json", settings)
    torch.manual_seed(0)
    model = transformers.T5ForConditionalGeneration(transformers.AutoConfig.from_pretrained(folder))
    weights = model.state_dict()
    del weights["shared.weight"], weights["encoder.embed_tokens.weight"]
    weights["lm_head.weight"] = torch.randn_like(weights["lm_head.weight"]) * 0.3
    save_file(weights, folder / "model.safetensors", metadata={"format": "pt"})
    return folder


def save_m2m100(folder):
    folder.mkdir(parents=True)
    pieces = _train(folder / "sentencepiece.bpe.model", corpus(), "bpe")
    names = ["<s>", "<pad>", "</s>", "<unk>", *sorted(pieces)]
    _write(folder / "vocab.json", {name: token for token, name in enumerate(names)})
    config = transformers.M2M100Config(**SHAPE, vocab_size=len(names) + 108)
    model = _random(transformers.M2M100ForConditionalGeneration, config)
    model.config.save_pretrained(folder)
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    return folder


def save_nllb(folder):
    vocabulary, merges = merges_of(tokenizers.pre_tokenizers.Metaspace())
    tokenizer = transformers.NllbTokenizer(vocab=vocabulary, merges=merges)
    tokenizer.save_pretrained(folder)
    config = transformers.M2M100Config(**SHAPE, vocab_size=len(tokenizer) + 2)
    _random(transformers.M2M100ForConditionalGeneration, config).save_pretrained(folder)
    return folder


def save_bart(folder):
    bytewise = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    vocabulary, merges = merges_of(bytewise, bytewise.alphabet())
    tokenizer = transformers.BartTokenizer(vocab=vocabulary, merges=merges)
    tokenizer.save_pretrained(folder)
    config = transformers.BartConfig(**SHAPE, vocab_size=len(tokenizer))
    model = _random(transformers.BartForConditionalGeneration, config)
    model.generation_config.forced_bos_token_id = 0
    model.save_pretrained(folder)
    return folder


def _random(kind, config):
    torch.manual_seed(0)
    model = kind(config)
    with torch.no_grad():
        for name, weight in model.state_dict().items():
            if name.endswith("bias"):
                weight.normal_(std=0.2)
            elif "norm" in name:
                weight.uniform_(0.5, 1.5)
            elif "_proj" in name or ".fc" in name:
                weight.mul_(1.5)  # Or tied embeddings would repeat one token.
    return model


def _train(path, lines, kind):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines),
        model_writer=(written := io.BytesIO()),
        model_type=kind,
        vocab_size=70,
        hard_vocab_limit=False,
        minloglevel=2,
    )
    path.write_bytes(written.getvalue())
    model = sentencepiece.SentencePieceProcessor(model_proto=written.getvalue())
    return [model.id_to_piece(token) for token in range(3, model.vocab_size())]


def merges_of(splitter, alphabet=()):
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = splitter
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=len(alphabet) + 70,
        special_tokens=["<s>", "<pad>", "</s>", "<unk>"],
        initial_alphabet=list(alphabet),
        show_progress=False,
    )
    tokenizer.train_from_iterator(corpus(), trainer)
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], list(map(tuple, model["merges"]))


def _write(path, value):
    path.write_text(json.dumps(value))
