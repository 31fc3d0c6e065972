"""Small random encoders and classifiers, saved by transformers as real ones are."""

import functools
import json
import shutil
import string

import tokenizers
import torch
import transformers

from attendant.export.pipeline import export_bundle
from tests import tiny, tiny_barts

TAGS = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
SHAPE = {
    "hidden_size": 32,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 48,
}
HEADS = {
    "embedding": "",
    "classification": "ForSequenceClassification",
    "fill-mask": "ForMaskedLM",
    "entities": "ForTokenClassification",
    "answer": "ForQuestionAnswering",
    "image-classification": "ForImageClassification",
}
FAMILIES = {
    "bert": {**SHAPE, "max_position_embeddings": 64},
    "roberta": {**SHAPE, "max_position_embeddings": 66, "type_vocab_size": 1},
    "xlm-roberta": {**SHAPE, "max_position_embeddings": 66, "type_vocab_size": 1},
    "distilbert": {
        "dim": 32,
        "n_layers": 2,
        "n_heads": 2,
        "hidden_dim": 48,
        "max_position_embeddings": 64,
    },
    "mpnet": {**SHAPE, "max_position_embeddings": 66},
    "modernbert": {
        **SHAPE,
        "max_position_embeddings": 64,
        "local_attention": 6,
        "classifier_pooling": "mean",
        **dict.fromkeys(("bos_token_id", "eos_token_id", "cls_token_id", "sep_token_id"), 2),
    },
    "nomic_bert": {**SHAPE, "max_position_embeddings": 64},
    "big_bird": {**SHAPE, "max_position_embeddings": 96, "block_size": 4, "num_random_blocks": 2},
    "vit": {**SHAPE, "image_size": 32, "patch_size": 8},
    "swin": {
        "image_size": 32,
        "patch_size": 2,
        "embed_dim": 16,
        "depths": [2, 1],
        "num_heads": [2, 2],
        "window_size": 4,
    },
}


def auto_class(task):
    return getattr(transformers, f"AutoModel{HEADS[task]}")


def save_checkpoint(folder, family, task, labels=("no", "maybe", "yes"), **settings):
    torch.manual_seed(0)
    if task == "image-classification":
        transformers.ViTImageProcessorPil(size={"height": 32, "width": 32}).save_pretrained(folder)
    else:
        (tokenizer := _tokenizer(family)).save_pretrained(folder)
        settings |= {"vocab_size": len(tokenizer), "pad_token_id": tokenizer.pad_token_id}
    if task not in ("embedding", "fill-mask", "answer"):
        settings["id2label"] = dict(enumerate(TAGS if task == "entities" else labels))
    config = transformers.AutoConfig.for_model(family, **(FAMILIES[family] | settings))
    model = auto_class(task).from_config(config)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            is_gain = "norm" in name.lower() and name.endswith("weight")
            weight.uniform_(0.5, 1.5) if is_gain else weight.normal_(std=0.2)
    model.save_pretrained(folder)
    return folder


def load_reference(folder, task):
    """The model, and its tokenizer or its image processor."""
    model = auto_class(task).from_pretrained(folder, attn_implementation="eager")
    if task == "image-classification":
        return model, transformers.AutoImageProcessor.from_pretrained(folder, backend="pil")
    return model, transformers.AutoTokenizer.from_pretrained(folder)


def add_modules(folder, pooling, **reading):
    """As the first releases of sentence-transformers wrote them."""
    kinds = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
    modules = [
        {"name": kind, "path": path, "type": f"sentence_transformers.models.{kind}"}
        for path, kind in kinds.items()
    ]
    (folder / "modules.json").write_text(json.dumps(modules))
    (folder / "1_Pooling").mkdir()
    switches = {"word_embedding_dimension": 32, "pooling_mode_mean_tokens": False}
    switches |= {f"pooling_mode_{mode}": True for mode in pooling}
    (folder / "1_Pooling/config.json").write_text(json.dumps(switches))
    (folder / "sentence_bert_config.json").write_text(json.dumps(reading))
    return folder


def as_format_4(bundle, folder):
    """A copy of an embedder's bundle, with the manifest that the first release wrote."""
    shutil.copytree(bundle.folder, folder)
    manifest = json.loads((folder / "manifest.json").read_text()) | {"format_version": 4}
    for key in ("prompts", "default_prompt_name", "pools_prompt"):
        del manifest["embedding"][key]
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return folder


class Shelf:
    """Each model is saved and exported when a test first asks for it."""

    MODELS = (
        ("embedder", "bert", "embedding"),
        ("classifier", "bert", "classification"),
        ("ranker", "distilbert", "classification"),
        ("filler", "roberta", "fill-mask"),
        ("tagger", "xlm-roberta", "entities"),
        ("reader", "distilbert", "answer"),
        ("viewer", "vit", "image-classification"),
        ("swin", "swin", "image-classification"),
        ("bigbird", "big_bird", "classification"),
    )

    def __init__(self, folder, **settings):
        self._folder, self._settings = folder, settings
        self._kinds = {name: (family, task) for name, family, task in self.MODELS}
        for name in ("checkpoint", "bundle", "reference"):
            setattr(self, name, functools.cache(getattr(self, f"_{name}")))

    def _checkpoint(self, name):
        labels = {"labels": ["LABEL_0"]} if name == "ranker" else {}
        folder = save_checkpoint(
            self._folder / name, *self._kinds[name], **labels, **self._settings
        )
        return add_modules(folder, ["mean_tokens"]) if name == "embedder" else folder

    def _bundle(self, name, precision="fp32"):
        out = self._folder / f"{name}-{precision}"
        return export_bundle(str(self.checkpoint(name)), out, precision=precision).bundle

    def _reference(self, name):
        return load_reference(self.checkpoint(name), self._kinds[name][1])


def _tokenizer(family):
    if family in ("roberta", "mpnet"):
        bytewise = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
        vocabulary, merges = tiny_barts.merges_of(bytewise, bytewise.alphabet())
        return transformers.RobertaTokenizer(vocab=vocabulary, merges=merges)
    if family in ("xlm-roberta", "big_bird"):
        special = [(name, 0.0) for name in ("<s>", "<pad>", "</s>", "<unk>", "<mask>")]
        pieces = [(piece, -3.0) for piece in [*tiny.PIECES, *"<>/"]]
        return transformers.XLMRobertaTokenizer(vocab=special + pieces)
    signs = string.ascii_lowercase + string.digits + string.punctuation
    words = ["the", "house", "is", "cat", "in", "anna", "oslo", "lives"]
    names = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *signs, *words]
    names += [f"##{sign}" for sign in string.ascii_lowercase + string.digits]
    kind = (
        transformers.BertTokenizer
        if family in ("bert", "nomic_bert")
        else transformers.DistilBertTokenizer
    )
    return kind(vocab={name: token for token, name in enumerate(names)})
