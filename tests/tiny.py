"""Small random T5 checkpoints, saved by transformers as real ones are."""

import random
import string

import torch
import transformers

PIECES = [
    "▁",
    *string.ascii_letters,
    *string.digits,
    *".,:!?'()äöüßé",
    *(f"▁{word}" for word in ("the", "a", "translate", "to", "English", "German", "French", "is")),
]
VOCABULARY = 96
PROMPTS = {"de": "translate English to German: ", "fr": "translate English to French: "}


def save_checkpoint(folder, **settings):
    torch.manual_seed(0)
    config = transformers.T5Config(
        **{
            "vocab_size": VOCABULARY,
            "d_model": 48,
            "d_kv": 16,
            "d_ff": 64,
            "num_heads": 2,
            "num_layers": 4,
            "num_decoder_layers": 3,
            "decoder_start_token_id": 0,
            "task_specific_params": {
                f"translation_en_to_{code}": {"prefix": prefix} for code, prefix in PROMPTS.items()
            },
            **settings,
        }
    )
    model = transformers.T5ForConditionalGeneration(config)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if "layer_norm" in name:
                weight.uniform_(0.5, 1.5)
            elif "relative_attention_bias" in name:
                weight.normal_()
    if settings.get("tie_word_embeddings") is False:
        # A generator of its own makes the output varied, and the end token likely enough to come.
        head = torch.randn(config.vocab_size, config.d_model) * 0.3
        head[config.eos_token_id] *= 1.8
        model.lm_head.weight = torch.nn.Parameter(head)
    model.save_pretrained(folder)
    special = [("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0)]
    vocabulary = special + [(piece, -3.0) for piece in PIECES]
    transformers.T5Tokenizer(vocab=vocabulary, extra_ids=2).save_pretrained(folder)
    return folder


def load_reference(folder):
    return transformers.T5ForConditionalGeneration.from_pretrained(
        folder, attn_implementation="eager"
    )


def random_sources(count, seed=0, longest=40):
    chance = random.Random(seed)
    return [
        [*chance.choices(range(3, VOCABULARY), k=chance.randrange(longest)), 1]
        for _ in range(count)
    ]
