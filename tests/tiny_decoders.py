"""Small random decoder checkpoints, saved by transformers as real ones are."""

import copy
import random

import tokenizers
import torch
import transformers
from tokenizers import decoders, models, pre_tokenizers

SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
END = 2
MERGES = [("o", "k"), ("E", "N"), ("Ġ", "EN"), ("D", "!"), ("h", "e"), ("t", "he"), ("Ġ", "the")]
VOCABULARY = 272
"""A few more than the tokenizer has, as in checkpoints whose embeddings are padded."""
CONTEXT = 640
TEMPLATE = (
    "{% for message in messages %}"
    "{% if message.role == 'system' and not loop.first %}"
    "{{ raise_exception('a system message comes first') }}"
    "{% endif %}"
    "<|im_start|>{{ message.role }}\n{{ message.content }}{{ eos_token }}\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
LLAMA = {
    "hidden_size": 48,
    "intermediate_size": 80,
    "num_hidden_layers": 3,
    "num_attention_heads": 6,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "max_position_embeddings": CONTEXT,
}
WINDOW = 70
MIXED = {"sliding_window": WINDOW, "query_pre_attn_scalar": 24}
EXPERTS = {"num_local_experts": 6, "num_experts_per_tok": 2}
SHORT_CONTEXT = 160
PHI = {
    "hidden_size": 128,
    "num_attention_heads": 4,
    "head_dim": 32,
    "pad_token_id": 0,
    "partial_rotary_factor": 0.5,
    "original_max_position_embeddings": SHORT_CONTEXT,
    "rope_scaling": {
        "type": "longrope",
        "short_factor": [1 + pair / 8 for pair in range(8)],
        "long_factor": [2.0 + pair for pair in range(8)],
    },
}
SIZES = {
    "mistral": LLAMA | {"sliding_window": WINDOW},
    "mixtral": LLAMA | EXPERTS,
    "qwen3": LLAMA | {"use_sliding_window": True, "sliding_window": WINDOW, "max_window_layers": 2},
    "qwen3_moe": LLAMA | EXPERTS | {"moe_intermediate_size": 40, "mlp_only_layers": [1]},
    "gemma2": LLAMA | MIXED | {"attn_logit_softcapping": 1.0, "final_logit_softcapping": 6.0},
    "gemma3_text": LLAMA
    | MIXED
    | {"sliding_window_pattern": 2, "rope_scaling": {"rope_type": "linear", "factor": 8.0}},
    "phi3": LLAMA | PHI,
    "smollm3": LLAMA | {"no_rope_layer_interval": 2, "pad_token_id": 0},
    "llama": LLAMA,
    "qwen2": LLAMA | {"tie_word_embeddings": True},
    "gpt2": {"n_embd": 48, "n_head": 3, "n_layer": 3, "n_positions": CONTEXT},
}


def byte_level_tokenizer():
    pieces = [*SPECIAL, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, MERGES)]
    tokenizer = tokenizers.Tokenizer(models.BPE({p: n for n, p in enumerate(pieces)}, MERGES))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(SPECIAL)
    roles = dict(zip(("unk_token", "bos_token", "eos_token"), SPECIAL, strict=True))
    return transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **roles)


def sentencepiece_tokenizer():
    """Llama 2's kind: a mark for the beginning, "▁" for spaces, and bytes for what it lacks."""
    pieces = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256)), *"▁aehot", "▁a"]
    vocabulary = {piece: number for number, piece in enumerate(pieces)}
    return transformers.LlamaTokenizer(vocab=vocabulary, merges=[("▁", "a")], add_bos_token=True)


def save_checkpoint(folder, family="llama", tokenizer=None, template=TEMPLATE, **settings):
    torch.manual_seed(0)
    ids = {"vocab_size": VOCABULARY, "bos_token_id": 1, "eos_token_id": END}
    config = transformers.AutoConfig.for_model(
        family, **copy.deepcopy(ids | SIZES[family] | settings)
    )
    model = transformers.AutoModelForCausalLM.from_config(config)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            if weight.ndim == 1 and name.endswith("weight"):
                weight.uniform_(0.5, 1.5)
            else:
                weight.normal_(std=0.3 if len(weight) == VOCABULARY else 0.12)
            if family.startswith("gemma") and (weight.ndim == 1 or len(weight) == VOCABULARY):
                # Its gains are stored less 1, and large tied embeddings would only repeat a token.
                weight.sub_(1) if weight.ndim == 1 else weight.mul_(0.3)
    model.save_pretrained(folder)
    tokenizer = tokenizer or byte_level_tokenizer()
    tokenizer.chat_template = template
    tokenizer.save_pretrained(folder)
    return folder


def load_reference(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, attn_implementation="eager")


def random_prompt(length, seed=0):
    return tuple(random.Random(seed).choices(range(3, 259), k=length))
